// Welford's merge of (count, mean, spread) from thread to thread is a rational function, and equals
//
//   N = sum of n        M = (sum of n m) / N        S = sum of s + n (m - M)^2
//
// Sources guard their divisions against empty sets. Whole counts may therefore be compared with a small constant, and
// the identity is tested with many or all of them at zero too. An empty set has any mean and spread there, unless the
// source shows that they are zero. M is 0 for a group that is all empty.
#include <algorithm>
#include <cmath>
#include <set>

#include "analysis/control/Moves.h"
#include "analysis/control/Slice.h"
#include "autodiff/raise/Field.h"
#include "autodiff/raise/Section.h"

namespace unweave::autodiff::raising {

using namespace ir;
using enum Opcode;

namespace {

/// Of the threads, in the trials after the first: one in so many is not empty, or those up to such a share of a group.
/// In the last trial all are empty.
constexpr unsigned kSparse[] = {1, 2, 2, 4, 16, 64};
constexpr unsigned kTrials = 2 * std::size(kSparse) + 1;

/// What a count is the sum of, or a cast of.
Values termsOf(const Value* count) {
  const Op* op = count->op();
  bool adds = op && (op->is(FAdd) || (op->is(Add) && bitWidth(count->type()) >= bitWidth(Type::I32)));
  bool casts = op && (op->is(FloatCast) || op->is(UToF) || op->is(ZExt) ||
                      ((op->is(SToF) || op->is(SExt)) && op->operand(0)->type() != Type::Bool));
  return adds || casts ? op->operands() : Values{};
}

/// Whether it only counts, and so is whole and not negative.
bool isWhole(Value* count) {
  auto isUnsigned = [](const Value* value) { return value->definedBy(UToF) || value->definedBy(ZExt); };
  auto parts = [&](const Value* value) {
    Values terms = termsOf(value);
    return isUnsigned(value) ? Values{} : terms.empty() ? analysis::choicesOf(value) : terms;
  };
  return std::ranges::all_of(analysis::closureOf({count}, parts), [&](const Value* value) {
    if (!value->isConstant()) return isUnsigned(value) || !parts(value).empty();
    if (!isFloat(value->type())) return value->asInteger() >= 0;
    return value->asFloat() >= 0 && std::floor(value->asFloat()) == value->asFloat();
  });
}

/// Proves that a value is the literal 0 for as long as a whole count is, by induction over the loops that carry both.
class Emptiness {
 public:
  bool clears(Value* count, const Value* value) {
    if (value->is(0) || (count->isConstant() && !count->is(0))) return true;
    if (++steps_ > kMostSteps) return false;
    const Op *counter = count->definer(), *maker = value->definer();
    Values counts = analysis::choicesOf(count), values = analysis::choicesOf(value);
    auto clearsBoth = [&] { return clears(counts[0], values[0]) && clears(counts[1], values[1]); };
    if (counter && counter == maker && counter->is(Loop)) {
      std::tuple claim(counter, count->index(), value->index());
      if (!assumed_.insert(claim).second) return true;
      bool holds = clearsBoth();
      assumed_.erase(claim);
      return holds;
    }
    bool choosesCount = !counts.empty() && !counter->is(Loop), choosesValue = !values.empty() && !maker->is(Loop);
    if (choosesCount && choosesValue && counter->operand(0) == maker->operand(0)) return clearsBoth();
    if (choosesValue && maker->operand(0) == count) return clears(count, values[1]);
    auto clearsAlone = [&](Value* term) {
      return (term->type() == Type::Bool || isWhole(term)) && clears(term, value);
    };
    return std::ranges::any_of(termsOf(count), clearsAlone) ||
           (choosesValue && clears(count, values[0]) && clears(count, values[1])) ||
           (choosesCount && clears(counts[0], value) && clears(counts[1], value));
  }

 private:
  static constexpr unsigned kMostSteps = 1000;

  std::set<std::tuple<const Op*, unsigned, unsigned>> assumed_;
  unsigned steps_ = 0;
};

/// Otherwise it is at most a sum with a division after it.
bool dividesOnTheWay(const Question& question) {
  std::set<InstanceId> divisions;
  for (const Cone::Step& step : question.cone.steps) {
    const Node& node = question.trace.nodes[step.node];
    if (!step.isLeaf && node.kind == Node::Compute && question.trace.instances[node.instance].op->is(FDiv))
      divisions.insert(node.instance);
  }
  return divisions.size() > 1;
}

class Merge {
 public:
  /// Without a spread, the threads have none.
  Merge(const Question& question, InstanceId count, InstanceId mean, InstanceId spread)
      : question_(question), trace_(question.trace), count_(count), mean_(mean), spread_(spread) {
    const Instance& counts = trace_.instances[count];
    isConstant_ = counts.values.isKnown() || counts.leaf.value->isConstant();
    isWhole_ = !isConstant_ && isWhole(counts.leaf.value);
    for (InstanceId leaf : {mean, spread}) {
      const Value* value = isWhole_ && leaf != kNone ? trace_.instances[leaf].leaf.value : nullptr;
      if (value && Emptiness().clears(counts.leaf.value, value)) cleared_.insert(leaf);
    }
  }

