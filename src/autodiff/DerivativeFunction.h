// The host side of a derivative, as both modes build it.
#pragma once

#include "autodiff/Autodiff.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

/// The launch of a function that does nothing else but compute scalars for it; otherwise null.
ir::Op* onlyLaunch(const ir::Function& function);

/// Adds the parameters that shadowedParameters names. Returns, for each of the entry's own, the new one or null.
ir::Values addDerivativeParameters(ir::Function& function, const Request& request, bool scalarsByAddress);

/// Zeros as large as a parameter's buffer, which last as long as the function runs.
ir::Value* zerosLike(ir::Value* parameter);
/// A copy of a parameter's buffer that lasts as long as the launch. It is empty if the host boolean `isSpared` is true.
ir::Value* copyOf(ir::Op& launch, ir::Value* parameter, ir::Value* isSpared);

}  // namespace unweave::autodiff
