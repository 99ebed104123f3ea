#include "autodiff/checkpoint/TapedLoops.h"

#include <algorithm>
#include <utility>

#include "analysis/control/Loops.h"
#include "analysis/control/Slice.h"
#include "analysis/control/Uniformity.h"
#include "ir/Memory.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;
using analysis::PointsTo;
using analysis::Target;

namespace {

using Ops = std::vector<Op*>;

/// For each loop around `op`, outermost first, the operation of its body that is or holds `op`.
Ops stepsTo(Op& op) {
  Ops steps;
  for (Op* inner = &op; !inner->is(Opcode::Launch); inner = inner->parentOp())
    if (inner->parentOp()->is(Opcode::Loop)) steps.insert(steps.begin(), inner);
  return steps;
}

/// The loops around a pop mirror those around its push.
void addTape(Op& push, Op& pop, std::vector<TapedLoop>& outermost) {
  Ops forward = stepsTo(push), backward = stepsTo(pop);
  if (forward.size() != backward.size() || forward.empty()) internalError("a tape is not as reverse mode left it");
  TapedLoop* taped = nullptr;
  for (size_t depth = 0; depth < forward.size(); ++depth) {
    std::vector<TapedLoop>& siblings = taped ? taped->inner : outermost;
    Op* loop = forward[depth]->parentOp();
    if (siblings.empty() || siblings.back().loop != loop) siblings.push_back({loop, ReverseLoop(*backward[depth])});
    taped = &siblings.back();
  }
  taped->push = &push;
  taped->pop = &pop;
}

bool isPrivate(const Op& access, const PointsTo& pointsTo) {
  return std::ranges::all_of(pointsTo.of(access.operand(0)).targets, analysis::isLocal, &Target::object);
}

/// Finds the part of a loop's body that its pushes depend on. `writes` are those that the loop may read back.
void sliceBody(const Region& body, const Ops& writes, const PointsTo& pointsTo, Rerun& rerun) {
  analysis::Slice slice(body);
  for (const Op* push : collect(body, Opcode::Push)) slice.add(*push);
  Ops barriers = collect(body, [](const Op& op) { return op.has(trait::Orders); });
  slice.extend([&](const Op& op) {
    rerun.ops.insert(&op);
    if (op.stores() && !isPrivate(op, pointsTo))
      for (const Op* barrier : std::exchange(barriers, {})) slice.add(*barrier);
    if (!op.loads() || op.result()->isUnused()) return;
    for (const Op* write : writes)
      if (pointsTo.mayOverlap(op, *write)) slice.add(*write);
  });
  for (const Value* argument : body.arguments())
    if (slice.contains(argument))
      (analysis::inductionOf(argument) ? rerun.inductions : rerun.carried).push_back(argument->index());
}

/// Whether `op` may run between the start of `loop` and the end of `unit`, which holds the loop.
bool follows(const Op& op, const Op& loop, const Region& unit) {
  if (loop.region().encloses(&op.parent())) return true;
  for (const Op* outer = &loop;; outer = outer->parentOp()) {
    const Op* sibling = &op;
    while (sibling && &sibling->parent() != &outer->parent()) sibling = sibling->parentOp();
    for (const Op* later = outer->next(); sibling && later; later = later->next())
      if (later == sibling) return true;
    if (sibling || &outer->parent() == &unit) return false;
  }
}

class Planner {
 public:
  Planner(const Op& launch, const PointsTo& pointsTo, const std::vector<InPlaceUpdate>& updates)
      : pointsTo_(pointsTo), updates_(updates), uniformity_(launch.function()) {
    for (Op* write : collect(launch.region(), &Op::stores))
      (write->hasFlag(flag::Gradient | flag::TakesAdjoint) ? adjointWrites_ : writes).push_back(write);
  }

  /// `unit` is the kernel, or the body of the next loop out.
  void plan(TapedLoop& taped, const Region& unit) const {
    Op& loop = *taped.loop;
    Rerun& rerun = taped.rerun;
    auto mayBeReadBack = [&](const Op& op) { return op.stores() && !isNeverReadBack(op, loop); };
    sliceBody(loop.region(), collect(loop.region(), mayBeReadBack), pointsTo_, rerun);
    Ops accesses = collect(loop.region(), [&](const Op& op) { return op.isAccess() && rerun.ops.contains(&op); });
    for (Rerun::Memory memory : overwritten(loop, accesses, unit)) {
      if (addElements(loop, accesses, memory.object, rerun)) continue;
      (canCopy(loop, memory) ? rerun.copied : rerun.logged).push_back(memory);
    }
    rerun.keepsBlockTogether = uniformity_.isReachedUniformly(loop) && uniformity_.hasUniformCondition(loop) &&
                               !std::ranges::all_of(rerun.logged, analysis::isLocal, &Rerun::Memory::object);
    for (TapedLoop& inner : taped.inner) plan(inner, loop.region());
  }

  Ops writes;

 private:
  bool mayTouch(const Op& access, const Value* object) const {
    return pointsTo_.of(access.operand(0)).contains(object);
  }

  bool isNeverReadBack(const Op& write, const Op& loop) const {
    return std::ranges::any_of(updates_, [&](const InPlaceUpdate& update) {
      return update.loop->region().encloses(&loop.region()) && pointsTo_.of(write.operand(0)).single() == update.buffer;
    });
  }

