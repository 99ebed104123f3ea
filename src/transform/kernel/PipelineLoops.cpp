// Software pipelining. A processor overlaps iterations only if they are short. In a long one it idles until a root or
// an exponential is ready, and then has no other to work on. So each iteration computes that of the next:
//
//   for k {                          r = rsqrt(f(p[0]))
//     r = rsqrt(f(p[k]))      =>     for k {
//     long work on r                   if k + 1 < n { next = rsqrt(f(p[k + 1])) }
//   }                                  long work on r; r = next }
#include "transform/kernel/PipelineLoops.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/control/Loops.h"
#include "analysis/control/Slice.h"
#include "analysis/control/Uniformity.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Clone.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;

namespace {

/// With more slow functions than this, an iteration overlaps them with each other.
constexpr size_t kMostSlowResults = 2;
/// The longest chain of operations after a slow function must have this many, or the processor needs no help.
constexpr unsigned kShortestChain = 7;
constexpr size_t kLargestBody = 400;

bool isSlow(const Op& op) { return op.has(trait::Library) || op.is(Sqrt) || op.is(FDiv); }

class Pipeliner {
 public:
  Pipeliner(Op& loop, const analysis::PointsTo& pointsTo) : loop_(loop), body_(loop.region()), head_(body_) {
    std::vector<Op*> writes = collect(body_, &Op::stores);
    for (const Value* argument : body_.arguments())
      if (analysis::inductionOf(argument)) known_.insert(argument);
    for (Op* op : body_.ops()) {
      auto overlaps = [&](const Op* write) { return pointsTo.mayOverlap(*op, *write); };
      bool isRepeatable = op->isPure() || (op->is(Load) && std::ranges::none_of(writes, overlaps));
      if (!isRepeatable || !std::ranges::all_of(op->operands(), [&](const Value* v) { return isKnown(v); })) continue;
      known_.insert(op->result());
      if (isSlow(*op)) slow_.push_back(op->result());
    }
    for (const Value* result : slow_) head_.add(result);
    auto isInHead = [&](const Op* user) { return head_.contains(*user) && isSlow(*user); };
    std::erase_if(slow_, [&](const Value* result) { return std::ranges::all_of(result->users(), isInHead); });
  }

  bool pays() const {
    return !slow_.empty() && slow_.size() <= kMostSlowResults && isKnown(body_.yield().operand(0)) &&
           longestChain() >= kShortestChain;
  }

  void run() {
    Builder before(loop_), top = Builder::atStart(body_).at(loop_.location);
    Values initial = emitHead(before, loop_.operand(0), [](Carried counter) { return counter.initial(); });

    analysis::Slice control(body_);
    control.add(body_.yield().operand(0));
    for (size_t i = 0; i < loop_.numResults(); ++i)
      if (Carried counter{loop_, i}; head_.contains(counter.argument())) control.add(counter.next());
    Cloner early(loop_.function());
    for (const Op* op : control.ops()) early.clone(*op, top);
    Values next =
        emitHead(top, early[body_.yield().operand(0)], [&](Carried counter) { return early[counter.next()]; });

    for (size_t i = 0; i < slow_.size(); ++i) {
      Carried ahead = addCarried(loop_, initial[i]);
      ahead.setNext(next[i]);
      ahead.argument()->name = slow_[i]->name;
      slow_[i]->replaceUsesWith(ahead.argument());
    }
  }

 private:
  bool isKnown(const Value* value) const { return !body_.defines(value) || known_.contains(value); }

  unsigned longestChain() const {
    std::unordered_map<const Value*, unsigned> lengths;
    for (const Value* result : slow_) lengths[result] = 0;
    unsigned longest = 0;
    for (const Op* op : body_.ops()) {
      for (const Value* operand : op->isPure() ? op->operands() : Values{}) {
        if (!lengths.contains(operand)) continue;
        unsigned length = lengths.at(operand) + 1;
        lengths[op->result()] = std::max(lengths[op->result()], length);
        longest = std::max(longest, length);
      }
    }
    return longest;
  }

  /// The slow results of the iteration in which the counters have these values, if it `runs`.
  Values emitHead(const Builder& at, Value* runs, const std::function<Value*(Carried)>& valueOf) const {
    Op& guard = at.createIf(runs);
    Cloner copies(loop_.function());
    for (size_t i = 0; i < loop_.numResults(); ++i) copies.map(body_.argument(i), valueOf({loop_, i}));
    for (const Op* op : head_.ops()) copies.clone(*op, Builder::atEnd(guard.region(0)));
    for (Value* result : slow_) addIfResult(guard, copies[result], loop_.function().undefined(result->type()));
    return guard.results();
  }

  Op& loop_;
  const Region& body_;
  /// The values that follow from the counters, and from memory that the loop does not write.
  std::unordered_set<const Value*> known_;
  Values slow_;  ///< The results of slow functions among them, but for those that only feed others.
  analysis::Slice head_;
};

/// An assertion may be all that keeps a later load in its array.
bool isCandidate(const Op& op) {
  if (!op.is(Loop) || (deepTraits(op) & (trait::Orders | trait::Convergent))) return false;
  std::vector<Op*> ops = op.region().ops();
  return ops.size() <= kLargestBody && std::ranges::any_of(ops, [](const Op* inner) { return isSlow(*inner); }) &&
         collect(op.region(), Loop).empty() && collect(op.region(), Fail).empty();
}

}  // namespace

void pipelineLoops(Function& kernel) {
  std::vector<Op*> loops = collect(kernel.body(), isCandidate);
  if (loops.empty()) return;
  analysis::PointsTo pointsTo(kernel);
  analysis::Uniformity uniformity(kernel, analysis::Uniformity::Group::InStep);
  for (Op* loop : loops)
    if (Pipeliner pipeliner(*loop, pointsTo); uniformity.hasUniformCondition(*loop) && pipeliner.pays())
      pipeliner.run();
}

}  // namespace unweave::transform
