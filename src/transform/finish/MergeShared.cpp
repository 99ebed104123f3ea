// An array lives from its first access to its last, in the order in which the kernel is written. A later array may take
// its place if no loop holds accesses to both, and the whole block passes a barrier on every path from one to the
// other. A barrier is on every such path if it stands between them, directly in a region around either:
//
//   if (uniform) { use a; barrier }  use b          they may overlap
//   use a;  if (uniform) { barrier }  use b         they may not
//
// Arrays of constant size are placed largest first, each in the lowest gap that it fits. The others follow them.
#include "transform/finish/MergeShared.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/control/Uniformity.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Expr.h"
#include "rewrite/guards/LaunchTest.h"

namespace unweave::transform {
namespace {

using namespace ir;

/// What CUDA gives dynamic shared memory, which programs carve up into arrays of any type.
constexpr int64_t kDynamicAlignment = 16;

/// Of an operation, in the order of walk.
using Position = int64_t;
constexpr Position kStart = -1, kEnd = INT64_MAX;

struct Lifetime {
  Position first = kEnd;
  Position last = kStart;
  Position barrierBefore = kEnd;   ///< Every access comes after a barrier that stands here or later.
  Position barrierAfter = kStart;  ///< Every access leads to a barrier that stands here or earlier.
  Position loopsEnd = kStart;      ///< Where the last loop around an access ends.

  void include(const Lifetime& other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
    barrierBefore = std::min(barrierBefore, other.barrierBefore);
    barrierAfter = std::max(barrierAfter, other.barrierAfter);
    loopsEnd = std::max(loopsEnd, other.loopsEnd);
  }

  bool endsBefore(const Lifetime& other) const {
    return loopsEnd < other.first && (barrierAfter < other.first || last < other.barrierBefore);
  }
};

constexpr Lifetime kWholeKernel = {kStart, kEnd, kStart, kEnd, kEnd};

struct SharedArray {
  Op* op;
  size_t number;  ///< In order of declaration.
  int64_t alignment;
  Lifetime lifetime;
  int64_t offset = 0;

  bool isDynamic() const { return !op->operand(0)->isConstant() || bytes() < 0 || bytes() > INT32_MAX; }
  int64_t bytes() const { return op->operand(0)->asInteger(); }
};

class Timeline {
 public:
  Timeline(const Op& launch, const analysis::Uniformity& uniformity) {
    walk(launch.region(), [&](const Op& op) {
      Position position = std::ssize(positions_);
      positions_[&op] = position;
      if ((op.is(Opcode::Barrier) || op.is(Opcode::BarrierCount)) && uniformity.isReachedUniformly(op))
        barriers_[&op.parent()].push_back(position);
    });
  }

  Lifetime lifetimeOf(const Op& access) {
    Position position = positions_.at(&access);
    Lifetime lifetime{position, position, kStart, kEnd, kStart};
    for (const Op* op = &access; !op->is(Opcode::Launch); op = op->parentOp()) {
      const std::vector<Position>& barriers = barriers_[&op->parent()];
      auto after = std::ranges::upper_bound(barriers, position);
      if (after != barriers.end()) lifetime.barrierAfter = std::min(lifetime.barrierAfter, *after);
      if (after != barriers.begin()) lifetime.barrierBefore = std::max(lifetime.barrierBefore, after[-1]);
      if (op->is(Opcode::Loop)) lifetime.loopsEnd = positions_.at(&op->region().yield());
    }
    return lifetime;
  }

