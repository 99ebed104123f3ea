#include "cuda/lower/PrepareLaunches.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/index/ConstantBounds.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

constexpr int64_t kLittleSharedMemory = 8 * 1024, kMostStaticSharedMemory = 48 * 1024;

bool picksIndexWidth(const Op& test) {
  return std::ranges::any_of(test.result()->users(), [](const Op* user) { return user->hasFlag(flag::IndexWidth); });
}

void replaceUsesIn(const Region& region, const Value* old, Value* replacement) {
  for (Op* user : std::vector(old->users())) {
    if (!region.encloses(&user->parent()) || user == replacement->op()) continue;
    for (size_t i = 0; i < user->operands().size(); ++i)
      if (user->operand(i) == old) user->setOperand(i, replacement);
  }
}

/// A float that starts at zero, and is added to the half at `pointer` when the function ends.
Value* sumForHalf(Value* pointer, Type half) {
  Builder start = Builder::atStart(*pointer->region()), end = Builder::atEnd(*pointer->region());
  Value* sum = start
                   .create(Alloc, {start.integer(Type::I64, sizeof(float))}, {Type::Ptr},
                           {.flags = flag::Zeroed, .stride = sizeof(float)})
                   .result();
  sum->name = pointer->name + "_wide";
  Values shape(launch_operand::Count, end.integer(Type::I64, 1));
  shape[launch_operand::SharedBytes] = end.zero(Type::I64);
  Builder at = Builder::atEnd(end.create(Launch, shape, {}, {.text = "round_" + pointer->name}).addRegion());
  Value* before = at.cast(FloatCast, at.load(half, pointer), Type::F32);
  at.store(pointer, at.cast(FloatCast, at.emit(FAdd, {before, at.load(Type::F32, sum)}), half));
  end.create(Free, {sum});
  return sum;
}

void loadTangent(Value* tangent, Value* pointer) {
  const Region& body = *tangent->region();
  for (Op* launch : collect(body, Launch)) {
    Value* loaded = Builder::atStart(launch->region()).at(launch->location).load(tangent->type(), pointer);
    replaceUsesIn(launch->region(), tangent, loaded);
  }
  if (tangent->isUnused()) return;
  Value* onHost = Builder::atStart(body).at({}).load(tangent->type(), pointer);
  onHost->name = tangent->name + "_value";
  tangent->replaceUsesWith(onHost);
}

/// The additions to the f64 at `gradient` go to the scalar at `pointer` instead.
void redirectGradient(const Value* gradient, Value* pointer, Type scalar) {
  Type type = isHalf(scalar) ? Type::F32 : scalar;
  Value* sum = isHalf(scalar) ? sumForHalf(pointer, scalar) : pointer;
  for (Op* addition : std::vector(gradient->users())) {
    Builder at(*addition);
    Value* term = addition->operand(1);
    at.emit(AtomicAdd, {sum, term->type() == type ? term : at.cast(FloatCast, term, type)}, addition->attributes.flags);
    addition->erase();
  }
}

}  // namespace

void fixBlockShape(Function& entry, const std::array<unsigned, 3>& block) {
  for (unsigned axis = 0; axis < 3; ++axis)
    entry.parameter(launch_operand::Block + axis)->replaceUsesWith(entry.integer(Type::I64, block[axis]));
  for (Op* size : collect(entry.body(), BlockDim))
    size->replaceWith({entry.integer(Type::I32, block[size->attributes.axis])});
}

void foldLaunchTests(Function& host, bool takesShape) {
  analysis::ConstantBounds::Map usualShape;
  for (unsigned alongX : {launch_operand::Grid, launch_operand::Block})
    if (takesShape) usualShape[host.parameter(alongX)] = {2, analysis::limitsOfExtent(alongX).high};
  analysis::ConstantBounds usual(std::move(usualShape));
  auto isRare = [&](const Op& op) { return op.is(Specialize) && usual.of(op.result()).is(0); };
  for (Op* test : collect(host.body(), isRare)) test->replaceWith({host.boolean(false)});
}

void dropNeedlessNarrowing(Function& host) {
  auto isCostly = [](const Op& op) {
    bool isWide = op.info().shape == Shape::IntBinary && op.result()->type() == Type::I64;
    const Op* launch = analysis::launchAround(op);
    return isWide && launch && (op.info().cost > 1 || analysis::loopDepth(op) > analysis::loopDepth(*launch));
  };
  for (Op* branch : collect(host.body(), If))
    if (branch->hasFlag(flag::IndexWidth) && collect(branch->region(1), isCostly).empty())
      branch->setOperand(0, host.boolean(false));
}

std::vector<const Op*> failedTestsOf(const Op& launch) {
  std::vector<const Op*> branches;
  for (const Op* inner = &launch; const Op* branch = inner->parentOp(); inner = branch)
    if (branch->hasFlag(flag::Versions) && &inner->parent() == &branch->region(1)) branches.push_back(branch);
  return branches;
}

void mergeSpecializations(Function& host) {
  std::vector<Op*> all = collect(host.body(), Specialize);
  for (Op* launch : collect(host.body(), Launch)) {
    Values flags = freeValues(launch->region());
    std::erase_if(flags, [](const Value* value) { return !value->definedBy(Specialize); });
    if (flags.empty() || !failedTestsOf(*launch).empty()) continue;
    Builder before(*launch), inside = Builder::atStart(launch->region());
    Value* together = flags.front();
    for (Value* flag : std::span(flags).subspan(1)) together = before.emit(And, {together, flag});
    Value* merged = before.emit(Specialize, {together});
    for (Value* flag : flags)
      replaceUsesIn(launch->region(), flag, flags.size() == 1 ? merged : inside.emit(Or, {merged, flag}));
  }
  for (Op* flag : all) {
    if (flag->operand(0)->op() && !picksIndexWidth(*flag)) flag->operand(0)->name = flag->result()->name;
    flag->replaceWith({flag->operand(0)});
  }
}

void separateSharedArrays(Function& host) {
  for (Op* launch : collect(host.body(), Launch)) {
    const Value* merged = launch->operand(launch_operand::SharedBytes);
    if (!merged->isConstant()) continue;
    std::vector<Op*> arrays = collect(launch->region(), Shared);
    int64_t apart = 0, alignments = 0;
    for (const Op* array : arrays) {
      apart += array->operand(0)->asInteger();
      alignments += std::max<int64_t>(array->attributes.align, 16);
    }
    if (apart + alignments > kMostStaticSharedMemory || apart > std::max(merged->asInteger(), kLittleSharedMemory))
      continue;
    for (Op* array : arrays) setOffset(*array, nullptr);
    launch->setOperand(launch_operand::SharedBytes, host.integer(Type::I64, 0));
  }
}

void passDerivativesByAddress(Function& host) {
  for (Value* derivative : host.parametersOfKind(Role::DerivativeOf)) {
    Role role = host.role(derivative->index());
    Type scalar = host.parameter(role.of)->type();
    if (scalar == Type::Ptr) continue;
    Value* pointer = host.addParameter(Type::Ptr, derivative->name, {Layout::of(scalar), true, {}}, role);
    if (derivative->type() == Type::Ptr) {
      redirectGradient(derivative, pointer, scalar);
    } else {
      loadTangent(derivative, pointer);
    }
    host.eraseParameter(derivative->index());
  }
}

}  // namespace unweave::cuda
