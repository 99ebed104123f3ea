// For each store it finds one thread that certainly makes it, and then searches the other threads for one that
// certainly touches the same element. Threads of one block race only between the same two barriers.
#include "analysis/launch/Races.h"

#include <fmt/core.h>

#include <set>
#include <unordered_set>

#include "analysis/control/Waits.h"
#include "analysis/launch/Overruns.h"
#include "analysis/launch/Search.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Limits.h"

namespace unweave::analysis {

using namespace ir;

namespace {

bool isBarrier(const Op& op) { return op.is(Opcode::Barrier) || op.is(Opcode::BarrierCount); }
bool isCollective(const Op& op) { return op.has(trait::Convergent); }

/// Numbers the stretches of code between the operations that order threads. Two accesses in one stretch are unordered
/// if each is in the first iteration of the loops that hold such operations.
class Stretches {
 public:
  Stretches(const Function& kernel, bool (*orders)(const Op&)) : orders_(orders) { number(kernel.body()); }

  bool areTogether(const Op& a, const Op& b) const { return numbers_.at(&a) == numbers_.at(&b); }
  bool holdsAny(const Op& loop) const { return holders_.contains(&loop); }

 private:
  void number(const Region& region) {
    for (const Op& op : region) {
      unsigned before = numbers_[&op] = count_;
      for (const auto& nested : op.regions()) number(*nested);
      if (count_ != before) holders_.insert(&op);
      count_ += count_ != before || orders_(op);
    }
  }

  bool (*orders_)(const Op&);
  unsigned count_ = 0;
  std::unordered_map<const Op*, unsigned> numbers_;
  std::unordered_set<const Op*> holders_;
};

/// Boxes that together are `box` without the point, which is given by three of its sides.
std::vector<Box> without(Box box, const Box& point, unsigned firstSide) {
  std::vector<Box> rest;
  for (unsigned side = firstSide; side < firstSide + 3; ++side) {
    for (Interval part : {Interval{box[side].low, point[side].low - 1}, {point[side].low + 1, box[side].high}})
      if (!part.isEmpty()) rest.emplace_back(box)[side] = part;
    box[side] = point[side];
  }
  return rest;
}

Box withSides(Box box, const Box& from, unsigned firstSide) {
  std::copy_n(from.begin() + firstSide, 3, box.begin() + firstSide);
  return box;
}

class RaceFinder {
 public:
  explicit RaceFinder(Evaluator& evaluator)
      : evaluator_(evaluator),
        slice_(evaluator.slice()),
        accesses_(slice_.accesses),
        inBlock_(slice_.kernel, isBarrier),
        inWarp_(slice_.kernel, isCollective),
        firstIterations_(evaluator.whole()) {
    for (size_t loop = 0; loop < slice_.loops.size(); ++loop)
      if (inBlock_.holdsAny(*slice_.loops[loop].op)) firstIterations_[side::Loop + loop] = Interval::exactly(0);
  }

  std::optional<Diagnostic> find() {
    auto isMade = [](unsigned, const Sighting& seen) { return seen.isCertain ? Verdict::Found : Verdict::Open; };
    for (unsigned store = 0; store < accesses_.size() && !evaluator_.isSpent(); ++store) {
      if (!opOf(store).is(Opcode::Store) || !isPlain(store)) continue;
      std::optional<Witness> writer = search(evaluator_, firstIterations_, {store}, isMade).witness;
      std::optional<Witness> rival = writer ? rivalOf(*writer) : std::nullopt;
      if (rival) return describe(*writer, *rival);
    }
    return std::nullopt;
  }

 private:
  const Op& opOf(unsigned access) const { return *accesses_[access].op; }
  const Value* objectOf(unsigned access) const { return accesses_[access].objects[0]; }

  bool isPlain(unsigned access) const {
    return accesses_[access].objects.size() == 1 && !isLocal(objectOf(access)) && !accesses_[access].dependsOnData &&
           !opOf(access).hasFlag(flag::Volatile);
  }

  /// The offsets from which an access touches a byte that the witness does.
  Interval overlapping(unsigned access, const Witness& witness) const {
    auto sizeOf = [&](unsigned number) { return Wide{byteSize(accessedType(opOf(number)))}; };
    return wrapped(witness.offset - sizeOf(access) + 1, witness.offset + sizeOf(witness.access) - 1, Type::I64);
  }

  std::optional<Witness> rivalOf(const Witness& writer) {
    std::vector<unsigned> all, unordered;
    for (unsigned access = 0; access < accesses_.size(); ++access) {
      if (!isPlain(access) || objectOf(access) != objectOf(writer.access)) continue;
      all.push_back(access);
      if (inBlock_.areTogether(opOf(access), opOf(writer.access))) unordered.push_back(access);
    }
    for (const Box& box : without(withSides(firstIterations_, writer.box, side::Block), writer.box, side::Thread))
      if (auto rival = rivalIn(box, unordered, writer)) return rival;
    if (isShared(objectOf(writer.access))) return std::nullopt;
    for (const Box& box : without(evaluator_.whole(), writer.box, side::Block))
      if (auto rival = rivalIn(box, all, writer)) return rival;
    return std::nullopt;
  }

