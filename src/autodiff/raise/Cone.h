// The part of a trace that computes one value from a few others.
#pragma once

#include "autodiff/raise/Trace.h"

namespace unweave::autodiff::raising {

/// A straight program without the copies.
struct Cone {
  struct Step {
    NodeId node;
    std::array<uint32_t, 3> inputs = {kNone, kNone, kNone};  ///< Earlier steps.
    bool isLeaf = false;
  };

  std::vector<InstanceId> leaves;  ///< In order.
  std::vector<Step> steps;
  std::vector<uint32_t> results;  ///< The step for each thread that was asked for.
  std::vector<NodeId> interior;   ///< All but the leaves' nodes, with the copies.
};

class ConeFinder {
 public:
  /// Enough for Welford's count, mean and spread.
  static constexpr size_t kMostLeaves = 3;

  explicit ConeFinder(const Trace& trace) : trace_(trace), visits_(trace.nodes.size()), steps_(trace.nodes.size()) {}

  /// Goes back from the threads' nodes of `result` to the values that there were before `cut`. Gives nothing if
  /// something unknown lies on the way, as it then does for earlier cuts too. If there are too many leaves, it gives
  /// just some of those.
  std::optional<Cone> find(InstanceId result, const Threads& threads, InstanceId cut);
  /// The nodes that have been visited so far.
  size_t work() const { return work_; }

 private:
  bool isLeaf(const Node& node, InstanceId cut) const;
  void addStep(Cone& cone, NodeId id, InstanceId cut);

  const Trace& trace_;
  std::vector<uint32_t> visits_, steps_;  ///< By node.
  uint32_t visit_ = 0;
  size_t work_ = 0;
};

/// Whether the result has the same bits in all the threads of each group. `groupOf` numbers the groups. With
/// `ignoresNans`, a < b ? b : a counts as b < a ? a : b.
bool hasSameBits(const Trace& trace, const Cone& cone, const std::function<unsigned(unsigned)>& groupOf,
                 bool ignoresNans);

/// A step that is a maximum or a minimum, written as a function or with a comparison.
struct Extremum {
  ir::Opcode opcode;
  std::array<uint32_t, 2> inputs;
};
std::optional<Extremum> extremumAt(const Trace& trace, const Cone& cone, const Cone::Step& step);

}  // namespace unweave::autodiff::raising
