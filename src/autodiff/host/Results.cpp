#include "autodiff/host/Results.h"

#include <algorithm>

#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// A rerun has no messages, and its objects are not where the entry's are.
bool differsInRerun(const Op& op) {
  if (op.is(Opcode::Fail)) return analysis::launchAround(op) != nullptr;
  if (op.isAccess()) return accessedType(op) == Type::Ptr;
  return op.is(Opcode::Print) || op.is(Opcode::PtrToInt) || op.is(Opcode::IntToPtr);
}

bool canStandInForEntry(const PrimalProgram& program) {
  const Function& function = *program.function;
  auto holdsAddresses = [&](const Value* parameter) { return !function.buffer(parameter->index()).pointsInto.empty(); };
  return !function.parameterWith({Role::Log}) && program.unrepeatableWrites.empty() &&
         collect(function.body(), differsInRerun).empty() &&
         std::ranges::none_of(function.body().arguments(), holdsAddresses);
}

/// What is nested in a branch is run again for its sweep anyway.
bool rerunsLoop(const PrimalProgram& program, const Objects& rebuilt) {
  auto rebuilds = [&](const Op& op) { return !(program.writtenBy(op) & rebuilt).empty(); };
  return std::ranges::any_of(program.function->body().ops(), [&](const Op* op) {
    return op->is(Opcode::Loop) && !collect(op->region(), rebuilds).empty();
  });
}

}  // namespace

Objects chooseResults(const PrimalProgram& program, const Objects& rebuilt) {
  if (!program.request.givesResults || !canStandInForEntry(program) || !rerunsLoop(program, rebuilt)) return {};
  Objects results = program.written;
  std::erase_if(results, [&](unsigned object) { return !program.offsets.pointsTo()[object]->isArgument(); });
  return results;
}

}  // namespace unweave::autodiff
