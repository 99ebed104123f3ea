#pragma once

#include "rewrite/guards/LaunchTest.h"

namespace unweave::rewrite {

/// The test of a proof that reads an address as a number in a mixed radix: a sum of digits, each times a stride.
class RadixTest : public LaunchTest {
 public:
  /// A digit whose greatest value is `span` above its least.
  struct Position {
    Ref stride, span;
  };

  /// What a guard limits stays one digit, so that the limit is not lost.
  RadixTest(ir::Op& launch, std::unordered_set<const ir::Value*> guarded)
      : LaunchTest(launch), indices_(invariants().affineIndices(std::move(guarded))) {}

  analysis::Indices& indices() { return indices_; }
  /// Its factor times its sizes.
  Ref strideOf(const analysis::Term& term, const ir::Region& place);

  /// Opens up an integer or an address, and assumes that it is the sum of these terms. An address may still wrap.
  std::vector<analysis::Term> assumeTerms(ir::Value* value, const ir::Region& place);
  /// Of what Bounds can bound, with its conditions assumed.
  template <class Subject>
  analysis::Range assumeRange(const Subject& subject, const ir::Region& place) {
    analysis::Range range = bounds().of(subject, place);
    assume(range.conditions);
    return range;
  }
  /// That different digits give numbers that lie `width` or more apart.
  void assumeSeparable(int64_t width, std::vector<Position> radix);
  /// Whether the two can be a quotient and the remainder of the same division, and if so assumes that they are. The
  /// remainder may leave out multiples of the divisor, as `threadIdx.x % 32` does beside a global index over 32.
  bool assumeTwins(const analysis::Division& quotient, const analysis::Division& remainder, const ir::Region& place);
  void assumeMultiple(Ref number, Ref divisor);

 private:
  analysis::Indices indices_;
};

}  // namespace unweave::rewrite
