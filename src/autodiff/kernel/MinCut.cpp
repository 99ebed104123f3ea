#include "autodiff/kernel/MinCut.h"

#include <algorithm>

namespace unweave::autodiff {

unsigned MinCut::addNode() {
  outgoing_.emplace_back();
  return outgoing_.size() - 1;
}

void MinCut::addEdge(unsigned from, unsigned to, int64_t cost) {
  outgoing_[from].push_back(edges_.size());
  edges_.push_back({to, cost});
  outgoing_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

bool MinCut::measureDistances() {
  distance_.assign(outgoing_.size(), -1);
  distance_[kSource] = 0;
  std::vector<unsigned> queue = {kSource};
  for (size_t i = 0; i < queue.size(); ++i) {
    for (unsigned index : outgoing_[queue[i]]) {
      const Edge& edge = edges_[index];
      if (edge.room == 0 || distance_[edge.to] >= 0) continue;
      distance_[edge.to] = distance_[queue[i]] + 1;
      queue.push_back(edge.to);
    }
  }
  return distance_[kSink] >= 0;
}

bool MinCut::augment() {
  std::vector<unsigned> path;
  for (unsigned node = kSource; node != kSink;) {
    if (tried_[node] < outgoing_[node].size()) {
      unsigned index = outgoing_[node][tried_[node]];
      if (edges_[index].room > 0 && distance_[edges_[index].to] == distance_[node] + 1) {
        path.push_back(index);
        node = edges_[index].to;
        continue;
      }
    } else if (path.empty()) {
      return false;
    } else {
      node = edges_[path.back() ^ 1].to;
      path.pop_back();
    }
    ++tried_[node];
  }
  int64_t flow = kUncuttable;
  for (unsigned index : path) flow = std::min(flow, edges_[index].room);
  for (unsigned index : path) {
    edges_[index].room -= flow;
    edges_[index ^ 1].room += flow;
  }
  return true;
}

void MinCut::solve() {
  while (measureDistances()) {
    tried_.assign(outgoing_.size(), 0);
    while (augment()) {
    }
  }
}

}  // namespace unweave::autodiff