  std::optional<Witness> rivalIn(const Box& box, std::vector<unsigned> suspects, const Witness& writer) {
    auto touchesIt = [&](unsigned access, const Sighting& seen) {
      Interval wanted = overlapping(access, writer);
      if ((wanted & seen.offset).isEmpty()) return Verdict::Cleared;
      return seen.isCertain && wanted.contains(seen.offset) ? Verdict::Found : Verdict::Open;
    };
    while (std::optional<Witness> rival = search(evaluator_, box, suspects, touchesIt).witness) {
      if (isRace(writer, *rival)) return rival;
      std::erase(suspects, rival->access);
    }
    return std::nullopt;
  }

  /// Threads may store one same value, and read it back.
  bool isRace(const Witness& writer, const Witness& rival) {
    bool isSameBlock = withSides(writer.box, rival.box, side::Block) == writer.box;
    if (isSameBlock && warpOf(writer) == warpOf(rival) && !areUnorderedInWarp(writer, rival)) return false;
    if (opOf(rival.access).is(Opcode::Load)) {
      Box block = withSides(evaluator_.whole(), rival.box, side::Block);
      return !mayHaveStored(isSameBlock ? withSides(block, rival.box, side::Thread) : block, rival);
    }
    if (opOf(rival.access).isAtomic()) return true;
    std::optional<Elements> ours = inputsOf(writer), theirs = inputsOf(rival);
    return ours && theirs && ours != theirs;
  }

  int64_t warpOf(const Witness& witness) const {
    int64_t thread = 0;
    for (unsigned axis : {2, 1, 0})
      thread = thread * (evaluator_.whole()[side::Thread + axis].high + 1) + witness.box[side::Thread + axis].low;
    return thread / kWarpSize;
  }

  bool areUnorderedInWarp(const Witness& a, const Witness& b) const {
    for (const Witness* witness : {&a, &b})
      for (unsigned loop : accesses_[witness->access].loops)
        if (inWarp_.holdsAny(*slice_.loops[loop].op) && !witness->box[side::Loop + loop].is(0)) return false;
    return inWarp_.areTogether(opOf(a.access), opOf(b.access));
  }

  /// Whether a thread of the box may store to the element before the reader loads it.
  bool mayHaveStored(const Box& box, const Witness& reader) {
    auto isRepeated = [&](unsigned loop) {
      return std::ranges::count(accesses_[reader.access].loops, loop) != 0 && !reader.box[side::Loop + loop].is(0);
    };
    const std::vector<Sighting>& seen = evaluator_.of(box);
    for (unsigned store = 0; store < accesses_.size(); ++store) {
      const IndexSlice::Access& access = accesses_[store];
      bool mayReach = access.objects.empty() || std::ranges::count(access.objects, objectOf(reader.access)) != 0;
      bool mayPrecede = store < reader.access || std::ranges::any_of(access.loops, isRepeated);
      if (access.op->is(Opcode::Store) && mayReach && mayPrecede &&
          !(overlapping(store, reader) & seen[store].offset).isEmpty())
        return true;
    }
    return false;
  }

  using Elements = std::set<std::pair<const Value*, int64_t>>;

  /// The elements of inputs from which a stored float is computed, if it is by plain arithmetic.
  std::optional<Elements> inputsOf(const Witness& store) {
    const std::vector<Sighting>& seen = evaluator_.of(store.box);
    Elements elements;
    std::unordered_set<const Value*> visited;
    for (Values pending = {opOf(store.access).operand(1)}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      if (!isFloat(value->type())) return std::nullopt;
      if (!visited.insert(value).second || value->isConstant()) continue;
      if (value->isArgument() && !value->region()->parentOp()) continue;
      const Op* op = value->op();
      if (op && op->isPure()) {
        pending.insert(pending.end(), op->operands().begin(), op->operands().end());
        continue;
      }
      size_t load = std::ranges::find(accesses_, op, &IndexSlice::Access::op) - accesses_.begin();
      if (load == accesses_.size() || !isPlain(load) || !seen[load].offset.isExact() || !isInput(objectOf(load)))
        return std::nullopt;
      elements.emplace(objectOf(load), seen[load].offset.low);
    }
    return elements;
  }

  bool isInput(const Value* object) const {
    return object->isArgument() && std::ranges::none_of(accesses_, [&](const IndexSlice::Access& access) {
             return access.op->stores() && (access.objects.empty() || std::ranges::count(access.objects, object) != 0);
           });
  }

  Diagnostic describe(const Witness& writer, const Witness& rival) const {
    const Value* object = objectOf(writer.access);
    const Extent& extent = evaluator_.extentOf(object);
    const Op& other = opOf(rival.access);
    return {
        opOf(writer.access).location,
        fmt::format("{} writes {} while {} {} it: a race for any data, which has no derivative", writer.who(),
                    describeElement(object, extent.buffer, extent.start + writer.offset), rival.who(), verbOf(other)),
        "if the threads add to it, use atomicAdd; otherwise give each an element of its own, or order them with "
        "__syncthreads() or a second launch. `unweave check` shows every race",
        {{other.location, fmt::format("the other thread {} it here", verbOf(other))}}};
  }

  Evaluator& evaluator_;
  const IndexSlice& slice_;
  const std::vector<IndexSlice::Access>& accesses_;
  Stretches inBlock_, inWarp_;
  Box firstIterations_;
};

}  // namespace

std::optional<Diagnostic> findRace(Evaluator& evaluator) {
  const Region& kernel = evaluator.slice().kernel.body();
  // Locks and flags order threads in ways that depend on the run.
  if (!collect(kernel, Opcode::Fence).empty() || hasSpinWait(kernel)) return std::nullopt;
  return RaceFinder(evaluator).find();
}

}  // namespace unweave::analysis