  std::optional<Section> match() {
    if (!evaluate()) return std::nullopt;
    for (Section::Kind kind : {Section::Mean, Section::Spread}) {
      auto grouping = std::ranges::find_if(question_.groupings, [&](Grouping tried) { return gives(kind, tried); });
      if (grouping == question_.groupings.end()) continue;
      for (size_ = grouping->span(); isWhole_ && ++trial_ <= kTrials;)
        if (!evaluate() || !gives(kind, *grouping)) return std::nullopt;
      Section section{.kind = kind, .grouping = *grouping};
      for (InstanceId leaf : {count_, mean_, spread_})
        if (leaf != kNone) section.leaves.push_back(trace_.instances[leaf].leaf);
      return section;
    }
    return std::nullopt;
  }

 private:
  Number countIn(unsigned thread) const {
    const Instance& counts = trace_.instances[count_];
    if (isConstant_) return trace_.scopes[counts.scope].threads[thread] ? constantOf(counts, thread) : Number{0, 0};
    if (counts.nodes[thread] == kNone) return {0, 0};
    uint64_t random = scrambled(randomFor(trace_, count_, thread) + trial_);
    if (!isWhole_) return {random};
    uint64_t whole = 2 + random % INT32_MAX;
    if (trial_ != 0) {
      unsigned sparse = kSparse[trial_ % std::size(kSparse)];
      bool isFilled = trial_ <= std::size(kSparse) ? (random >> 32) % sparse == 0
                                                   : (thread & counts.values.varies) % size_ <= size_ / sparse / 2;
      whole = isFilled && trial_ != kTrials ? 1 + random % 3 : 0;
    }
    return {whole, static_cast<double>(whole)};
  }

  Number leafAt(InstanceId leaf, unsigned thread) const {
    if (leaf == count_) return countIn(thread);
    bool isZero =
        leaf == kNone || trace_.instances[leaf].nodes[thread] == kNone ||
        (cleared_.contains(leaf) && trace_.instances[count_].nodes[thread] != kNone && countIn(thread).residue == 0);
    return {isZero ? 0 : randomFor(trace_, leaf, thread)};
  }

  bool evaluate() {
    results_ = evaluateCone(trace_, question_.cone, [&](InstanceId leaf, unsigned t) { return leafAt(leaf, t); });
    return results_.has_value();
  }

  bool gives(Section::Kind kind, Grouping grouping) const {
    return question_.inEachGroup(grouping, [&](const std::vector<unsigned>& members) {
      Residue count, sum, squares;
      for (unsigned thread : members) {
        Residue n = countIn(thread).residue, m = leafAt(mean_, thread).residue;
        count = count + n;
        sum = sum + n * m;
        squares = squares + leafAt(spread_, thread).residue + n * m * m;
      }
      Residue mean = trial_ != 0 && count == 0 ? 0 : sum / count;
      Residue expected = kind == Section::Mean ? mean : squares - sum * mean;
      // Where the source divides by zero its result is a NaN, and any derivative will do.
      return std::ranges::all_of(members, [&](unsigned thread) {
        Residue result = (*results_)[thread];
        bool isVoid = trial_ != 0 && !result.isDefined();
        return question_.cone.results[thread] == kNone || isVoid || result == expected;
      });
    });
  }

  const Question& question_;
  const Trace& trace_;
  InstanceId count_, mean_, spread_;
  bool isConstant_, isWhole_;
  std::set<InstanceId> cleared_;  ///< The leaves that are zero in an empty set.
  unsigned trial_ = 0, size_ = 1;
  std::optional<std::vector<Residue>> results_;
};

}  // namespace

std::optional<Section> matchWelford(const Question& question, const std::vector<InstanceId>& counts) {
  if (!dividesOnTheWay(question)) return std::nullopt;
  for (InstanceId count : counts) {
    std::vector<InstanceId> floats = question.cone.leaves;
    std::erase(floats, count);
    auto isFloatLeaf = [&](InstanceId leaf) { return isFloat(question.trace.instances[leaf].type); };
    if (floats.empty() || floats.size() > 2 || !std::ranges::all_of(floats, isFloatLeaf)) continue;
    for (size_t mean = 0; mean < floats.size(); ++mean)
      if (auto section = Merge(question, count, floats[mean], floats.size() == 2 ? floats[1 - mean] : kNone).match())
        return section;
  }
  return std::nullopt;
}

}  // namespace unweave::autodiff::raising
