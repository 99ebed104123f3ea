// Atomic additions to one address take their turns, so there should be few:
//
//   atomic_add p, v     =>     if the whole warp is here { v = the sum over the warp }
//                              if it is not, or this is lane 0 { atomic_add p, v }
//
// If the address is also the same all through the block, and nothing looks at it, the warps add to a cell of shared
// memory instead, which one thread passes on at the end of the kernel.
#include "cuda/lower/ReduceAdditions.h"

#include <algorithm>

#include "analysis/control/Slice.h"
#include "analysis/control/Uniformity.h"
#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "cuda/lower/Warps.h"
#include "ir/Clone.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

constexpr size_t kMostCells = 32;
/// Below this much shared memory, the cells cannot take a launch past the 48 KB that need no opting in.
constexpr int64_t kRoomForCells = 47 * 1024;

/// As under `if (threadIdx.x == 0)`.
bool isForOneThread(const Op& op, const analysis::Uniformity& uniformity) {
  for (const Op* inner = &op; inner->parentOp(); inner = inner->parentOp()) {
    const Op& outer = *inner->parentOp();
    if (!outer.is(If) || uniformity.hasUniformCondition(outer)) continue;
    const Op* test = outer.operand(0)->definedBy(&inner->parent() == &outer.region(0) ? Eq : Ne);
    const Op* source = test ? test->operand(0)->op() : nullptr;
    if (source && source->isPure()) return true;
  }
  return false;
}

bool hasRoomForCells(const Function& kernel) {
  int64_t separate = 0, placed = 0;
  for (const Op* array : collect(kernel.body(), Shared)) {
    if (!std::ranges::all_of(array->operands(), &Value::isConstant)) return false;
    int64_t bytes = array->operand(0)->asInteger();
    if (!offsetOf(*array)) separate += bytes;
    if (const Value* offset = offsetOf(*array)) placed = std::max(placed, offset->asInteger() + bytes);
  }
  return separate + placed <= kRoomForCells;
}

class BlockSums {
 public:
  explicit BlockSums(Function& kernel) : kernel_(kernel), pointsTo_(kernel), hasRoom_(hasRoomForCells(kernel)) {
    others_ = collect(kernel.body(), [](const Op& op) { return op.isAccess() && !analysis::isFloatAddition(op); });
  }

  /// Does nothing if it cannot.
  void redirect(Op& addition) {
    auto address = analysis::arithmeticOf(addition.operand(0), kernel_.body());
    bool isSameInBlock = address && std::ranges::count(*address, ThreadIdx, &Op::opcode) == 0;
    auto observes = [&](const Op* other) { return pointsTo_.mayOverlap(*other, addition); };
    if (!hasRoom_ || cells_ == kMostCells || !isSameInBlock || std::ranges::any_of(others_, observes)) return;
    if (cells_++ == 0) {
      start_ = &firstThreadOnly(Builder::atStart(kernel_.body()).at(kernel_.location));
      Builder::after(*start_).create(Barrier, {});
      Builder end = Builder::atEnd(kernel_.body()).at(kernel_.location);
      end.create(Barrier, {});
      end_ = &firstThreadOnly(end);
    }

    Type type = addition.result()->type();
    Builder top = Builder::atStart(kernel_.body()).at(addition.location);
    Value* cell =
        top.create(Shared, {top.integer(Type::I64, byteSize(type))}, {Type::Ptr}, {.stride = byteSize(type)}).result();
    cell->name = "block_sum";
    Builder::atEnd(start_->region()).store(cell, top.zero(type));

    // The address may be wild in a block that adds nothing.
    Builder end = Builder::atEnd(end_->region()).at(addition.location);
    Value* sum = end.load(type, cell);
    end.ifThen(end.emit(FNe, {sum, end.zero(type)}), [&](const Builder& inside) {
      Cloner cloner(kernel_);
      for (const Op* op : *address) cloner.clone(*op, inside);
      Attributes attributes = addition.attributes;
      attributes.flags |= flag::BlockSum;
      inside.create(AtomicAdd, {cloner[addition.operand(0)], sum}, {type}, std::move(attributes));
    });
    addition.setOperand(0, cell);
    addition.attributes = {};
  }

 private:
  static Op& firstThreadOnly(const Builder& at) { return at.createIf(Expr(at, at.linearIndex(ThreadIdx)).equals(0)); }

  Function& kernel_;
  analysis::PointsTo pointsTo_;
  bool hasRoom_;
  std::vector<Op*> others_;
  size_t cells_ = 0;
  Op *start_ = nullptr, *end_ = nullptr;
};

void sumOverWarp(Op& addition) {
  Builder at(addition);
  Value* all = at.integer(Type::I32, -1);
  Expr isWhole = Expr(at, at.create(ActiveMask, {}, {Type::I32}).result()).equals(Expr(at, all));
  isWhole.value()->name = "is_whole_warp";
  Value* term = addition.operand(1);
  addition.setOperand(1, at.ifElse(
                             isWhole,
                             [&](const Builder& whole) {
                               return Values{sumOverSegment(whole, all, term, at.integer(Type::I32, kWarpSize))};
                             },
                             [&](const Builder&) { return Values{term}; })[0]);
  addition.moveBefore(at.createIf((!isWhole) | laneOf(at).equals(0)).region().yield());
  addition.attributes.flags |= flag::WarpSum;
}

}  // namespace

void reduceAdditions(Function& kernel) {
  // A fence speaks only for the additions of its own thread.
  if (!collect(kernel.body(), Fence).empty() || kernel.blockShape == std::array{1U, 1U, 1U}) return;
  analysis::Uniformity uniformity(kernel, analysis::Uniformity::Group::InStep);
  std::vector<Op*> additions = collect(kernel.body(), [&](const Op& op) {
    return analysis::isFloatAddition(op) && uniformity.isUniform(op.operand(0)) && !isForOneThread(op, uniformity);
  });
  BlockSums blockSums(kernel);
  for (Op* addition : additions) {
    setExclusive(*addition, nullptr);
    blockSums.redirect(*addition);
    sumOverWarp(*addition);
  }
}

}  // namespace unweave::cuda
