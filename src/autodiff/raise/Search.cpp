// Goes back through a trace, and marks the nodes whose derivatives are needed. A value need be a sum only in the
// threads that are marked, which may be just lane 0. Where it is one, the marks jump to its leaves, and all between
// stays unmarked. The last value and the earliest leaves are tried first, so a sum over a block is not taken for two
// over warps.
//
// The pass starts again if it marks something that leads to a later node: the next value of a loop, or all that a blind
// load may read. It also does if a section's inside is needed after all, as raising it would then only add work.
#include "autodiff/raise/Search.h"

#include <algorithm>
#include <ranges>

#include "autodiff/raise/Matcher.h"

namespace unweave::autodiff::raising {

using namespace ir;

namespace {

constexpr unsigned kMostPasses = 12;

class Search {
 public:
  Search(const Trace& trace, const SearchContext& context, const Matcher& matcher, bool takesCompound)
      : trace_(trace),
        context_(context),
        matcher_(matcher),
        takesCompound_(takesCompound),
        escapes_(trace.escapes),
        escapingArrays_(trace.escapingArrays.begin(), trace.escapingArrays.end()) {}

  std::optional<Plan> run() {
    for (unsigned pass = 0; pass < kMostPasses; ++pass) {
      mark();
      if (followBack() || banUseless()) continue;
      Plan plan;
      for (const auto& [id, match] : raised_ | std::views::reverse) plan.sections.push_back(match->section);
      for (const Instance& instance : trace_.instances)
        if (isStore(instance) && isAnyNeeded(instance)) plan.activeStores.insert(instance.op);
      return plan;
    }
    return std::nullopt;
  }

  bool hasMetCompound = false;

 private:
  static bool isStore(const Instance& instance) { return instance.op && instance.op->is(Opcode::Store); }

  bool isAnyNeeded(const Instance& instance) const {
    auto nodes = std::views::iota(instance.begin, instance.end);
    return std::ranges::any_of(nodes, [&](NodeId node) { return isNeeded_[node] && !isConstant(node); });
  }
  bool isConstant(NodeId node) const { return trace_.nodes[node].kind == Node::Constant; }

  void need(NodeId node) {
    if (node != kNone) isNeeded_[node] = true;
  }

  void mark() {
    isNeeded_.assign(trace_.nodes.size(), false);
    raised_.clear();
    for (NodeId node : escapes_) need(node);
    for (InstanceId id = trace_.instances.size(); id-- > 0;) {
      const Instance& instance = trace_.instances[id];
      bool escapes = isStore(instance) && std::ranges::any_of(instance.arrays, [&](const Value* array) {
                       return escapingArrays_.contains(array);
                     });
      if (const Match* match = matchOf(id)) {
        raised_[id] = match;
        for (NodeId node : match->needs) need(node);
        continue;
      }
      for (NodeId node = instance.end; node-- > instance.begin && instance.type != Type::Bool;) {
        if (escapes) need(node);
        if (!isNeeded_[node]) continue;
        for (NodeId operand : trace_.nodes[node].operands) need(operand);
      }
    }
  }

  const Match* matchOf(InstanceId id) {
    const Instance& instance = trace_.instances[id];
    const Value* value = instance.leaf.value;
    if (!instance.isMixed || instance.isRepeated || !value || !isFloat(instance.type) || banned_.contains(id) ||
        !context_.activity.isActive(value))
      return nullptr;
    Threads asked;
    for (unsigned thread = 0; thread < instance.nodes.size(); ++thread)
      asked[thread] = instance.nodes[thread] != kNone && isNeeded_[instance.nodes[thread]];
    if (asked.none()) return nullptr;
    const Matches& matches = matcher_(id, asked);
    hasMetCompound |= matches.any && matches.any->section.isCompound();
    const std::optional<Match>& match = takesCompound_ ? matches.any : matches.simple;
    return match ? &*match : nullptr;
  }

  /// Returns whether that needs anything new.
  bool followBack() {
    size_t known = escapes_.size() + escapingArrays_.size();
    for (auto [carried, next] : trace_.backEdges)
      if (next != kNone && isNeeded_[carried] && !isNeeded_[next]) escapes_.push_back(next);
    for (NodeId node = 0; node < trace_.nodes.size(); ++node) {
      if (!isNeeded_[node] || trace_.nodes[node].kind != Node::Blind) continue;
      escapingArrays_.insert(trace_.instanceOf(node).arrays.begin(), trace_.instanceOf(node).arrays.end());
    }
    return escapes_.size() + escapingArrays_.size() != known;
  }

  bool banUseless() {
    auto isSwept = [&](NodeId node) {
      const Instance& instance = trace_.instanceOf(node);
      const Value* value = isStore(instance) ? instance.op->operand(1) : instance.leaf.value;
      return isNeeded_[node] && !raised_.contains(trace_.nodes[node].instance) && value &&
             context_.activity.isActive(value);
    };
    size_t known = banned_.size();
    for (const auto& [id, match] : raised_)
      if (!(context_.isProvisional && match->section.isExtremum()) && std::ranges::any_of(match->interior, isSwept))
        banned_.insert(id);
    return banned_.size() != known;
  }

  const Trace& trace_;
  const SearchContext& context_;
  const Matcher& matcher_;
  bool takesCompound_;
  std::vector<NodeId> escapes_;
  std::set<const Value*> escapingArrays_;
  std::set<InstanceId> banned_;
  std::vector<bool> isNeeded_;  ///< By node.
  std::map<InstanceId, const Match*> raised_;
};

}  // namespace

std::optional<Plan> findSections(const Trace& trace, const SearchContext& context) {
  Matcher matcher = matcherFor(trace, context);
  Search simple(trace, context, matcher, false);
  std::optional<Plan> plan = simple.run();
  if (!plan || plan->activeStores.empty() || !simple.hasMetCompound) return plan;
  std::optional<Plan> other = Search(trace, context, matcher, true).run();
  return other && other->activeStores.size() < plan->activeStores.size() ? other : plan;
}

}  // namespace unweave::autodiff::raising