 private:
  std::unordered_map<const Op*, Position> positions_;
  std::unordered_map<const Region*, std::vector<Position>> barriers_;  ///< Those that the whole block reaches.
};

/// The pointer, if any, that this operation takes to where its accesses may not be traced.
const Value* escapingPointer(const Op& op) {
  if (op.is(Opcode::PtrToInt)) return op.operand(0);
  return op.stores() && op.operand(1)->type() == Type::Ptr ? op.operand(1) : nullptr;
}

std::vector<SharedArray> arraysOf(const Op& launch, const analysis::PointsTo& pointsTo, Timeline timeline) {
  std::vector<SharedArray> arrays;
  for (Op* op : collect(launch.region(), Opcode::Shared))
    arrays.push_back({op, arrays.size(), std::max<int64_t>(op->attributes.align, 1)});
  auto reached = [&](const Value* pointer) {
    const analysis::PointsToSet& address = pointsTo.of(pointer);
    std::vector<SharedArray*> found;
    for (SharedArray& array : arrays)
      if (address.isUnknown || address.contains(array.op->result())) found.push_back(&array);
    return found;
  };
  walk(launch.region(), [&](const Op& op) {
    if (const Value* pointer = escapingPointer(op))
      for (SharedArray* array : reached(pointer)) array->lifetime = kWholeKernel;
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      for (SharedArray* array : reached(effect.pointer)) {
        array->lifetime.include(timeline.lifetimeOf(op));
        if (op.isAccess())
          array->alignment = std::max<int64_t>({array->alignment, op.attributes.align, byteSize(accessedType(op))});
      }
    }
  });
  return arrays;
}

int64_t roundUp(int64_t bytes, int64_t alignment) { return (bytes + alignment - 1) / alignment * alignment; }

/// Returns the bytes that they need together.
int64_t placeStatic(std::span<SharedArray> arrays) {
  std::ranges::sort(arrays, {}, [](const SharedArray& array) { return std::pair(-array.bytes(), array.number); });
  std::vector<const SharedArray*> placed;  // by offset
  int64_t total = 0;
  for (SharedArray& array : arrays) {
    for (const SharedArray* other : placed) {
      if (array.lifetime.endsBefore(other->lifetime) || other->lifetime.endsBefore(array.lifetime)) continue;
      if (array.offset + array.bytes() <= other->offset) break;
      array.offset = std::max(array.offset, roundUp(other->offset + other->bytes(), array.alignment));
    }
    placed.insert(std::ranges::upper_bound(placed, array.offset, {}, &SharedArray::offset), &array);
    array.op->addOperand(array.op->function().integer(Type::I64, array.offset));
    total = std::max(total, array.offset + array.bytes());
  }
  return total;
}

Value* placeDynamic(std::span<const SharedArray> arrays, int64_t staticBytes, Op& launch) {
  Builder host(launch);
  rewrite::LaunchTest hoister(launch);
  Expr total(host, host.integer(Type::I64, staticBytes));
  Values sizes;
  for (const SharedArray& array : arrays) {
    int64_t alignment = std::max(array.alignment, kDynamicAlignment);
    Expr offset = sizes.empty() ? total.like(roundUp(staticBytes, alignment))
                                : (total + total.like(alignment - 1)) & total.like(-alignment);
    array.op->addOperand(offset);
    Value* size = array.op->operand(0);
    if (!hoister.invariants().contains(size)) internalError("the size of a shared array is not known to the host");
    sizes.push_back(hoister.onHost(size));
    total = offset + total.with(sizes.back());
  }
  // A negative size must not hide in the sum.
  for (Value* size : sizes) total = total.apply(Opcode::UMax, total.with(size));
  return total;
}

}  // namespace

void mergeSharedMemory(Function& host) {
  for (Op* array : collect(host.body(), Opcode::Shared)) {
    setOffset(*array, nullptr);
    if (array->result()->isUnused()) array->erase();
  }
  analysis::PointsTo pointsTo(host);
  analysis::Uniformity uniformity(host);
  for (Op* launch : collect(host.body(), Opcode::Launch)) {
    std::vector<SharedArray> fixed, dynamic;
    for (const SharedArray& array : arraysOf(*launch, pointsTo, Timeline(*launch, uniformity)))
      (array.isDynamic() ? dynamic : fixed).push_back(array);
    launch->setOperand(launch_operand::SharedBytes, placeDynamic(dynamic, placeStatic(fixed), *launch));
  }
}

}  // namespace unweave::transform
