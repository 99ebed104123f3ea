// The host side of a derivative, as both modes build it.
#pragma once

#include "autodiff/Autodiff.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

/// The launch of a function that does nothing else but compute scalars for it; otherwise null.
ir::Op* onlyLaunch(const ir::Function& function);

/// A copy to make a derivative from. All its parameters are primal, even if it is itself a derivative.
std::unique_ptr<ir::Function> cloneAsPrimal(const ir::Function& function);

/// Adds a derivative of each input and each output, in the order of their primals.
void addDerivativeParameters(ir::Function& function, const Request& request, bool scalarsByAddress);
/// The parameter that is the derivative of another, or null.
ir::Value* derivativeOf(const ir::Value* parameter);

/// Zeros as large as a parameter's buffer, which last as long as the function runs.
ir::Value* zerosLike(ir::Value* parameter);
/// A copy of a parameter's buffer that lasts as long as the launch. It is empty if the host boolean `isSpared` is true.
ir::Value* copyOf(ir::Op& launch, ir::Value* parameter, ir::Value* isSpared);

}  // namespace unweave::autodiff
