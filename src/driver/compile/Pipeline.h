// The order of the passes. Each step leaves its input as it is, so that several later ones can start from it.
// A backend's own passes follow: see cpu/plan/Safeguards.cpp and LoweredKernel.cpp, and cuda/lower/PrintForm.h.
#pragma once

#include "autodiff/Autodiff.h"
#include "cuda/launchers/Program.h"
#include "frontend/Frontend.h"
#include "runtime/Launch.h"
#include "transform/finish/Outline.h"
#include "transform/prepare/Aliasing.h"

namespace unweave::driver {

enum class Backend : uint8_t { Cpu, Cuda, Interpreter };

/// On a GPU a tape cannot grow, so loops are checkpointed instead.
enum class Tapes : uint8_t { Growing, Bounded };

using FunctionPtr = std::unique_ptr<ir::Function>;

frontend::Entry lower(const frontend::TranslationUnit& unit, const std::string& name);

/// Gives the function that is run and differentiated. All its buffers are distinct.
FunctionPtr prepare(const ir::Function& lowered, const transform::Aliasing& aliasing);
/// Gives the forward-mode derivative of a prepared function, as one that is prepared too: for second derivatives.
FunctionPtr prepareTangents(const ir::Function& prepared, const autodiff::Request& request);

/// These take a prepared function, and give host functions that are ready to run.
FunctionPtr finishPrimal(const ir::Function& prepared);
FunctionPtr finishOverwriteTests(const ir::Function& prepared);
FunctionPtr finishForwardMode(const ir::Function& prepared, const autodiff::Request& request);
autodiff::ReverseMode finishReverseMode(const ir::Function& prepared, autodiff::Request request,
                                        Tapes tapes = Tapes::Growing, unsigned checkpoints = 0);

/// Gives a finished backward function again, for a pullback that has no cotangents for these outputs.
FunctionPtr withoutCotangents(const ir::Function& backward, const autodiff::Parameters& outputs);

/// Gives a host function that is ready to run, with the barriers and accesses of the source. Simplifying it would take
/// it to be free of faults, and so hide some.
FunctionPtr finishForChecking(const ir::Function& lowered, const transform::Aliasing& aliasing);

/// Gives what a backend takes.
FunctionPtr finishKernel(const ir::Function& outlined, const transform::KernelVariant& variant, Backend backend);

/// Takes a host function that is ready to run, and gives what is printed as CUDA source.
cuda::Program finishForSource(FunctionPtr host, bool isKernelEntry);

std::unique_ptr<runtime::Executable> makeExecutable(FunctionPtr kernel, Backend backend);

}  // namespace unweave::driver
