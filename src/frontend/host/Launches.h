// Every way to launch a kernel becomes one: a call of a function without a body, which takes the operands of a `launch`
// and then the leaves of the kernel's parameters.
#pragma once

#include "frontend/host/HostCode.h"

namespace unweave::frontend {

/// Makes each kernel's stub such a call, with its shape left open. Run before inlining.
void defineStubs(HostCode& code);

/// Replaces the launches that take an array of pointers to their arguments. Returns whether there were any.
bool unpackLaunches(HostCode& code);

/// Gives each call from a stub the shape that stood in its <<<...>>>. Run once all is inlined.
void bindShapes(HostCode& code);

/// The stub of the kernel that a call of this function launches, or null.
llvm::Function* kernelLaunchedBy(const llvm::Function& callee);

/// The stubs that a pointer in the root may hold.
std::vector<llvm::Function*> kernelsAt(const llvm::Value& pointer, const HostCode& code);

}  // namespace unweave::frontend
