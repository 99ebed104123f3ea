#include "analysis/control/Waits.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/control/Slice.h"

namespace unweave::analysis {

using namespace ir;

namespace {

/// The operations of a loop that depend on some values, by their operands or by the branches around them. A yield of
/// the loop counts only if it decides whether to go on.
class Dependents {
 public:
  Dependents(const Op& loop, const Values& sources) : loop_(loop) {
    for (const Value* source : sources) reach(source);
    while (!pending_.empty()) {
      const Value* value = pending_.back();
      pending_.pop_back();
      for (const Op* user : value->users()) use(*user, value);
    }
  }

  bool contains(const Op* op) const { return ops_.contains(op); }
  bool contains(const Value* value) const { return values_.contains(value); }

 private:
  void reach(const Value* value) {
    if (values_.insert(value).second) pending_.push_back(value);
  }

  void use(const Op& user, const Value* value) {
    if (&user != &loop_.region().yield()) return add(user.is(Opcode::Yield) ? *user.parentOp() : user);
    if (user.operand(0) == value) ops_.insert(&user);
    for (const Value* argument : loop_.region().arguments())
      if (user.operand(argument->index() + 1) == value) reach(argument);
  }

  void add(const Op& op) {
    if (!ops_.insert(&op).second) return;
    for (const Value* result : op.results()) reach(result);
    for (const auto& region : op.regions()) walk(*region, [&](const Op& nested) { ops_.insert(&nested); });
  }

  const Op& loop_;
  std::vector<const Value*> pending_;
  std::unordered_set<const Value*> values_;
  std::unordered_set<const Op*> ops_;
};

/// Whether making it again leaves memory as it is.
bool isIdempotent(const Op& atomic, const Region& body) {
  bool counts = atomic.is(Opcode::AtomicAdd) || atomic.is(Opcode::AtomicXor) || atomic.is(Opcode::AtomicInc) ||
                atomic.is(Opcode::AtomicDec);
  return (!counts || atomic.operand(1)->is(0)) &&
         std::none_of(atomic.operands().begin() + 1, atomic.operands().end(),
                      [&](const Value* operand) { return body.defines(operand); });
}

/// Whether `op` polls memory: it looks for a value that another thread will put there.
bool polls(const Op& op) {
  if (op.is(Opcode::Load)) return op.hasFlag(flag::Volatile);
  if (op.is(Opcode::AtomicCas) || op.is(Opcode::AtomicExchange) || op.is(Opcode::AtomicOr))
    return op.operand(1)->isConstant();
  return op.isAtomic() && op.operand(1)->is(0);
}

}  // namespace

bool onlyWaits(const Op& loop, const PointsTo& pointsTo) {
  const Region& body = loop.region();
  auto accesses = collect(body, &Op::isAccess);
  auto isPoll = [](const Op* op) { return op->loads() && (op->isAtomic() || op->hasFlag(flag::Volatile)); };
  if (std::ranges::none_of(accesses, isPoll)) return false;

  // A counter or a delay may change, so long as nothing depends on it.
  Values changing, ownMemory;
  for (Value* argument : body.arguments()) {
    Value* next = body.yield().operand(argument->index() + 1);
    if (next != argument && Dependents(loop, {argument}).contains(next)) changing.push_back(argument);
  }
  Dependents moving(loop, changing);
  if (moving.contains(&body.yield())) return false;

  // One thread may pass on what it has polled to the rest of its block.
  auto staysInBlock = [&](const Op* access) {
    const Value* object = pointsTo.of(access->operand(0)).single();
    return object && !isGlobal(object);
  };
  for (const Op* access : accesses)
    if (access->loads() && staysInBlock(access)) ownMemory.push_back(access->result());
  Dependents fedBack(loop, ownMemory);
  return std::ranges::all_of(accesses, [&](const Op* access) {
    if (moving.contains(access)) return false;
    if (access->is(Opcode::Store)) return staysInBlock(access) && !fedBack.contains(access);
    return access->is(Opcode::Load) || isIdempotent(*access, body);
  });
}

bool hasSpinWait(const Region& kernel) {
  return std::ranges::any_of(collect(kernel, Opcode::Loop), [](const Op* loop) {
    Slice condition(loop->region());
    condition.add(loop->region().yield().operand(0));
    return condition.containsResultOf(polls);
  });
}

}  // namespace unweave::analysis
