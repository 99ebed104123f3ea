#include "autodiff/kinks/Decisions.h"

#include <algorithm>
#include <set>

#include "analysis/control/Moves.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// Follows what jumps at a tie. A jump ends in a float that the probe finds continuous, as `x * (x > 0)` is. The probe
/// sees only one way through the rest of the code, so it is not asked once the jump has been moved or used as an index.
class Jumps {
 public:
  Jumps(const Tie& tie, const Numbering& numbering, const analysis::PointsTo& pointsTo)
      : probe_(tie.form, numbering),
        pointsTo_(pointsTo),
        readers_(collect(tie.at.op->function().body(), [](const Op& op) {
          return op.has(trait::Reads) && !(op.isAccess() && isFloat(accessedType(op)));
        })) {
    add(tie.at.op->result(), 0);
  }

  bool reachStoredFloat() {
    for (size_t i = 0; i < found_.size() && !reachesFloat_; ++i) {
      auto [value, depth] = found_[i];
      if (depth < kFar && isFloat(value->type()) && probe_.behaviourOf(value) != Probe::Behaviour::Jumps) continue;
      if (value->isArgument()) add(value->definer()->result(value->index()), kFar);
      for (Op* user : value->users()) followUse(value, *user, depth);
    }
    return reachesFloat_;
  }

 private:
  static constexpr unsigned kFar = kLongestStep + 1;

  void add(const Value* value, unsigned depth) {
    if (seen_.emplace(value, depth >= kFar).second) found_.emplace_back(value, depth);
  }

  void followUse(const Value* value, Op& user, unsigned depth) {
    Op& op = user.is(Yield) ? *user.parentOp() : user;
    std::vector<analysis::Move> moves = analysis::movesOf(op);
    std::erase_if(moves, [&](analysis::Move move) { return move.from != value; });
    for (analysis::Move move : moves) add(move.to, kFar);
    if (!moves.empty() && !(op.is(Loop) && user.operand(0) == value)) return;
    bool isProbed = op.is(If) || (op.isPure() && op.info().shape != Shape::IntCompare);
    follow(op, isProbed ? depth + 1 : kFar);
    for (const auto& region : op.regions())
      for (const Op* write : collect(*region, [](const Op& nested) { return nested.has(trait::Writes); }))
        follow(*write, kFar);
  }

  void follow(const Op& op, unsigned depth) {
    for (const Value* result : op.results()) add(result, depth);
    if (!op.has(trait::Writes) || !writes_.insert(&op).second) return;
    reachesFloat_ |= op.stores() && isFloat(accessedType(op));
    for (const MemoryEffect& write : memoryEffectsOf(op)) {
      auto sees = [&](const MemoryEffect& read) {
        return write.writes && read.reads && pointsTo_.mayOverlap(write, read);
      };
      for (const Op* reader : readers_)
        if (std::ranges::any_of(memoryEffectsOf(*reader), sees)) follow(*reader, kFar);
    }
  }

  Probe probe_;
  const analysis::PointsTo& pointsTo_;
  std::vector<Op*> readers_;  ///< Those that may read an index.
  std::vector<std::pair<const Value*, unsigned>> found_;
  std::set<std::pair<const Value*, bool>> seen_;
  std::set<const Op*> writes_;
  bool reachesFloat_ = false;
};

const Value* withoutCasts(const Value* value) {
  while (value->definedBy(FloatCast) || value->definedBy(Bitcast) || value->definedBy(Surrogate))
    value = value->op()->operands().back();
  return value;
}

}  // namespace

bool decidesMore(const Tie& tie, const Numbering& numbering, const analysis::PointsTo& pointsTo) {
  return Jumps(tie, numbering, pointsTo).reachStoredFloat();
}

const Op* exchangeOf(const Switch& at) {
  for (auto [theirs, own] : {std::pair{at.left, at.right}, {at.right, at.left}}) {
    const Op* op = withoutCasts(theirs)->op();
    if (op && op->info().shape == Shape::Shuffle && withoutCasts(op->operand(1)) == withoutCasts(own)) return op;
  }
  return nullptr;
}

}  // namespace unweave::autodiff
