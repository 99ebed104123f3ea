#include "tools/EmitCuda.h"

#include <fmt/core.h>

#include <algorithm>

#include "autodiff/Cotangents.h"
#include "cuda/launchers/SourceFile.h"
#include "cuda/lower/PrepareLaunches.h"
#include "driver/Errors.h"
#include "driver/arguments/LaunchLimits.h"
#include "driver/arguments/Selection.h"
#include "ir/Clone.h"
#include "ir/Memory.h"
#include "ir/Pass.h"

namespace unweave::tools {

using namespace driver;

namespace {

using Mode = ListingOptions::Mode;

void checkOptions(const EmitOptions& options) {
  constexpr int kMostCheckpoints = 255;
  if (options.mode == Mode::Primal && options.wrt)
    argumentError("the mode 'primal' differentiates nothing, but wrt was given", "choose 'forward' or 'reverse'");
  for (auto [name, isGiven] : {std::pair{"overwrite", options.overwrite},
                               {"outputs", options.outputs.has_value()},
                               {"checkpoints", options.checkpoints.has_value()},
                               {"memory_budget", options.memoryBudget.has_value()}})
    if (isGiven && options.mode != Mode::Reverse) argumentError(fmt::format("{} is only for the mode 'reverse'", name));
  if (options.outputs && options.outputs->empty())
    argumentError("outputs names nothing, so every gradient would be zero",
                  "leave it out to give every output a cotangent");
  if (options.memoryBudget && *options.memoryBudget <= 0)
    argumentError(fmt::format("memory_budget must be a positive number of bytes, but is {}", *options.memoryBudget));
  if (options.checkpoints && (*options.checkpoints < 2 || *options.checkpoints > kMostCheckpoints))
    argumentError(fmt::format("checkpoints must be from 2 to {}, but is {}", kMostCheckpoints, *options.checkpoints));
}

std::optional<std::array<unsigned, 3>> blockOf(const CompiledEntry& entry, const EmitOptions& options) {
  if (!options.block) return std::nullopt;
  if (!entry.isKernel())
    argumentError(fmt::format("'{}' is a host function, which chooses its own blocks", entry.name()),
                  "leave the block out");
  checkShape(entry.name(), {.block = *options.block});
  auto [x, y, z] = *options.block;
  if (unsigned most = entry.limits().mostThreads; most != 0 && x * y * z > most)
    launchError(fmt::format("a block of {} threads is more than the {} that the launch bounds of '{}' allow", x * y * z,
                            most, entry.name()));
  return std::array{static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
}

unsigned bufferNamed(const CompiledEntry& entry, const std::string& name) {
  const Parameter& parameter = entry.signature().find(name);
  if (!parameter.isPointer())
    argumentError(fmt::format("{} is not a pointer, so it aliases nothing", parameter.label()));
  return parameter.index;
}

/// What a pointer such as void* leads to, going by how the kernel uses it.
DataType contentsOf(const CompiledEntry& entry, const Parameter& pointer, const analysis::PointsTo& pointsTo,
                    Mode mode) {
  std::set<ir::Type> types;
  ir::walk(entry.lowered().body(), [&](const ir::Op& op) {
    if (op.isAccess() && pointsTo.of(op.operand(0)).contains(entry.lowered().parameter(pointer.index)))
      types.insert(accessedType(op));
  });
  if (mode == Mode::Primal || std::ranges::none_of(types, ir::isFloat)) return {DataType::Kind::Unsigned, 1};
  if (types.size() > 1)
    ir::refuse(entry.lowered().location, fmt::format("cannot tell which bytes of {} are floats", pointer.label()),
               "declare it with the type that it points to");
  ir::Type type = *types.begin();
  return {type == ir::Type::BF16 ? DataType::Kind::BrainFloat : DataType::Kind::Float, ir::byteSize(type)};
}

Call callFor(const std::shared_ptr<const CompiledEntry>& entry, const EmitOptions& options) {
  Call::Assumptions assumptions;
  for (const auto& [a, b] : options.aliases)
    assumptions.same.emplace_back(bufferNamed(*entry, a), bufferNamed(*entry, b));
  analysis::PointsTo pointsTo(entry->lowered());
  for (const Parameter* leaf : entry->signature().leaves())
    if (leaf->isPointer() && leaf->isUntyped())
      assumptions.contents[leaf->index] = contentsOf(*entry, *leaf, pointsTo, options.mode);
  return {entry, assumptions};
}

std::string describe(const autodiff::Residual& residual) {
  if (residual.isLog()) return "what a second run might not find again";
  return residual.kind == autodiff::Residual::Values
             ? "results of loops and reductions; if null, they are computed again"
             : "a temporary, or checkpoints; if null, they are computed again";
}

class Emitter {
 public:
  Emitter(const Call& call, const EmitOptions& options)
      : call_(call),
        options_(options),
        entry_(call.entry()),
        subject_{entry_.lowered(), entry_.parameters(),      entry_.globals(),
                 entry_.limits(),  blockOf(entry_, options), call.aliasing().bufferOf} {
    for (unsigned index = 0; index < subject_.bufferOf.size(); ++index)
      if (call.bufferOf(index) == index && call.isWritten(index)) subject_.written.insert(index);
    subject_.isKernel = entry_.isKernel();
    subject_.takesNullCotangents = !options.outputs;
    FunctionPtr lowered = ir::clone(entry_.lowered());
    if (subject_.block) ir::pass::run("fix-block-shape", cuda::fixBlockShape, *lowered, *subject_.block);
    prepared_ = prepare(*lowered, call.aliasing());
  }

  std::string emit() {
    if (options_.mode == Mode::Primal) return cuda::printPrimal(subject_, finish(finishPrimal(*prepared_)));
    autodiff::Request request = requestFor(call_, indicesOf(call_, selectInputs(call_, options_.wrt)));
    request.sparesExtents = true;
    request.overwrites = subject_.overwrites = options_.overwrite;
    subject_.inputs.insert(request.inputs.begin(), request.inputs.end());
    autodiff::Parameters outputs =
        options_.outputs ? indicesOf(call_, selectOutputs(call_, *options_.outputs)) : request.outputs;
    subject_.outputs.insert(outputs.begin(), outputs.end());
    if (!options_.outputs && !options_.overwrite && outputs.size() == 1 && !subject_.inputs.contains(outputs[0]))
      subject_.soleCotangent = outputs[0];
    // The sweep needs a shadow for an input that is written, even if that starts as zeros.
    std::erase_if(request.outputs, [&](unsigned index) {
      return !subject_.outputs.contains(index) && !subject_.inputs.contains(index);
    });
    if (options_.mode == Mode::Reverse) return cuda::printReverseMode(subject_, reverseMode(request));
    return cuda::printForwardMode(subject_, finishDerivative(finishForwardMode(*prepared_, request)));
  }

 private:
  cuda::Program finish(FunctionPtr host) const { return finishForSource(std::move(host), subject_.isKernel); }

  cuda::Program finishDerivative(FunctionPtr host) const {
    ir::pass::run("pass-by-address", cuda::passDerivativesByAddress, *host);
    return finish(std::move(host));
  }

  cuda::ReversePrograms reverseMode(autodiff::Request request) const {
    request.keepsValues = true;
    autodiff::ReverseMode mode =
        finishReverseMode(*prepared_, request, Tapes::Bounded, options_.checkpoints.value_or(0));
    settleCotangents(*mode.backward, request);
    for (ir::Function* function : {mode.sizes.get(), mode.forward.get(), mode.backward.get()}) {
      ir::Value* budget = function ? function->parameterWith({ir::Role::Budget}) : nullptr;
      if (!budget) continue;
      budget->replaceUsesWith(function->integer(ir::Type::I64, options_.memoryBudget.value_or(0)));
      function->eraseParameter(budget->index());
    }
    cuda::ReversePrograms programs{.toClear = {mode.toClear.begin(), mode.toClear.end()}};
    for (const autodiff::Residual& residual : mode.residuals) {
      if (residual.isComputed()) {
        programs.computed.push_back({residual.name, describe(residual), residual.isLog()});
        programs.mayOverflow |= residual.kind == autodiff::Residual::UnboundedLog;
      } else if (subject_.written.contains(residual.of)) {
        programs.snapshots.insert(residual.of);
      }
    }
    refuseIfPointedInto(programs.snapshots);
    if (mode.sizes) programs.sizes = finish(std::move(mode.sizes));
    programs.forward = finish(mode.forward ? std::move(mode.forward) : finishPrimal(*prepared_));
    programs.backward = finishDerivative(std::move(mode.backward));
    return programs;
  }

  void settleCotangents(ir::Function& backward, const autodiff::Request& request) const {
    autodiff::Parameters nullable, absent;
    for (unsigned index : request.outputs) {
      if (!subject_.outputs.contains(index)) absent.push_back(index);
      if (!options_.outputs && !subject_.inputs.contains(index) && !subject_.soleCotangent) nullable.push_back(index);
    }
    ir::pass::run("null-cotangents", autodiff::allowNullCotangents, backward, nullable);
    ir::pass::run("drop-input-cotangents", autodiff::dropCotangentsOfInputs, backward, absent, request.overwrites);
  }

  /// A snapshot would not be where the addresses in a global lead.
  void refuseIfPointedInto(const cuda::Indices& snapshots) const {
    for (size_t holder = 0; holder < prepared_->numParameters(); ++holder) {
      for (unsigned target : prepared_->buffer(holder).pointsInto) {
        if (!snapshots.contains(target)) continue;
        ir::refuse(entry_.effects(target).firstWrite,
                   fmt::format("cannot emit the gradient of an update of '{}' while '{}' holds its address",
                               prepared_->parameter(target)->name, prepared_->parameter(holder)->name),
                   "keep an index instead of the address");
      }
    }
  }

  const Call& call_;
  const EmitOptions& options_;
  const CompiledEntry& entry_;
  cuda::Subject subject_;
  FunctionPtr prepared_;
};

}  // namespace

std::string emitCuda(const std::shared_ptr<const CompiledEntry>& entry, const EmitOptions& options) {
  checkOptions(options);
  return Emitter(callFor(entry, options), options).emit();
}

}  // namespace unweave::tools
