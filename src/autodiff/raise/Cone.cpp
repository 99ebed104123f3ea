#include "autodiff/raise/Cone.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace unweave::autodiff::raising {

using namespace ir;
using enum Opcode;

namespace {

/// The operands on which its value depends.
std::span<const NodeId> inputsOf(const Trace& trace, const Node& node) {
  switch (node.kind) {
    case Node::Copy: return std::span(node.operands).first(1);
    case Node::Either: return std::span(node.operands).first(2);
    case Node::Choice: return node.operands;
    case Node::Compute: return std::span(node.operands).first(trace.instances[node.instance].op->operands().size());
    default: return {};
  }
}

}  // namespace

bool ConeFinder::isLeaf(const Node& node, InstanceId cut) const {
  if (node.instance >= cut) return false;
  const Instance& instance = trace_.instances[node.instance];
  return instance.leaf && !instance.isRepeated && !(instance.op && instance.op->info().shape == Shape::Shuffle);
}

void ConeFinder::addStep(Cone& cone, NodeId id, InstanceId cut) {
  const Node& node = trace_.nodes[id];
  Cone::Step step{.node = id, .isLeaf = isLeaf(node, cut)};
  if (!step.isLeaf) {
    cone.interior.push_back(id);
    std::ranges::transform(inputsOf(trace_, node), step.inputs.begin(), [&](NodeId input) { return steps_[input]; });
  }
  bool isCopy = !step.isLeaf && node.kind == Node::Copy;
  steps_[id] = isCopy ? step.inputs[0] : cone.steps.size();
  if (!isCopy) cone.steps.push_back(step);
}

std::optional<Cone> ConeFinder::find(InstanceId result, const Threads& threads, InstanceId cut) {
  const std::vector<NodeId>& roots = trace_.instances[result].nodes;
  Cone cone;
  std::vector<NodeId> pending, reached;
  for (unsigned thread = 0; thread < trace_.threads; ++thread)
    if (threads[thread]) pending.push_back(roots[thread]);
  for (++visit_; !pending.empty(); ++work_) {
    NodeId id = pending.back();
    pending.pop_back();
    if (id == kNone) return std::nullopt;
    if (std::exchange(visits_[id], visit_) == visit_) continue;
    reached.push_back(id);
    const Node& node = trace_.nodes[id];
    if (isLeaf(node, cut)) {
      if (std::ranges::count(cone.leaves, node.instance) == 0) cone.leaves.push_back(node.instance);
      if (cone.leaves.size() > kMostLeaves) return cone;
    } else if (node.kind == Node::Opaque || node.kind == Node::Blind) {
      return std::nullopt;
    } else {
      std::ranges::copy(inputsOf(trace_, node), std::back_inserter(pending));
    }
  }
  std::ranges::sort(cone.leaves);
  std::ranges::sort(reached);
  for (NodeId id : reached) addStep(cone, id, cut);
  cone.results.assign(trace_.threads, kNone);
  for (unsigned thread = 0; thread < trace_.threads; ++thread)
    if (threads[thread]) cone.results[thread] = steps_[roots[thread]];
  return cone;
}

std::optional<Extremum> extremumAt(const Trace& trace, const Cone& cone, const Cone::Step& step) {
  auto opcodeOf = [&](const Cone::Step& other) {
    return !other.isLeaf && trace.nodes[other.node].kind == Node::Compute ? trace.instanceOf(other.node).op->opcode()
                                                                          : Select;
  };
  if (Opcode opcode = opcodeOf(step); opcode == FMin || opcode == FMax)
    return Extremum{opcode, {step.inputs[0], step.inputs[1]}};
  if (step.isLeaf || trace.nodes[step.node].kind != Node::Choice) return std::nullopt;
  std::array arms = {step.inputs[1], step.inputs[2]};
  const Cone::Step* test = &cone.steps[step.inputs[0]];
  for (; opcodeOf(*test) == Not; test = &cone.steps[test->inputs[0]]) std::swap(arms[0], arms[1]);
  if (opcodeOf(*test) != FLt && opcodeOf(*test) != FLe) return std::nullopt;
  if (test->inputs[0] == arms[0] && test->inputs[1] == arms[1]) return Extremum{FMin, arms};
  if (test->inputs[0] == arms[1] && test->inputs[1] == arms[0]) return Extremum{FMax, arms};
  return std::nullopt;
}

bool hasSameBits(const Trace& trace, const Cone& cone, const std::function<unsigned(unsigned)>& groupOf,
                 bool ignoresNans) {
  std::vector<uint64_t> hashes;
  for (const Cone::Step& step : cone.steps) {
    std::array<uint64_t, 3> inputs{};
    for (size_t i = 0; i < inputs.size() && step.inputs[i] != kNone; ++i) inputs[i] = hashes[step.inputs[i]];
    const Node& node = trace.nodes[step.node];
    const Op* op = node.kind == Node::Compute ? trace.instanceOf(step.node).op : nullptr;
    uint64_t operation = op ? static_cast<uint64_t>(op->opcode()) : UINT32_MAX;
    bool commutes = op && (op->has(trait::Commutative) || op->is(Fma));
    if (auto extremum = ignoresNans ? extremumAt(trace, cone, step) : std::nullopt) {
      inputs = {hashes[extremum->inputs[0]], hashes[extremum->inputs[1]]};
      operation = static_cast<uint64_t>(extremum->opcode);
      commutes = true;
    }
    if (commutes && inputs[0] > inputs[1]) std::swap(inputs[0], inputs[1]);
    for (uint64_t input : inputs) operation = scrambled(operation + input);
    bool isTerminal = step.isLeaf || node.kind == Node::Constant;
    bool isAgreed = node.kind == Node::Either && inputs[0] == inputs[1];
    hashes.push_back(isTerminal ? scrambled(step.node) : isAgreed ? inputs[0] : operation);
  }
  std::unordered_map<unsigned, uint64_t> ofGroup;
  for (unsigned thread = 0; thread < cone.results.size(); ++thread) {
    if (cone.results[thread] == kNone) continue;
    uint64_t hash = hashes[cone.results[thread]];
    if (ofGroup.try_emplace(groupOf(thread), hash).first->second != hash) return false;
  }
  return true;
}

}  // namespace unweave::autodiff::raising
