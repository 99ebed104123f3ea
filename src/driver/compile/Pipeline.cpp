#include "driver/compile/Pipeline.h"

#include <charconv>
#include <cstdlib>

#include "analysis/block/SharedBytes.h"
#include "analysis/control/Groups.h"
#include "autodiff/Cotangents.h"
#include "autodiff/WidenShadows.h"
#include "autodiff/bits/AtomicUpdates.h"
#include "autodiff/bits/SwapLoops.h"
#include "autodiff/bits/Unpack.h"
#include "autodiff/checkpoint/BoundTapes.h"
#include "autodiff/checkpoint/SpillLocals.h"
#include "autodiff/kinks/Kinks.h"
#include "autodiff/raise/PromoteSlots.h"
#include "autodiff/raise/Raise.h"
#include "autodiff/residuals/Residuals.h"
#include "autodiff/shift/CancelMaxima.h"
#include "autodiff/stencil/ScatterToGather.h"
#include "autodiff/tiles/GatherTiles.h"
#include "autodiff/tiles/JoinStores.h"
#include "autodiff/tiles/OwnTiles.h"
#include "check/interpreter/Interpreter.h"
#include "cpu/Backend.h"
#include "cuda/Backend.h"
#include "cuda/lower/LowerCollectives.h"
#include "cuda/lower/PrepareLaunches.h"
#include "cuda/lower/ReduceAdditions.h"
#include "ir/Clone.h"
#include "ir/Pass.h"
#include "rewrite/simplify/DeadCode.h"
#include "rewrite/simplify/Simplify.h"
#include "transform/finish/LowerGroups.h"
#include "transform/finish/MergeShared.h"
#include "transform/finish/Narrow.h"
#include "transform/finish/Overwritten.h"
#include "transform/finish/PlaceOnHost.h"
#include "transform/grid/SplitGrid.h"
#include "transform/kernel/Accumulate.h"
#include "transform/kernel/DropBarriers.h"
#include "transform/kernel/DropSurrogates.h"
#include "transform/kernel/ExpandAtomics.h"
#include "transform/kernel/FlattenTiles.h"
#include "transform/kernel/GuardCollectives.h"
#include "transform/kernel/GuardZeroWinsChains.h"
#include "transform/kernel/PipelineLoops.h"
#include "transform/kernel/ReuseAcrossLoops.h"
#include "transform/kernel/SkipZeroAdjoints.h"
#include "transform/kernel/SpeculateZeroWins.h"
#include "transform/kernel/SplitGradients.h"
#include "transform/prepare/Contract.h"
#include "transform/prepare/UniformBarriers.h"

namespace unweave::driver {
namespace {

using ir::pass::inspect;
using ir::pass::run;

void finishHost(ir::Function& function) {
  run("lower-groups", transform::lowerGroups, function);
  // After differentiation, which adds a shadow for every active shared array.
  run("merge-shared", transform::mergeSharedMemory, function);
  // Last, because it may double a launch.
  run("narrow", transform::narrowIndices, function);
  run("simplify", rewrite::simplify, function);
  run("place-on-host", transform::placeOnHost, function);
}

enum class Mode : uint8_t { Forward, ForwardForSecondOrder, Reverse };

/// Values stay as they are, but a plain run needs none of this.
FunctionPtr exposeFloats(const ir::Function& prepared, const autodiff::Request& request, Mode mode) {
  FunctionPtr entry = ir::clone(prepared);
  if (run("join-stores", autodiff::joinStores, *entry)) run("simplify", rewrite::simplify, *entry);
  run("swap-loops", autodiff::recognizeSwapLoops, *entry);
  run("unpack-floats", autodiff::unpackFloats, *entry);
  run("stop-gradients", autodiff::stopUnwantedGradients, *entry, request);
  // Unpacking shows the kinks that are written on bits.
  run("dead-code", rewrite::removeDeadCode, *entry);
  run("promote-slots", autodiff::promoteSharedSlots, *entry);
  bool isForSecondOrder = mode == Mode::ForwardForSecondOrder;
  autodiff::RaiseOptions raising{request.inputs, request.block, true, isForSecondOrder};
  run("raise", autodiff::raiseSections, *entry, raising);
  run("cancel-maxima", autodiff::cancelMaxima, *entry, request.outputs, mode == Mode::Reverse);
  run("drop-provisional", autodiff::dropProvisionalExtrema, *entry);
  run("settle-kinks", autodiff::settleKinks, *entry, isForSecondOrder);
  run("atomic-updates", autodiff::rewriteAtomicUpdates, *entry, request.inputs);
  run("dead-code", rewrite::removeDeadCode, *entry);
  raising.isProvisional = false;
  run("raise", autodiff::raiseSections, *entry, raising);
  return entry;
}

void tidyDerivative(ir::Function& derivative) {
  inspect("differentiate", derivative);
  run("widen-shadows", autodiff::widenShadows, derivative);
  run("simplify", rewrite::simplify, derivative);
  run("contract", transform::contractMultiplyAdds, derivative);
}

void finishDerivative(ir::Function& derivative, bool isForGpu) {
  tidyDerivative(derivative);
  if (isForGpu) run("spill-locals", autodiff::spillLocalArrays, derivative);
  finishHost(derivative);
}

/// It enumerates the threads, so the kernel must be specialised on its block shape.
void scheduleTiles(ir::Function& kernel, Backend backend) {
  if (run("gather-tiles", autodiff::gatherTiles, kernel, backend == Backend::Cpu)) {
    run("simplify", rewrite::simplify, kernel);
    run("contract", transform::contractMultiplyAdds, kernel);
  }
  run("own-tiles", autodiff::ownTiles, kernel);
  run("drop-barriers", transform::dropNeedlessBarriers, kernel);
  if (backend == Backend::Cpu) run("flatten-tiles", transform::flattenTiles, kernel);
}

void lowerForGpu(ir::Function& kernel) {
  // It adds collectives.
  run("reduce-additions", cuda::reduceAdditions, kernel);
  run("lower-collectives", cuda::lowerCollectives, kernel);
  run("simplify", rewrite::simplify, kernel);
}

unsigned parseCheckpoints(std::string_view text) {
  uint8_t count = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end())
    throw ir::Error(ir::ErrorKind::Argument, "UNWEAVE_CHECKPOINTS must be a number from 0 to 255");
  return count;
}

}  // namespace

