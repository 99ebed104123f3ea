// Tries each place at which a section may start, and each region in which its operation could stand.
#include "autodiff/raise/Matcher.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace unweave::autodiff::raising {

using namespace ir;

namespace {

constexpr size_t kMostVisits = 4'000'000;

std::vector<Grouping> groupingsOf(unsigned threads) {
  std::vector<Grouping> groupings;
  for (unsigned span = 2; span <= threads; ++span)
    for (unsigned step = 1; step < span && (threads % span == 0 || kWarpSize % span == 0); ++step)
      if (span % step == 0) groupings.push_back({span / step, step});
  return groupings;
}

/// The operation of a region that is or holds another, or null.
Op* ancestorIn(const Region& region, Op* op) {
  while (op && &op->parent() != &region) op = op->parentOp();
  return op;
}

class SectionFinder {
 public:
  SectionFinder(const Trace& trace, const SearchContext& context)
      : trace_(trace), context_(context), cones_(trace), groupings_(groupingsOf(trace.threads)) {}

  const Matches& match(InstanceId result, const Threads& asked) {
    Matches& matches = known_[result];
    if (matches.asked == asked) return matches;
    matches = {asked};
    std::vector<const Cut*> cuts = cutsBefore(result, asked);
    for (const Cut* cut : std::views::reverse(cuts)) {
      std::optional<Match> found = matchFrom(*cut, result, asked);
      if (!found) continue;
      if (!matches.any) matches.any = found;
      if (found->section.isCompound()) continue;
      matches.simple = std::move(found);
      break;
    }
    return matches;
  }

 private:
  /// Those that give two of the threads different leaves, and few enough. The latest comes first.
  std::vector<const Cut*> cutsBefore(InstanceId result, const Threads& asked) {
    auto threads = std::views::iota(0U, trace_.threads) | std::views::filter([&](unsigned t) { return asked[t]; });
    Threads some = Threads().set(threads.front()).set(threads.back());
    std::vector<const Cut*> cuts;
    InstanceId latest = result;
    for (const Cut& cut : std::views::reverse(trace_.cuts)) {
      if (cut.start > latest || cones_.work() > kMostVisits) continue;
      std::optional<Cone> cone = cones_.find(result, some, cut.start);
      if (!cone || cone->leaves.empty()) break;
      if (cone->leaves.size() > ConeFinder::kMostLeaves) continue;
      cuts.push_back(&cut);
      latest = cone->leaves.back();
    }
    return cuts;
  }

  std::optional<Match> matchFrom(const Cut& cut, InstanceId result, const Threads& asked) {
    std::optional<Cone> cone = cones_.find(result, asked, cut.start);
    if (!cone || cone->leaves.size() > ConeFinder::kMostLeaves) return std::nullopt;
    const Instance& instance = trace_.instances[result];
    // A group may be larger than the branch that uses its result.
    for (ScopeId id = instance.scope; id != kNone; id = trace_.scopes[id].parent) {
      const Scope& scope = trace_.scopes[id];
      Op* position = ancestorIn(*scope.region, instance.op);
      auto isAtHand = [&](InstanceId leaf) { return isBefore(leaf, *position); };
      if (!position || !std::ranges::all_of(cone->leaves, isAtHand)) continue;
      std::vector<Grouping> groupings = groupings_;
      std::erase_if(groupings, [&](Grouping grouping) { return !isReachedWhole(scope, *position, grouping); });
      std::optional<Section> section =
          groupings.empty() ? std::nullopt : ask({trace_, *cone, groupings}, result, *position);
      if (!section) continue;
      section->result = instance.leaf.value;
      section->position = position;
      describeUse(*section, result, asked, *cone, cut);
      if (section->isExtremum() && !context_.isProvisional && !isExact(*section, scope, asked)) return std::nullopt;
      return Match{*section, needsOf(*section, *cone), std::move(cone->interior)};
    }
    return std::nullopt;
  }

  bool isBefore(InstanceId leaf, const Op& position) const {
    const Instance& instance = trace_.instances[leaf];
    const Region& region = instance.leaf.value ? *instance.leaf.value->region() : instance.op->parent();
    const Op* ancestor = ancestorIn(position.parent(), instance.op);
    return region.encloses(&position.parent()) ? ancestor != &position : ancestor && ancestor != &position;
  }

  bool isReachedWhole(const Scope& scope, const Op& position, Grouping grouping) const {
    if (grouping.needsBarriers())
      return scope.threads.count() == trace_.threads && scope.varies == 0 &&
             context_.uniformity.isReachedUniformly(position);
    for (unsigned thread = 0; thread < trace_.threads; ++thread) {
      unsigned neighbour = grouping.member(thread, (grouping.placeOf(thread) + 1) % grouping.size);
      if (scope.threads[thread] != scope.threads[neighbour]) return false;
    }
    return (scope.varies & (grouping.span() - grouping.step)) == 0;
  }

