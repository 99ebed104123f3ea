// `zmul` differs from `fmul` only where the plain product is a NaN, and a NaN survives the sums and products after it.
// So one test at the end of a chain stands for the tests in all its products:
//
//   a = zmul g, p              a' = fmul g, p
//   b = zmul a, q       =>     c' = fma a', q, r
//   c = fadd b, r              c = if c' is NaN { the chain as it was } else { c' }
#include "transform/kernel/GuardZeroWinsChains.h"

#include <algorithm>
#include <unordered_set>

#include "ir/Clone.h"
#include "rewrite/build/Export.h"
#include "transform/prepare/Contract.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;

namespace {

/// What a branch on the test costs, in the units of Ops.def.
constexpr size_t kBranchCost = 3;

/// A NaN in an operand is a NaN in the result, or else is not used at all.
bool passesNanOn(const Op& op) {
  return op.is(ZeroWinsMul) || op.is(FMul) || op.is(FAdd) || op.is(FSub) || op.is(FNeg) || op.is(Fma) || op.is(Select);
}

/// The pure operations of one type that follow from a product, as far as they can be computed before the first use
/// of any of them by something else.
class Chain {
 public:
  explicit Chain(Op& first) : type_(first.result()->type()) {
    // Reaching further would only keep more values in registers.
    constexpr size_t kMostPassed = 32;
    for (Op* op = &first; op && late_.size() < kMostPassed;) {
      Op* next = op->next();
      visit(*op);
      if (op->has(trait::Orders) || !op->regions().empty()) break;
      op = next;
    }
    for (Op* link : links_) link->moveBefore(*end_);
  }

  const std::vector<Op*>& links() const { return links_; }

  void tryPlainFirst() const {
    Values outputs;
    for (const Op* link : links_)
      if (!std::ranges::all_of(link->result()->users(), [&](const Op* user) { return isLink_.contains(user); }))
        outputs.push_back(link->result());
    size_t saving = infoOf(ZeroWinsMul).cost * std::ranges::count(links_, ZeroWinsMul, &Op::opcode);
    if (outputs.empty() || saving <= outputs.size() + kBranchCost) return;

    Builder at(*end_);
    Cloner plain(at.function());
    for (const Op* link : links_) {
      Values operands;
      for (Value* operand : link->operands()) operands.push_back(plain[operand]);
      plain.map(link->result(),
                at.at(link->location).emit(link->is(ZeroWinsMul) ? FMul : link->opcode(), operands, flag::Contract));
    }
    Value* all = plain[outputs.front()];
    for (size_t i = 1; i < outputs.size(); ++i) all = at.emit(FAdd, {all, plain[outputs[i]]});

    Op& fallback = at.createIf(at.emit(FNe, {all, all}));
    for (Op* link : links_) link->moveBefore(fallback.region(0).yield());
    for (Value* output : outputs) rewrite::exportFrom(fallback.region(0), output, plain[output]);
  }

 private:
  void visit(Op& op) {
    bool isReady =
        std::ranges::none_of(op.operands(), [&](const Value* operand) { return late_.contains(operand->op()); });
    bool follows =
        std::ranges::any_of(op.operands(), [&](const Value* operand) { return isLink_.contains(operand->op()); });
    if (isReady && passesNanOn(op) && op.result()->type() == type_ && (follows || op.is(ZeroWinsMul))) {
      links_.push_back(&op);
      isLink_.insert(&op);
    } else if (end_ && isReady && !follows && op.isPure()) {
      op.moveBefore(*end_);
    } else if (end_ || follows || op.is(Yield) || op.has(trait::Orders) || !op.regions().empty()) {
      if (!end_) end_ = &op;
      late_.insert(&op);
    }
  }

  Type type_;
  std::vector<Op*> links_;
  std::unordered_set<const Op*> isLink_;
  Op* end_ = nullptr;                   ///< The first operation that must come after the chain.
  std::unordered_set<const Op*> late_;  ///< It, and those that stay after it.
};

}  // namespace

void guardZeroWinsChains(Function& kernel) {
  std::unordered_set<const Op*> seen;
  for (Op* product : collect(kernel.body(), ZeroWinsMul)) {
    if (seen.contains(product)) continue;
    Chain chain(*product);
    seen.insert(chain.links().begin(), chain.links().end());
    chain.tryPlainFirst();
  }
  contractMultiplyAdds(kernel);
}

}  // namespace unweave::transform
