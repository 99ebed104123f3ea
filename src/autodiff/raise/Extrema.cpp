// A maximum is right if it takes each member of a group once. Its slopes at a tie depend on more: on the tree in which
// the members meet. So each thread's tree is hashed, with no regard to left and right, and compared with the trees that
// a TieRule can describe.
#include <algorithm>
#include <bit>

#include "autodiff/Rules.h"
#include "autodiff/raise/Section.h"

namespace unweave::autodiff::raising {

using namespace ir;
using analysis::TieRule;

namespace {

struct Tree {
  uint64_t shape = 0;    ///< 0 for no tree at all.
  uint64_t members = 0;  ///< The sum of a random number for each leaf.
};

constexpr Tree kPad = {1, 0};

Tree leafTree(NodeId node) { return {scrambled(node), scrambled(node)}; }

/// The maximum of a value and itself has the slope 1, and so is that value.
Tree joined(Tree a, Tree b, bool hasLiteral = false) {
  if (a.shape == 0 || b.shape == 0 || a.shape == b.shape) return a.shape == 0 ? b : a;
  return {scrambled(scrambled(a.shape) + scrambled(b.shape) + hasLiteral), a.members + b.members};
}

Tree folded(std::vector<Tree> trees, TieRule::Order order) {
  trees.resize(std::bit_ceil(trees.size()));
  for (size_t half = trees.size() / 2; half != 0 && order != TieRule::Serial; half /= 2) {
    for (size_t i = 0; i < half; ++i)
      trees[i] = order == TieRule::Halving ? joined(trees[i], trees[i + half]) : joined(trees[2 * i], trees[2 * i + 1]);
  }
  for (size_t i = 1; i < trees.size() && order == TieRule::Serial; ++i) trees[0] = joined(trees[0], trees[i]);
  return trees[0];
}

Tree treeOf(const TieRule& rule, const std::vector<Tree>& members, unsigned step) {
  size_t width = TieRule::placesInWarp(step);
  std::vector<std::vector<Tree>> firsts(rule.startsAcrossWarps ? width : (members.size() + width - 1) / width);
  for (size_t place = 0; place < members.size(); ++place)
    firsts[rule.startsAcrossWarps ? place % width : place / width].push_back(members[place]);
  std::vector<Tree> seconds;
  seconds.reserve(firsts.size());
  for (std::vector<Tree>& first : firsts)
    seconds.push_back(folded(std::move(first), rule.startsAcrossWarps ? rule.acrossWarps : rule.inWarp));
  if (rule.paddedTo != 0 && rule.acrossWarps == TieRule::Serial) {
    seconds[0] = joined(kPad, seconds[0], rule.isPadLiteral);
  } else if (seconds.size() < rule.paddedTo) {
    seconds.resize(rule.paddedTo, kPad);
  }
  return folded(std::move(seconds), rule.startsAcrossWarps ? rule.inWarp : rule.acrossWarps);
}

std::vector<TieRule> rulesWith(std::optional<Bits> pad) {
  constexpr TieRule::Order kOrders[] = {TieRule::Halving, TieRule::Doubling, TieRule::Serial};
  std::vector<TieRule> rules;
  for (TieRule::Order inWarp : kOrders) {
    for (TieRule::Order across : kOrders) {
      if (!pad) {
        rules.insert(rules.end(), {{inWarp, across, false}, {inWarp, across, true}});
      } else if (across == TieRule::Serial) {
        rules.insert(rules.end(), {{inWarp, across, false, 1, *pad, false}, {inWarp, across, false, 1, *pad, true}});
      } else {
        for (unsigned places = kWarpSize; places > 1; places /= 2)
          rules.push_back({inWarp, across, false, places, *pad});
      }
    }
  }
  return rules;
}

/// The trees that the source builds.
struct Forest {
  std::vector<Tree> trees;  ///< By step.
  Opcode opcode = Opcode::Select;
  std::optional<Bits> pad;
  bool compares = false;
  bool halves = true;  ///< Otherwise a tie goes the way of some comparison.
};

bool addJoin(Forest& forest, const Op& op, const Extremum& extremum) {
  if (forest.opcode != Opcode::Select && forest.opcode != extremum.opcode) return false;
  forest.opcode = extremum.opcode;
  forest.compares |= !op.is(extremum.opcode);
  forest.halves &= op.is(extremum.opcode) || (op.is(Opcode::Select) && isExtremum(op));
  Tree a = forest.trees[extremum.inputs[0]], b = forest.trees[extremum.inputs[1]];
  forest.trees.push_back(joined(a, b, std::ranges::any_of(op.operands(), &Value::isConstant)));
  return a.shape != 0 && b.shape != 0;
}

std::optional<Forest> forestOf(const Trace& trace, const Cone& cone) {
  Forest forest;
  for (const Cone::Step& step : cone.steps) {
    const Instance& instance = trace.instanceOf(step.node);
    Node::Kind kind = trace.nodes[step.node].kind;
    if (step.isLeaf) {
      forest.trees.push_back(leafTree(step.node));
    } else if (kind == Node::Constant) {
      if (forest.pad.value_or(instance.values[0]) != instance.values[0]) return std::nullopt;
      forest.pad = instance.values[0];
      forest.trees.push_back(kPad);
    } else if (auto extremum = extremumAt(trace, cone, step)) {
      if (!addJoin(forest, *instance.op, *extremum)) return std::nullopt;
    } else if (kind == Node::Either && forest.trees[step.inputs[0]].shape == forest.trees[step.inputs[1]].shape) {
      forest.trees.push_back(Tree(forest.trees[step.inputs[0]]));
    } else if (instance.type == Type::Bool) {
      forest.trees.emplace_back();
    } else {
      return std::nullopt;
    }
  }
  return forest.opcode == Opcode::Select ? std::nullopt : std::optional(forest);
}

}  // namespace

std::optional<Section> matchExtremum(const Question& question, const std::optional<TieRule>& preferred) {
  const Cone& cone = question.cone;
  const Instance& leaf = question.trace.instances[cone.leaves[0]];
  std::optional<Forest> forest =
      cone.leaves.size() == 1 && isFullFloat(leaf.type) ? forestOf(question.trace, cone) : std::nullopt;
  if (!forest) return std::nullopt;
  auto allHave = [&](Grouping grouping, const TieRule& rule, uint64_t Tree::* hash) {
    return question.inEachGroup(grouping, [&](const std::vector<unsigned>& members) {
      std::vector<Tree> trees;
      trees.reserve(members.size());
      for (unsigned thread : members) trees.push_back(leafTree(leaf.nodes[thread]));
      uint64_t expected = treeOf(rule, trees, grouping.step).*hash;
      return std::ranges::all_of(members, [&](unsigned thread) {
        return cone.results[thread] == kNone || forest->trees[cone.results[thread]].*hash == expected;
      });
    });
  };
  auto grouping = std::ranges::find_if(question.groupings, [&](Grouping g) { return allHave(g, {}, &Tree::members); });
  if (grouping == question.groupings.end()) return std::nullopt;

  Section section{.kind = forest->opcode == Opcode::FMax ? Section::Maximum : Section::Minimum,
                  .grouping = *grouping,
                  .leaves = {leaf.leaf},
                  .compares = forest->compares};
  // A stage keeps one bit for each of its places.
  if (!forest->halves || grouping->size > kWarpSize * TieRule::placesInWarp(grouping->step)) return section;
  std::vector<TieRule> rules = rulesWith(forest->pad);
  if (preferred && preferred->pad == forest->pad.value_or(preferred->pad)) rules.insert(rules.begin(), *preferred);
  auto rule = std::ranges::find_if(rules, [&](const TieRule& r) { return allHave(*grouping, r, &Tree::shape); });
  if (rule != rules.end()) section.ties = *rule;
  return section;
}

}  // namespace unweave::autodiff::raising
