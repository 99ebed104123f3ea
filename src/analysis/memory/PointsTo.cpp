// A flow-insensitive points-to analysis. Besides its object, a pointer has a set of offsets modulo the object's element
// size, which is enough to tell the fields of a struct apart in an array of any length.
#include "analysis/memory/PointsTo.h"

#include <algorithm>
#include <numeric>

#include "ir/Builder.h"

namespace unweave::analysis {

using namespace ir;

namespace {

ByteSet firstBytes(unsigned count) { return ~ByteSet{} >> (ByteSet{}.size() - count); }

ByteSet rotated(const ByteSet& bytes, int64_t distance, unsigned period) {
  int64_t signedPeriod = period;
  size_t by = (distance % signedPeriod + signedPeriod) % signedPeriod;
  return (bytes << by | bytes >> (period - by)) & firstBytes(period);
}

/// The union of `bytes` moved by 0 to count - 1 steps.
ByteSet smeared(const ByteSet& bytes, int64_t step, uint64_t count, unsigned period) {
  step %= static_cast<int64_t>(period);
  count = std::min<uint64_t>(count, period / std::gcd<int64_t>(step, period));
  ByteSet all = count == 0 ? ByteSet{} : bytes;
  for (uint64_t done = 1; done < count; done *= 2)
    all |= rotated(all, static_cast<int64_t>(std::min(done, count - done)) * step, period);
  return all;
}

/// Whether it is how a loop steps a pointer. Taking all the steps at once saves a round of the solver for each.
bool isRepeated(const Op& add) {
  const Value* pointer = add.operand(0);
  Op* loop = pointer->isArgument() ? pointer->region()->parentOp() : nullptr;
  return loop && Carried{*loop, pointer->index()}.next() == add.result();
}

bool merge(PointsToSet& into, const PointsToSet& from) {
  bool changed = from.isUnknown && !into.isUnknown;
  into.isUnknown |= from.isUnknown;
  for (const Target& target : from.targets) {
    auto known = std::ranges::find(into.targets, target.object, &Target::object);
    if (known == into.targets.end()) {
      into.targets.push_back(target);
      changed = true;
    } else if ((target.offsets & ~known->offsets).any()) {
      known->offsets |= target.offsets;
      changed = true;
    }
  }
  return changed;
}

}  // namespace

class PointsTo::Solver {
 public:
  explicit Solver(PointsTo& pointsTo) : pointsTo_(pointsTo), function_(*pointsTo.function_) {}

  void solve() {
    for (Value* parameter : function_.body().arguments())
      if (parameter->type() == Type::Ptr) flow(startOf(parameter), parameter);
    do {
      changed_ = false;
      walk(function_.body(), [&](Op& op) { visit(op); });
    } while (changed_);
  }

 private:
  struct Stored {
    ByteSet bytes;
    PointsToSet pointers;
  };

  static PointsToSet startOf(Value* object) { return {{{object, ByteSet{1}}}}; }
  PointsToSet anywhereIn(Value* object) const { return {{{object, firstBytes(pointsTo_.periodOf(object))}}}; }

  void flow(const PointsToSet& from, const Value* to) { changed_ |= merge(pointsTo_.pointers_[to], from); }
  void flow(const Value* from, const Value* to) {
    if (to->type() == Type::Ptr && from != to) flow(pointsTo_.of(from), to);
  }

  void visit(Op& op) {
    if (op.stores())
      store(op);
    else if (op.has(trait::Writes))
      copy(op);
    if (op.is(Opcode::Loop)) {
      for (size_t i = 0; i < op.numResults(); ++i) {
        Carried carried{op, i};
        flow(carried.initial(), carried.argument());
        flow(carried.next(), carried.argument());
        flow(carried.argument(), carried.result());
      }
      return;
    }
    for (size_t i = 0; i < op.numResults(); ++i)
      if (op.result(i)->type() == Type::Ptr) define(op, op.result(i));
  }

  void define(Op& op, Value* result) {
    if (op.has(trait::Allocates)) return flow(startOf(result), result);
    if (op.has(trait::Reads)) return flow(pointersReadBy(op), result);
    switch (op.opcode()) {
      case Opcode::PtrAdd: return flow(advanced(op), result);
      case Opcode::IntToPtr: return flow(fromInteger(op.operand(0)), result);
      case Opcode::If:
        for (const auto& region : op.regions()) flow(region->yield().operand(result->index()), result);
        return;
      case Opcode::Pop:
        for (const Op* user : op.operand(0)->users())
          if (user->is(Opcode::Push)) flow(user->operand(result->index() + 1), result);
        return;
      default:
        for (const Value* operand : op.operands()) flow(operand, result);
    }
  }

  PointsToSet advanced(const Op& add) const {
    PointsToSet moved = pointsTo_.of(add.operand(0));
    const Value* index = add.operand(1);
    for (Target& target : moved.targets) {
      int64_t period = pointsTo_.periodOf(target.object), step = add.attributes.scale % period;
      uint64_t count = add.attributes.bound > 0 ? add.attributes.bound : period;
      int64_t distance = index->asInteger() % period * step;
      target.offsets = !index->isLiteral() ? smeared(target.offsets, step, count, period)
                       : isRepeated(add)   ? smeared(target.offsets, distance, period, period)
                                           : rotated(target.offsets, distance, period);
    }
    return moved;
  }

