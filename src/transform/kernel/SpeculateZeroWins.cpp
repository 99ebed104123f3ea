// `zmul` differs from `fmul` only where the plain product is a NaN. That NaN survives sums, products, shuffles and a
// stay in shared memory, or else is dropped and does no harm. So it is enough to test what leaves those:
//
//   a = zmul g, p                a = fmul g, p
//   b = zmul a, q        =>      b = fmul a, q
//   atomic_add d_x, b            atomic_add d_x, b
//                                if b is NaN { fail }
#include "transform/kernel/SpeculateZeroWins.h"

#include <map>
#include <unordered_set>
#include <utility>

#include "analysis/control/Moves.h"
#include "analysis/control/Slice.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"
#include "transform/prepare/Contract.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;

namespace {

bool isArithmetic(const Op& op) {
  return op.is(ZeroWinsMul) || op.is(FMul) || op.is(FAdd) || op.is(FSub) || op.is(FNeg) || op.is(Fma) ||
         (op.is(FloatCast) && isFullFloat(op.result()->type()));
}

/// The values to which the NaN of a product may spread.
class Suspects {
 public:
  explicit Suspects(const Function& kernel) : pointsTo_(kernel) {
    std::vector<Op*> accesses = collect(kernel.body(), &Op::isAccess);
    findScratch(accesses);
    walk(kernel.body(), [&](Op& op) {
      for (auto [from, to] : analysis::movesOf(op)) flows_[from].push_back(to);
      if (!isArithmetic(op)) return;
      for (const Value* operand : op.operands()) flows_[operand].push_back(op.result());
    });
    for (const Op* access : accesses) {
      Value* array = scratchOf(*access);
      if (array && access->stores()) flows_[access->operand(1)].push_back(array);
      if (array && access->loads()) flows_[array].push_back(access->result());
    }
    Values products;
    for (const Op* product : collect(kernel.body(), ZeroWinsMul)) products.push_back(product->result());
    suspects_ = analysis::closureOf(products, [&](const Value* value) { return flows_[value]; });
  }

  bool contains(const Value* value) const { return isFloat(value->type()) && suspects_.contains(value); }

  /// Whether a NaN in an operand stays among the suspects.
  bool keepsTrack(const Op& op) const {
    return isArithmetic(op) || op.is(Yield) || op.is(Loop) || op.is(Select) || op.info().shape == Shape::Shuffle ||
           (op.stores() && scratchOf(op));
  }

 private:
  /// Arrays of the block's own that only ever hold floats of one type.
  void findScratch(const std::vector<Op*>& accesses) {
    for (const Op* access : accesses) {
      const analysis::PointsToSet& address = pointsTo_.of(access->operand(0));
      if (address.isUnknown) return scratch_.clear();
      Type type = accessedType(*access);
      for (const analysis::Target& target : address.targets) {
        std::optional<Type>& held = scratch_.try_emplace(target.object, type).first->second;
        if (held != type || !isFullFloat(type) || !address.single() || analysis::isGlobal(target.object)) held.reset();
      }
    }
  }

  Value* scratchOf(const Op& access) const {
    Value* array = pointsTo_.of(access.operand(0)).single();
    return array && scratch_.contains(array) && scratch_.at(array) ? array : nullptr;
  }

  analysis::PointsTo pointsTo_;
  std::unordered_map<const Value*, std::optional<Type>> scratch_;
  std::unordered_map<const Value*, Values> flows_;  ///< An array stands for its contents.
  std::unordered_set<const Value*> suspects_;
};

/// One test serves for the sum of all that leaves in a stretch of straight code.
void testWhatLeaves(const Region& region, const Suspects& suspects) {
  std::map<Type, Value*> sums;
  for (Op* op = &region.front(); op; op = op->next()) {
    Builder at(*op);
    if (op->is(Yield) || op->has(trait::Orders) || !op->regions().empty()) {
      for (auto [type, sum] : std::exchange(sums, {}))
        at.ifThen(at.emit(FNe, {sum, sum}),
                  [](const Builder& met) { met.create(Fail, {}, {}, {.flags = flag::Restarts}); });
    }
    for (const auto& nested : op->regions()) testWhatLeaves(*nested, suspects);
    if (suspects.keepsTrack(*op)) continue;
    for (Value* operand : op->operands()) {
      if (!suspects.contains(operand)) continue;
      Value*& sum = sums[operand->type()];
      sum = sum ? at.emit(FAdd, {sum, operand}) : operand;
    }
  }
}

}  // namespace

void speculateZeroWins(Function& kernel) {
  Suspects suspects(kernel);
  testWhatLeaves(kernel.body(), suspects);
  walk(kernel.body(), [&](Op& op) {
    if (isArithmetic(op) && suspects.contains(op.result())) op.attributes.flags |= flag::Contract;
  });
  for (Op* product : collect(kernel.body(), ZeroWinsMul)) {
    Value* plain = Builder(*product).emit(FMul, product->operands(), product->attributes.flags);
    plain->name = product->result()->name;
    product->replaceWith({plain});
  }
  contractMultiplyAdds(kernel);
}

}  // namespace unweave::transform
