#include "autodiff/raise/Trace.h"

namespace unweave::autodiff::raising {

InstanceId Trace::add(Instance instance) {
  instance.begin = instance.end = nodes.size();
  instances.push_back(std::move(instance));
  return instances.size() - 1;
}

NodeId Trace::addNode(InstanceId owner, unsigned thread, Node::Kind kind, std::array<NodeId, 3> operands) {
  Instance& instance = instances[owner];
  instance.nodes.resize(threads, kNone);
  bool isShared = instance.isRepeated && kind != Node::Opaque && !nodes.empty() && nodes.back().instance == owner &&
                  nodes.back().kind == kind && nodes.back().operands == operands;
  if (!isShared) nodes.push_back({kind, static_cast<uint16_t>(thread), owner, operands});
  instance.end = nodes.size();
  return instance.nodes[thread] = nodes.size() - 1;
}

NodeId Trace::nodeOf(InstanceId id, unsigned thread) {
  if (id == kNone) return kNone;
  Instance& instance = instances[id];
  if (instance.nodes.empty() && instance.values.isKnown()) {
    for (ir::Bits bits : instance.values.offsets) instance.nodes.push_back(constant(instance.type, bits));
    instance.nodes.resize(threads, NodeId{instance.nodes[0]});
  }
  return instance.nodes.empty() ? kNone : instance.nodes[thread];
}

NodeId Trace::constant(ir::Type type, ir::Bits bits) {
  auto [entry, isNew] = constants_.try_emplace({type, bits}, nodes.size());
  if (isNew) nodes.push_back({Node::Constant, 0, add({.type = type, .values = ThreadValues::known({bits})})});
  return entry->second;
}

NodeId Trace::originOf(NodeId node) const {
  while (node != kNone && nodes[node].kind == Node::Copy) node = nodes[node].operands[0];
  return node;
}

}  // namespace unweave::autodiff::raising