  /// Floats and pointers are preferred, because an integer in memory may be an address that nothing can trace.
  Type wordOf(const Value* object) const {
    auto rank = [](Type type) { return std::pair(byteSize(type), isInteger(type)); };
    Type word = Type::I64;
    for (const Op* write : writes)
      if (mayTouch(*write, object)) word = std::ranges::min(word, accessedType(*write), {}, rank);
    return word;
  }

  std::vector<Rerun::Memory> overwritten(const Op& loop, const Ops& accesses, const Region& unit) const {
    std::vector<Rerun::Memory> found;
    for (const Op* write : writes) {
      bool isRerun = std::ranges::count(accesses, write) != 0;
      Ops readers;
      for (Op* access : accesses)
        if (access->is(Opcode::Load) && pointsTo_.mayOverlap(*access, *write)) readers.push_back(access);
      if (!isRerun && (readers.empty() || !follows(*write, loop, unit))) continue;
      refuseIfIrreversible(*write);
      for (const Target& target : pointsTo_.of(write->operand(0)).targets) {
        bool isRead = std::ranges::any_of(readers, [&](const Op* load) { return mayTouch(*load, target.object); });
        auto known = std::ranges::find(found, target.object, &Rerun::Memory::object);
        if (known != found.end())
          known->changesInLoop |= isRerun;
        else if (isRerun || isRead)
          found.push_back({target.object, wordOf(target.object), isRerun});
      }
    }
    return found;
  }

  /// Running such a write again would overwrite an adjoint.
  void refuseIfIrreversible(const Op& write) const {
    for (const Target& target : pointsTo_.of(write.operand(0)).targets) {
      auto clashes = [&](const Op* other) {
        return mayTouch(*other, target.object) && pointsTo_.mayOverlap(write, *other);
      };
      if (holdsAdjointsAndPointers(target.object) && std::ranges::any_of(adjointWrites_, clashes))
        refuse(write.location, "cannot checkpoint a loop that keeps pointers and floats in the same memory",
               "give the pointers an array of their own");
    }
  }

  /// The replay uses the pointers in such a shadow, but bringing it back whole would lose the adjoints between them.
  bool holdsAdjointsAndPointers(const Value* object) const {
    auto storesPointer = [&](const Op* op) { return op->operand(1)->type() == Type::Ptr && mayTouch(*op, object); };
    return std::ranges::any_of(writes, storesPointer) &&
           std::ranges::any_of(adjointWrites_, [&](const Op* op) { return mayTouch(*op, object); });
  }

  /// Succeeds if the loop touches only fixed addresses of the object, and stores to each in every iteration. With no
  /// barrier in the loop, one that is read before that is the thread's own. The others need not be brought back.
  bool addElements(const Op& loop, const Ops& accesses, Value* object, Rerun& rerun) const {
    bool isAlone = analysis::isLocal(object) || (deepTraits(loop) & trait::Orders) == 0;
    std::vector<Rerun::Element> elements;
    for (const Op* access : accesses) {
      if (!mayTouch(*access, object)) continue;
      Value* address = access->operand(0);
      Type type = accessedType(*access);
      auto fills = [&](const Op* store) {
        return store->is(Opcode::Store) && store->parentOp() == &loop && store->operand(0) == address &&
               store->operand(1)->type() == type;
      };
      auto store = std::ranges::find_if(accesses, fills);
      if (!isAlone || loop.region().defines(address) || !pointsTo_.of(address).single() || store == accesses.end())
        return false;
      bool isNew = std::ranges::count(elements, address, &Rerun::Element::address) == 0;
      if (isNew && std::ranges::find(accesses, access) < store) elements.push_back({object, address, type});
    }
    rerun.elements.insert(rerun.elements.end(), elements.begin(), elements.end());
    return true;
  }

  /// The threads of a block copy a shared array together.
  bool canCopy(const Op& loop, Rerun::Memory memory) const {
    if (analysis::isGlobal(memory.object) || holdsAdjointsAndPointers(memory.object)) return false;
    return analysis::isLocal(memory.object) ||
           (uniformity_.isReachedUniformly(loop) && (!memory.changesInLoop || uniformity_.hasUniformCondition(loop)));
  }

  const PointsTo& pointsTo_;
  const std::vector<InPlaceUpdate>& updates_;
  analysis::Uniformity uniformity_;
  Ops adjointWrites_;
};

}  // namespace

bool Rerun::hasState() const {
  return !carried.empty() || !elements.empty() || std::ranges::any_of(copied, &Memory::changesInLoop) ||
         std::ranges::any_of(logged, &Memory::changesInLoop);
}

TapedKernel findTapedLoops(const Op& launch, const PointsTo& pointsTo, const std::vector<InPlaceUpdate>& updates) {
  std::vector<TapedLoop> loops;
  for (Op* push : collect(launch.region(), Opcode::Push))
    for (Op* user : push->operand(0)->users())
      if (user->is(Opcode::Pop)) addTape(*push, *user, loops);
  Planner planner(launch, pointsTo, updates);
  for (TapedLoop& taped : loops) planner.plan(taped, launch.region());
  return {std::move(loops), std::move(planner.writes)};
}

}  // namespace unweave::autodiff::checkpoint
