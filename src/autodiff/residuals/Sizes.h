#pragma once

#include "autodiff/residuals/Residuals.h"

namespace unweave::autodiff {

/// Gives ReverseMode::sizes for a forward function.
std::unique_ptr<ir::Function> measureResiduals(const ForwardFunction& forward, const std::vector<Residual>& residuals,
                                               const Request& request);

}  // namespace unweave::autodiff
