// The statements of a launcher. Each returns the first error that it meets.
#pragma once

#include "cuda/launchers/Program.h"

namespace unweave::cuda {

/// The kernel of each launch. In place of a region, the launch has the template argument and the arguments as further
/// operands.
using Calls = std::map<const ir::Op*, const WrittenKernel*>;

/// Leaves the function in print form.
void writeHostCode(ir::Function& host, const Calls& calls, Launcher launcher, Helpers& helpers, Writer& out);

/// Whether the function's code will wait for the stream, to read something back.
bool waitsForStream(const ir::Function& host);

/// An expression such as a size_t, which overloads and templates can tell from the type that has its size and sign.
CExpression lookalike(const CExpression& code);

/// A statement that makes a call of the runtime, and returns its error.
std::string checked(const std::string& call);

/// Declares a variable that holds the address of a global, for the host, and returns it.
CExpression addressOnHost(const CExpression& global, Names& names, Writer& out);

/// Declares the Scratch that owns a launcher's allocations, and returns its name.
std::string declareScratch(const std::string& stream, Names& names, Helpers& helpers, Writer& out);

}  // namespace unweave::cuda
