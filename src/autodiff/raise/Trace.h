// What a kernel does in every thread of one block, as a graph of formulas in the values that come from elsewhere.
#pragma once

#include <deque>
#include <map>

#include "autodiff/raise/ThreadValues.h"

namespace unweave::autodiff::raising {

using NodeId = uint32_t;
using InstanceId = uint32_t;
using ScopeId = uint32_t;
constexpr uint32_t kNone = UINT32_MAX;

/// One value in one thread. Its operands come before it, and a derivative may flow from any of them.
struct Node {
  enum Kind : uint8_t {
    Opaque,    ///< Nothing is known of its value.
    Blind,     ///< A load that may read any store to its arrays.
    Constant,  ///< Its instance is a literal's.
    Copy,      ///< It has the value of its first operand.
    Either,    ///< It has that of the first or the second, as two threads have stored them to one place.
    Choice,    ///< As a select: a condition and two arms.
    Compute    ///< Its instance's operation.
  };

  Kind kind = Opaque;
  uint16_t thread = 0;
  InstanceId instance = kNone;
  std::array<NodeId, 3> operands = {kNone, kNone, kNone};
};

/// A value that the IR has, or could be given: one of `arms`, as `branch` chooses.
struct Leaf {
  ir::Value* value = nullptr;
  ir::Op* branch = nullptr;
  std::array<ir::Value*, 2> arms{};

  explicit operator bool() const { return value || branch; }
  bool operator==(const Leaf&) const = default;
};

/// One run of an operation, by all the threads that take part. A store has one too, for what it leaves.
struct Instance {
  Leaf leaf;
  ir::Op* op = nullptr;
  ir::Type type = ir::Type::Bool;
  ScopeId scope = 0;
  bool isRepeated = false;  ///< The trace has other runs of it.
  bool isMixed = false;     ///< It is plain arithmetic on what has come from other threads.
  ThreadValues values;
  std::vector<NodeId> nodes;  ///< By thread. Empty for an address, and for a known integer that nothing has asked for.
  NodeId begin = 0, end = 0;  ///< The nodes that were made for it.
  ir::Values arrays;          ///< The shared arrays that it may access.
};

/// One run of a region.
struct Scope {
  const ir::Region* region;
  Threads threads;  ///< Those that may be in it.
  Varies varies;    ///< Of whether they are.
  ScopeId parent;
};

/// Where a cooperative section may start: a shuffle, a store to shared memory, the end of a branch with one, or a
/// loop that was unrolled.
struct Cut {
  InstanceId start;
  std::vector<InstanceId> sent;
};

struct Trace {
  /// Adds an instance with no nodes yet.
  InstanceId add(Instance instance);
  /// Makes a node of the last instance that was added. Neighbours in a repeated one share a node if they can.
  NodeId addNode(InstanceId owner, unsigned thread, Node::Kind kind, std::array<NodeId, 3> operands);
  /// Gives a known integer its nodes first, if it has none yet.
  NodeId nodeOf(InstanceId instance, unsigned thread);
  NodeId constant(ir::Type type, ir::Bits bits);
  /// What a node is a copy of, or else itself.
  NodeId originOf(NodeId node) const;
  const Instance& instanceOf(NodeId node) const { return instances[nodes[node].instance]; }

  unsigned threads = 0;
  std::deque<Instance> instances;
  std::vector<Node> nodes;
  std::vector<Scope> scopes;
  std::vector<Cut> cuts;
  /// The nodes whose derivatives may be needed in ways that the graph does not show.
  std::vector<NodeId> escapes;
  /// The same, for all that is stored to these shared arrays.
  ir::Values escapingArrays;
  /// A carried value of a loop that was run once for all its iterations, and its next value.
  std::vector<std::pair<NodeId, NodeId>> backEdges;

 private:
  std::map<std::pair<ir::Type, ir::Bits>, NodeId> constants_;
};

}  // namespace unweave::autodiff::raising
