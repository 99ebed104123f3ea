#pragma once

#include <functional>

#include "analysis/launch/Evaluator.h"

namespace unweave::analysis {

enum class Verdict : uint8_t {
  Cleared,  ///< No thread of the box does what is looked for.
  Found,    ///< Its first thread certainly does.
  Open
};
using Judge = std::function<Verdict(unsigned access, const Sighting&)>;

/// One thread at one access, in one iteration of each loop around it.
struct Witness {
  unsigned access;
  Box box;
  int64_t offset;

  /// "thread (1,0,0) of block (2,0,0)"
  std::string who() const;
};

struct SearchResult {
  std::optional<Witness> witness;   ///< It ends the search.
  std::vector<unsigned> undecided;  ///< Without a witness, all the other accesses are cleared in the whole box.
};

/// Branch and bound: halves the box until the judge has cleared each access in every part, or has found a thread.
SearchResult search(Evaluator& evaluator, const Box& box, std::vector<unsigned> accesses, const Judge& judge);

std::string describeThread(std::array<int64_t, 3> thread, std::array<int64_t, 3> block);

}  // namespace unweave::analysis