  std::optional<Section> ask(const Question& question, InstanceId result, const Op& position) const {
    const Cone& cone = question.cone;
    if (std::ranges::all_of(cone.steps, &Cone::Step::isLeaf)) {
      // As a sum over the group, it would hide that the value comes with the maximum of the same thread.
      if (context_.isProvisional) return std::nullopt;
      auto isStore = [&](NodeId node) { return trace_.instanceOf(node).op->is(Opcode::Store); };
      auto store = std::ranges::find_if(cone.interior, isStore);
      return store == cone.interior.end() ? std::nullopt : matchBroadcast(question, trace_.instanceOf(*store));
    }
    if (auto section = matchExtremum(question, preferredTies(result))) return section;
    if (auto section = matchAlgebra(question)) return section;
    return matchWelford(question, countsFor(cone, result, position));
  }

  std::optional<analysis::TieRule> preferredTies(InstanceId result) const {
    if (!context_.similar) return std::nullopt;
    auto found = std::ranges::find(context_.similar->sections, trace_.instances[result].leaf.value, &Section::result);
    return found == context_.similar->sections.end() ? std::nullopt : found->ties;
  }

  /// The leaves that have no derivative, and the constants that threads send.
  std::vector<InstanceId> countsFor(const Cone& cone, InstanceId result, const Op& position) const {
    std::vector<InstanceId> counts = cone.leaves;
    std::erase_if(counts, [&](InstanceId leaf) {
      const Value* value = trace_.instances[leaf].leaf.value;
      return !value || context_.activity.isActive(value);
    });
    for (const Cut& cut : trace_.cuts) {
      for (InstanceId sent : cut.sent) {
        if (sent == kNone || cut.start > result || std::ranges::count(counts, sent) != 0) continue;
        const Instance& instance = trace_.instances[sent];
        const Value* value = instance.leaf.value;
        bool isKnownHere = instance.values.isKnown() && !instance.isRepeated && isBefore(sent, position);
        if (value->type() != Type::Bool && (value->isConstant() || isKnownHere)) counts.push_back(sent);
      }
    }
    return counts;
  }

  void describeUse(Section& section, InstanceId result, const Threads& asked, const Cone& cone, const Cut& cut) {
    std::set<unsigned> places;
    for (unsigned thread = 0; thread < trace_.threads; ++thread)
      if (asked[thread]) places.insert(section.grouping.placeOf(thread));
    if (places.size() == 1) section.onlyUser = *places.begin();
    if (std::ranges::count(section.ranges, Range::All) != std::ssize(section.ranges)) return;
    const Threads& computing = trace_.scopes[trace_.instances[result].scope].threads;
    std::optional<Cone> wider = computing == asked ? std::nullopt : cones_.find(result, computing, cut.start);
    if (computing != asked && (!wider || wider->results.empty())) return;
    auto groupOf = [&](unsigned thread) { return section.grouping.member(thread, 0); };
    section.isSameInGroup = hasSameBits(trace_, wider ? *wider : cone, groupOf, context_.isProvisional);
  }

  /// A comparison with a NaN may drop the largest number. The source's own result shows that, so it must be at hand.
  bool isExact(const Section& section, const Scope& scope, const Threads& asked) const {
    if (!section.ties || !section.compares) return section.ties.has_value();
    return section.position == section.result->op() &&
           (section.onlyUser || (section.isSameInGroup && asked == scope.threads));
  }

  std::vector<NodeId> needsOf(const Section& section, const Cone& cone) const {
    std::vector<NodeId> needs;
    for (const Cone::Step& step : cone.steps)
      if (step.isLeaf) needs.push_back(step.node);
    // Where threads have the same value, the operation may take it from another than the source does.
    for (InstanceId leaf : cone.leaves) {
      const Instance& instance = trace_.instances[leaf];
      if (section.kind != Section::Broadcast && (~instance.values.varies & (std::bit_ceil(trace_.threads) - 1)) != 0)
        std::ranges::copy(instance.nodes, std::back_inserter(needs));
    }
    return needs;
  }

  const Trace& trace_;
  const SearchContext& context_;
  ConeFinder cones_;
  std::vector<Grouping> groupings_;
  std::unordered_map<InstanceId, Matches> known_;
};

}  // namespace

Matcher matcherFor(const Trace& trace, const SearchContext& context) {
  return std::bind_front(&SectionFinder::match, std::make_shared<SectionFinder>(trace, context));
}

}  // namespace unweave::autodiff::raising
