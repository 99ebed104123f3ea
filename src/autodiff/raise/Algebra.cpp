// Gives the leaves random values, and compares each thread's result with what each operation would give.
#include <algorithm>

#include <utility>
#include "autodiff/raise/Field.h"
#include "autodiff/raise/Section.h"

namespace unweave::autodiff::raising {

using namespace ir;

namespace {

using Residues = std::vector<Residue>;

constexpr Range kRanges[] = {Range::All, Range::UpTo, Range::Before, Range::From, Range::After};

/// A thread that does not compute a leaf will be given 0 for it.
Residues valuesOf(const Trace& trace, InstanceId leaf) {
  Residues values(trace.threads);
  for (unsigned thread = 0; thread < trace.threads; ++thread)
    if (trace.instances[leaf].nodes[thread] != kNone) values[thread] = randomFor(trace, leaf, thread);
  return values;
}

/// With all leaves, or with zeros for all but one.
std::optional<Residues> resultsOf(const Question& question, InstanceId only = kNone) {
  return evaluateCone(question.trace, question.cone, [&](InstanceId leaf, unsigned thread) {
    return Number{only == kNone || leaf == only ? randomFor(question.trace, leaf, thread) : 0};
  });
}

/// h = next(h, thread), from thread to thread.
struct Recurrence {
  Residue initial;
  std::function<Residue(Residue, unsigned)> next;
};

bool follows(const Question& question, const Residues& results, Grouping grouping, Range range,
             const Recurrence& recurrence) {
  auto has = [&](unsigned thread, Residue h) { return question.cone.results[thread] == kNone || results[thread] == h; };
  return question.inEachGroup(grouping, [&](std::vector<unsigned>& members) {
    if (range == Range::From || range == Range::After) std::ranges::reverse(members);
    bool isExclusive = range == Range::Before || range == Range::After;
    Residue h = recurrence.initial;
    for (unsigned thread : members) {
      Residue before = std::exchange(h, recurrence.next(range == Range::Own ? recurrence.initial : h, thread));
      if (range != Range::All && !has(thread, isExclusive ? before : h)) return false;
    }
    return range != Range::All || std::ranges::all_of(members, [&](unsigned thread) { return has(thread, h); });
  });
}

std::optional<Section> matchRecurrence(const Question& question, const Residues& results, Section::Kind kind,
                                       const std::vector<InstanceId>& leaves, const Recurrence& recurrence) {
  for (Range range : kRanges) {
    for (Grouping grouping : question.groupings) {
      if (!follows(question, results, grouping, range, recurrence)) continue;
      Section section{.kind = kind, .grouping = grouping, .ranges = {range}};
      for (InstanceId leaf : leaves) section.leaves.push_back(question.trace.instances[leaf].leaf);
      return section;
    }
  }
  return std::nullopt;
}

Recurrence sumOf(Residues terms) {
  return {0, [terms = std::move(terms)](Residue h, unsigned thread) { return h + terms[thread]; }};
}

/// Such as a scan of two items in each thread, or one that starts from a carry.
std::optional<Section> matchCompoundSum(const Question& question, const Residues& results) {
  std::vector<std::pair<Residues, Recurrence>> parts;
  Residues total(results.size());
  for (InstanceId leaf : question.cone.leaves) {
    std::optional<Residues> part = resultsOf(question, leaf);
    if (!part) return std::nullopt;
    std::ranges::transform(total, *part, total.begin(), std::plus());
    parts.emplace_back(std::move(*part), sumOf(valuesOf(question.trace, leaf)));
  }
  if (total != results) return std::nullopt;
  for (Grouping grouping : question.groupings) {
    Section section{.kind = Section::Sum, .grouping = grouping, .ranges = {}};
    for (const auto& part : parts) {
      auto fits = [&](Range range) { return follows(question, part.first, grouping, range, part.second); };
      const Range* range = std::ranges::find_if(kRanges, fits);
      if (range == std::end(kRanges) && !fits(Range::Own)) break;
      section.ranges.push_back(fits(Range::Own) ? Range::Own : *range);
    }
    if (section.ranges.size() != parts.size() || std::ranges::max(section.ranges) == Range::Own) continue;
    for (InstanceId leaf : question.cone.leaves) section.leaves.push_back(question.trace.instances[leaf].leaf);
    return section;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Section> matchAlgebra(const Question& question) {
  const Trace& trace = question.trace;
  std::vector<InstanceId> leaves = question.cone.leaves;
  auto isFloatLeaf = [&](InstanceId leaf) { return isFloat(trace.instances[leaf].type); };
  std::optional<Residues> results = std::ranges::all_of(leaves, isFloatLeaf) ? resultsOf(question) : std::nullopt;
  if (!results) return std::nullopt;
  if (leaves.size() == 1) {
    Residues x = valuesOf(trace, leaves[0]);
    if (follows(question, *results, {}, Range::Own, sumOf(x))) return std::nullopt;
    if (auto sum = matchRecurrence(question, *results, Section::Sum, leaves, sumOf(x))) return sum;
    return matchRecurrence(question, *results, Section::Product, leaves,
                           {1, [&](Residue h, unsigned thread) { return h * x[thread]; }});
  }
  for (int order = 0; order < 2 && leaves.size() == 2; ++order, std::ranges::reverse(leaves)) {
    Residues a = valuesOf(trace, leaves[0]), b = valuesOf(trace, leaves[1]);
    Recurrence affine = {0, [&](Residue h, unsigned thread) { return a[thread] * h + b[thread]; }};
    if (auto section = matchRecurrence(question, *results, Section::Affine, leaves, affine)) return section;
  }
  return matchCompoundSum(question, *results);
}

// Where every thread stores, the array is a tile, and no load of it is a section.
std::optional<Section> matchBroadcast(const Question& question, const Instance& store) {
  const Trace& trace = question.trace;
  const Cone& cone = question.cone;
  if (cone.leaves.size() != 1 || !std::ranges::all_of(cone.steps, &Cone::Step::isLeaf)) return std::nullopt;
  const Threads& writers = trace.scopes[store.scope].threads;
  for (Grouping grouping : question.groupings) {
    unsigned holder = grouping.placeOf(trace.nodes[cone.steps[0].node].thread);
    bool isPassedOn = false;
    bool fits = question.inEachGroup(grouping, [&](const std::vector<unsigned>& members) {
      return std::ranges::all_of(members, [&](unsigned thread) {
        uint32_t step = cone.results[thread];
        isPassedOn |= step != kNone && thread != members[holder];
        return writers[thread] == (thread == members[holder]) &&
               (step == kNone || trace.nodes[cone.steps[step].node].thread == members[holder]);
      });
    });
    if (fits && isPassedOn) {
      return Section{.kind = Section::Broadcast,
                     .grouping = grouping,
                     .leaves = {trace.instances[cone.leaves[0]].leaf},
                     .holder = holder};
    }
  }
  return std::nullopt;
}

}  // namespace unweave::autodiff::raising