frontend::Entry lower(const frontend::TranslationUnit& unit, const std::string& name) {
  frontend::Entry entry = unit.lower(name);
  inspect("lower", *entry.function);
  return entry;
}

FunctionPtr prepare(const ir::Function& lowered, const transform::Aliasing& aliasing) {
  FunctionPtr entry = ir::clone(lowered);
  run("specialize-aliasing", transform::specializeOnAliasing, *entry, aliasing);
  run("simplify", rewrite::simplify, *entry);
  if (transform::hasPhases(*entry)) {
    run("split-grid", transform::splitAtGridBarriers, *entry);
    run("simplify", rewrite::simplify, *entry);
  }
  // Before differentiation, so that a replay rounds as the forward run did.
  run("contract", transform::contractMultiplyAdds, *entry);
  // A thread that has exited going forward is alive in the reverse sweep.
  run("uniform-barriers", transform::makeBarriersUniform, *entry);
  return entry;
}

FunctionPtr prepareTangents(const ir::Function& prepared, const autodiff::Request& request) {
  FunctionPtr derivative =
      autodiff::forwardMode(*exposeFloats(prepared, request, Mode::ForwardForSecondOrder), request);
  tidyDerivative(*derivative);
  run("mark-kinks", autodiff::markKinksSettled, *derivative);
  return derivative;
}

FunctionPtr finishPrimal(const ir::Function& prepared) {
  FunctionPtr primal = ir::clone(prepared);
  finishHost(*primal);
  return primal;
}

FunctionPtr finishOverwriteTests(const ir::Function& prepared) {
  FunctionPtr tests = ir::clone(prepared);
  run("test-overwritten", transform::reduceToOverwriteTests, *tests);
  run("simplify", rewrite::simplify, *tests);
  return tests;
}

FunctionPtr finishForwardMode(const ir::Function& prepared, const autodiff::Request& request) {
  FunctionPtr derivative = autodiff::forwardMode(*exposeFloats(prepared, request, Mode::Forward), request);
  finishDerivative(*derivative, false);
  return derivative;
}

autodiff::ReverseMode finishReverseMode(const ir::Function& prepared, autodiff::Request request, Tapes tapes,
                                        unsigned checkpoints) {
  // Tests bound the tapes of every backend, and to very few checkpoints.
  const char* forced = std::getenv("UNWEAVE_CHECKPOINTS");
  if (forced && checkpoints == 0) checkpoints = parseCheckpoints(forced);
  request.isForCheckpoints = tapes == Tapes::Bounded || forced;
  autodiff::ReverseMode derivative =
      autodiff::reverseMode(*exposeFloats(prepared, request, Mode::Reverse), request, [&](ir::Function& launch) {
        inspect("differentiate-launch", launch);
        if (request.isForCheckpoints) run("bound-tapes", autodiff::boundTapes, launch, checkpoints);
        // What is left shows which buffers the host must find again.
        run("simplify", rewrite::simplify, launch);
        run("scatter-to-gather", autodiff::scatterToGather, launch);
      });
  if (derivative.forward) {
    inspect("keep-residuals", *derivative.forward);
    finishDerivative(*derivative.sizes, false);
    finishDerivative(*derivative.forward, false);
  }
  finishDerivative(*derivative.backward, request.isForCheckpoints);
  autodiff::addArgumentsRead(derivative);
  return derivative;
}

