#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Where one value meets several kinks at one point, gives each the mean of its two slopes there. Every value stays as
/// it is, and so does the slope of a lone kink. With `isForSecondOrder`, it makes the result fit to be differentiated
/// twice.
void settleKinks(ir::Function& function, bool isForSecondOrder);

/// Keeps settleKinks from taking a derivative's own switches for more kinks.
void markKinksSettled(ir::Function& derivative);

}  // namespace unweave::autodiff