  /// Follows the arithmetic with which pointers are aligned and tagged.
  void addAddressesIn(const Value* integer, PointsToSet& found, unsigned depth) const {
    constexpr unsigned kDeepest = 8;
    const Op* op = integer->op();
    if (!op || depth == kDeepest) return;
    if (op->is(Opcode::PtrToInt)) {
      const PointsToSet& source = pointsTo_.of(op->operand(0));
      found.isUnknown |= source.isUnknown;
      for (const Target& target : source.targets) merge(found, anywhereIn(target.object));
    } else if (op->info().shape == Shape::IntBinary) {
      for (const Value* operand : op->operands()) addAddressesIn(operand, found, depth + 1);
    }
  }

  PointsToSet fromInteger(const Value* integer) const {
    PointsToSet found;
    addAddressesIn(integer, found, 0);
    found.isUnknown |= found.targets.empty() && !integer->isLiteral();
    return found;
  }

  void store(const Op& op) {
    const Value* value = op.operand(1);
    if (value->isLiteral() || isFloat(value->type())) return;
    PointsToSet pointers = value->type() == Type::Ptr ? pointsTo_.of(value) : PointsToSet{.isUnknown = true};
    put(pointers, op.operand(0), byteSize(value->type()));
  }

  PointsToSet pointersReadBy(const Op& op) {
    PointsToSet found;
    for (const MemoryEffect& effect : memoryEffectsOf(op))
      if (effect.reads) merge(found, pointersAt(effect.pointer, effect.mostBytes));
    return found;
  }

  /// Whatever it reads may end up wherever it writes.
  void copy(const Op& op) {
    PointsToSet pointers = pointersReadBy(op);
    for (const MemoryEffect& effect : memoryEffectsOf(op))
      if (effect.writes) put(pointers, effect.pointer, effect.mostBytes);
  }

  void put(const PointsToSet& pointers, const Value* address, uint64_t size) {
    for (const Target& target : pointsTo_.of(address).targets) {
      ByteSet bytes = pointsTo_.bytesAt(target, size);
      std::vector<Stored>& stores = memory_[target.object];
      auto same = std::ranges::find(stores, bytes, &Stored::bytes);
      changed_ |= merge((same != stores.end() ? *same : stores.emplace_back(Stored{bytes, {}})).pointers, pointers);
    }
  }

  PointsToSet pointersAt(const Value* address, uint64_t size) {
    PointsToSet found{.isUnknown = pointsTo_.of(address).isUnknown};
    for (const Target& target : pointsTo_.of(address).targets) {
      ByteSet bytes = pointsTo_.bytesAt(target, size);
      for (const Stored& stored : memory_[target.object])
        if ((stored.bytes & bytes).any()) merge(found, stored.pointers);
      if (!target.object->isArgument()) continue;
      const std::vector<unsigned>& initial = function_.buffer(target.object->index()).pointsInto;
      found.isUnknown |= initial.empty();
      for (unsigned parameter : initial) merge(found, anywhereIn(function_.parameter(parameter)));
    }
    return found;
  }

  PointsTo& pointsTo_;
  const Function& function_;
  std::unordered_map<const Value*, std::vector<Stored>> memory_;
  bool changed_ = false;
};

bool PointsToSet::contains(const Value* object) const {
  return std::ranges::find(targets, object, &Target::object) != targets.end();
}

PointsTo::PointsTo(const Function& function) : function_(&function) { Solver(*this).solve(); }

const PointsToSet& PointsTo::of(const Value* pointer) const {
  static const PointsToSet nowhere;
  auto found = pointers_.find(pointer);
  return found == pointers_.end() ? nowhere : found->second;
}

unsigned PointsTo::periodOf(const Value* object) const {
  uint64_t size =
      object->isArgument() ? function_->buffer(object->index()).layout.size : object->op()->attributes.stride;
  uint64_t period = std::clamp<uint64_t>(size, 1, ByteSet{}.size());
  while (size % period != 0) --period;
  return period;
}

ByteSet PointsTo::bytesAt(const Target& target, uint64_t size) const {
  return smeared(target.offsets, 1, size, periodOf(target.object));
}

ByteSet PointsTo::declared(const Value* object, Type type) const {
  ByteSet bytes;
  if (!object->isArgument()) return bytes;
  unsigned period = periodOf(object);
  for (const Layout::Field& field : function_->buffer(object->index()).layout.fields)
    for (unsigned i = 0; field.type == type && i < byteSize(field.type); ++i) bytes.set((field.offset + i) % period);
  return bytes;
}

bool PointsTo::mayOverlap(const MemoryEffect& a, const MemoryEffect& b) const {
  const PointsToSet &first = of(a.pointer), &second = of(b.pointer);
  if (first.isUnknown || second.isUnknown) return true;
  auto mayAlias = [&](const Value* object) {
    return object->isArgument() && !function_->buffer(object->index()).noAlias;
  };
  for (const Target& x : first.targets) {
    for (const Target& y : second.targets) {
      bool overlap = x.object == y.object ? (bytesAt(x, a.mostBytes) & bytesAt(y, b.mostBytes)).any()
                                          : mayAlias(x.object) && mayAlias(y.object);
      if (overlap) return true;
    }
  }
  return false;
}

Op* launchAround(const Op& op) {
  Op* outer = op.parentOp();
  while (outer && !outer->is(Opcode::Launch)) outer = outer->parentOp();
  return outer;
}

}  // namespace unweave::analysis
