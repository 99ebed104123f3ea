// What a cooperative section computes, and how that is found.
#pragma once

#include "analysis/control/Groups.h"
#include "autodiff/raise/Cone.h"

namespace unweave::autodiff::raising {

using analysis::Grouping;

/// The members of its group whose values a thread gets.
enum class Range : uint8_t { Own, All, UpTo, Before, From, After };

struct Section {
  enum Kind : uint8_t {
    Sum,      ///< Of all the leaves, each with a range of its own.
    Product,  ///< Of one leaf.
    Affine,   ///< The leaves are a and b, and the result is h. The range All gives that of the last thread.
    Minimum,
    Maximum,
    Broadcast,  ///< Of the leaf of the thread at `holder`.
    Mean,       ///< Welford's. The leaves are the count and the mean.
    Spread      ///< Welford's sum of squared deviations. A third leaf is the threads' own, if they have any.
  };

  /// Whether it might as well be several simpler sections with some arithmetic after them.
  bool isCompound() const { return kind == Sum && leaves.size() > 1; }
  bool isExtremum() const { return kind == Minimum || kind == Maximum; }
  bool operator==(const Section&) const = default;

  Kind kind;
  Grouping grouping;
  std::vector<Leaf> leaves;
  std::vector<Range> ranges = {Range::All};
  unsigned holder = 0;
  std::optional<analysis::TieRule> ties;  ///< Nothing if the source shares them in some other way.
  bool compares = false;                  ///< The extremum is written with comparisons, which a NaN can mislead.

  ir::Value* result = nullptr;
  ir::Op* position = nullptr;        ///< Whole groups reach it. It is or holds the result's operation.
  std::optional<unsigned> onlyUser;  ///< The place of the one thread in each group that needs a derivative.
  bool isSameInGroup = false;
};

/// Asks what a cone computes, in the threads that it has results for.
struct Question {
  const Trace& trace;
  const Cone& cone;
  const std::vector<Grouping>& groupings;  ///< Those that an operation could have there, smallest first.

  /// Whether `holds` is true of the members of each group that has a result.
  template <class Predicate>
  bool inEachGroup(Grouping grouping, const Predicate& holds) const {
    for (unsigned run = 0; run + grouping.span() <= trace.threads; run += grouping.span()) {
      for (unsigned first = run; first < run + grouping.step; ++first) {
        std::vector<unsigned> members;
        bool isAsked = false;
        for (unsigned place = 0; place < grouping.size; ++place)
          isAsked |= cone.results[members.emplace_back(first + place * grouping.step)] != kNone;
        if (isAsked && !holds(members)) return false;
      }
    }
    return true;
  }
};

/// A sum, a product or a composition of affine maps.
std::optional<Section> matchAlgebra(const Question& question);
/// `store` is the instance that the cone starts from.
std::optional<Section> matchBroadcast(const Question& question, const Instance& store);
/// `counts` may serve as that, and need not be leaves of the cone if they are constants.
std::optional<Section> matchWelford(const Question& question, const std::vector<InstanceId>& counts);
/// The rule that is `preferred` is tried first.
std::optional<Section> matchExtremum(const Question& question, const std::optional<analysis::TieRule>& preferred);

}  // namespace unweave::autodiff::raising