FunctionPtr withoutCotangents(const ir::Function& backward, const autodiff::Parameters& outputs) {
  FunctionPtr rest = ir::clone(backward);
  run("drop-cotangents", autodiff::dropCotangents, *rest, outputs);
  run("simplify", rewrite::simplify, *rest);
  return rest;
}

FunctionPtr finishForChecking(const ir::Function& lowered, const transform::Aliasing& aliasing) {
  FunctionPtr entry = ir::clone(lowered);
  run("specialize-aliasing", transform::specializeOnAliasing, *entry, aliasing);
  run("split-grid-for-check", transform::splitOnlyAtGridBarriers, *entry);
  run("merge-shared", transform::mergeSharedMemory, *entry);
  return entry;
}

FunctionPtr finishKernel(const ir::Function& outlined, const transform::KernelVariant& variant, Backend backend) {
  FunctionPtr kernel = ir::clone(outlined);
  run("specialize-kernel", transform::specializeKernel, *kernel, variant);
  run("drop-surrogates", transform::dropSurrogates, *kernel);
  run("expand-atomics", transform::expandAtomics, *kernel, backend != Backend::Cpu);
  if (backend == Backend::Cpu) run("split-gradients", transform::splitGradientAdditions, *kernel);
  run("simplify", rewrite::simplify, *kernel);
  scheduleTiles(*kernel, backend);
  if (backend != Backend::Interpreter) run("guard-collectives", transform::guardCollectives, *kernel);
  // Only now is it known which additions are exclusive.
  run("accumulate", transform::lowerAccumulation, *kernel);
  if (backend == Backend::Cpu) run("reuse-across-loops", transform::reuseAcrossLoops, *kernel);
  if (backend == Backend::Cpu) run("skip-zero-adjoints", transform::skipZeroAdjoints, *kernel);
  if (backend == Backend::Cpu) run("pipeline-loops", transform::pipelineLoops, *kernel);
  if (variant.isSpeculative) run("speculate-zero-wins", transform::speculateZeroWins, *kernel);
  if (backend == Backend::Cpu) run("guard-zero-wins", transform::guardZeroWinsChains, *kernel);
  run("simplify", rewrite::simplify, *kernel);
  if (backend == Backend::Cuda) lowerForGpu(*kernel);
  return kernel;
}

cuda::Program finishForSource(FunctionPtr host, bool isKernelEntry) {
  run("drop-surrogates", transform::dropSurrogates, *host);
  run("expand-atomics", transform::expandAtomics, *host, true);
  run("drop-narrowing", cuda::dropNeedlessNarrowing, *host);
  run("fold-launch-tests", cuda::foldLaunchTests, *host, isKernelEntry);
  run("simplify", rewrite::simplify, *host);
  run("merge-specializations", cuda::mergeSpecializations, *host);
  run("separate-shared", cuda::separateSharedArrays, *host);

  cuda::Program program;
  analysis::PointsTo pointsTo(*host);
  for (ir::Op* launch : ir::collect(host->body(), ir::Opcode::Launch)) {
    auto [kernel, arguments] = transform::outline(*launch, pointsTo);
    inspect("outline", *kernel);
    if (auto block = analysis::fixedBlockOf(*launch))
      run("specialize-kernel", transform::specializeKernel, *kernel, transform::KernelVariant{*block});
    run("simplify", rewrite::simplify, *kernel);
    scheduleTiles(*kernel, Backend::Cuda);
    if (!analysis::usesSharedBytesOfLaunch(*kernel))
      launch->setOperand(ir::launch_operand::SharedBytes, host->integer(ir::Type::I64, 0));
    run("guard-collectives", transform::guardCollectives, *kernel);
    run("accumulate", transform::lowerAccumulation, *kernel);
    run("simplify", rewrite::simplify, *kernel);
    lowerForGpu(*kernel);
    program.sites.push_back({launch, std::move(kernel), std::move(arguments)});
  }
  program.host = std::move(host);
  return program;
}

std::unique_ptr<runtime::Executable> makeExecutable(FunctionPtr kernel, Backend backend) {
  if (backend == Backend::Cuda) return cuda::compile(std::move(kernel));
  return backend == Backend::Cpu ? cpu::compile(std::move(kernel)) : check::interpret(std::move(kernel));
}

}  // namespace unweave::driver
