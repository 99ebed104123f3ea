// Sums that lie in shared memory, each beside the maximum that was subtracted from its terms.
#pragma once

#include "analysis/index/IndexExpr.h"
#include "autodiff/shift/Lanes.h"
#include "autodiff/shift/Polynomial.h"

namespace unweave::autodiff {

/// Two arrays, or two fields, make a pair if whoever stores a maximum also stores a sum, a fixed distance away:
///
///   maxima[t] = m;  sums[t] = s;
///
/// Then `sums[i]` goes with `maxima[i]`, whichever thread reads them.
class Pairs {
 public:
  struct Pair {
    const ir::Op *sum, *maximum;  ///< A store of each.
    analysis::IndexExpr distance;
    Polynomial rate;
    /// Stands in a weight for the maximum beside the sum.
    ir::Value* placeholder;
  };

  Pairs(const ir::Region& kernel, const Addresses& addresses, Maxima& maxima, const Lanes& lanes)
      : kernel_(kernel), addresses_(addresses), maxima_(maxima), lanes_(lanes) {}

  /// Adds the pair, if there is one, of a store whose factor has this rate in one maximum.
  void discover(const ir::Op& store, ir::Value* root, const Polynomial& rate);
  size_t size() const { return pairs_.size(); }

  /// The pair whose sums an access may reach, or null.
  const Pair* of(const ir::Op& access) const;
  /// The maximum that is stored with a sum, or is already there. Null if it is not known.
  ir::Value* storedWith(const ir::Op& store, const Pair& pair);
  /// The maximum that goes with a sum that is loaded, or null. If the source does not load it first, this does.
  ir::Value* loadedWith(ir::Op& load, const Pair& pair);

 private:
  analysis::IndexExpr addressOf(const ir::Op& access) { return indices_.of(access.operand(0)); }
  bool overwrites(const ir::Op& op, const Pair& pair) const;
  const ir::Op* earlierLoad(const ir::Op& place, const analysis::IndexExpr& address, const Pair& pair);
  const ir::Op* storeBeside(const ir::Op& store, const Pair& pair, int direction);

  const ir::Region& kernel_;
  const Addresses& addresses_;
  Maxima& maxima_;
  const Lanes& lanes_;
  /// Shared memory is far too small for an index to wrap.
  analysis::Indices indices_{{.wrapping = analysis::Indices::Wrapping::Listed}};
  std::vector<Pair> pairs_;
};

}  // namespace unweave::autodiff
