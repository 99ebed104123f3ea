#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace unweave::autodiff {

/// The cheapest set of edges that separates a source from a sink, by Dinic's algorithm.
class MinCut {
 public:
  static constexpr unsigned kSource = 0, kSink = 1;
  static constexpr int64_t kUncuttable = int64_t{1} << 50;

  unsigned addNode();
  void addEdge(unsigned from, unsigned to, int64_t cost);

  void solve();
  /// Once it is solved. That side is as small as it can be.
  bool isOnSourceSide(unsigned node) const { return distance_[node] >= 0; }

 private:
  struct Edge {
    unsigned to;
    int64_t room;
  };

  bool measureDistances();
  bool augment();

  std::vector<Edge> edges_;  ///< Each is next to its reverse.
  std::vector<std::vector<unsigned>> outgoing_{2};
  std::vector<int> distance_;
  std::vector<size_t> tried_;
};

}  // namespace unweave::autodiff
