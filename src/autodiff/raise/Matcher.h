#pragma once

#include "autodiff/raise/Search.h"

namespace unweave::autodiff::raising {

struct Match {
  Section section;
  std::vector<NodeId> needs;     ///< The leaves' nodes.
  std::vector<NodeId> interior;  ///< What needs no sweep for its sake.
};

/// The best of all, and the best that is not compound.
struct Matches {
  Threads asked;
  std::optional<Match> any, simple;
};

/// Finds the section whose result is an instance, in the threads that are asked for. The answer lasts until that
/// instance is asked about again.
using Matcher = std::function<const Matches&(InstanceId, const Threads&)>;

Matcher matcherFor(const Trace& trace, const SearchContext& context);

}  // namespace unweave::autodiff::raising
