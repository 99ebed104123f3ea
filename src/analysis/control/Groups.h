// What a reduction or a scan says beyond its operands.
#pragma once

#include "ir/IR.h"
#include "ir/Limits.h"

namespace unweave::ir::flag {

/// This surrogate's value has the same bits in every thread of the group that computes it.
constexpr Set SameInGroup = Spare1;
/// This `reduce_min` or `reduce_max` does not say how ties are shared, so no derivative may come to rest on it.
constexpr Set Provisional = Spare1;
/// This `reduce_min` or `reduce_max` gives the slope of the extremum by the thread's own operand, and is flat itself.
constexpr Set Share = Spare3;
/// Only the thread whose place in the group is `code` uses the derivative of this `reduce_add` or `reduce_mul`.
constexpr Set ToOne = Spare2;
/// The operand of this `reduce_add` is zero in all threads but the one whose place in the group is `code`.
constexpr Set FromOne = Spare3;
/// This scan leaves out the thread's own operand. The first thread gets 0, or 1 from a product.
constexpr Set Exclusive = Spare2;
/// No derivative depends on what this store leaves in memory, so neither mode mirrors it.
constexpr Set ValueOnly = Spare3;

}  // namespace unweave::ir::flag

namespace unweave::analysis {

inline bool isGroupOp(const ir::Op& op) { return op.info().shape == ir::Shape::Group; }
inline bool isExtremumOfGroup(const ir::Op& op) { return op.is(ir::Opcode::ReduceMin) || op.is(ir::Opcode::ReduceMax); }
inline bool isShare(const ir::Op& op) { return isExtremumOfGroup(op) && op.hasFlag(ir::flag::Share); }
inline bool isValueOnly(const ir::Op& op) { return op.is(ir::Opcode::Store) && op.hasFlag(ir::flag::ValueOnly); }

/// Groups of `size` threads that lie `step` apart. In an operation both are constants, except that the size may be that
/// of the block, if that has whole warps and the step is 1. Groups that need barriers fill the block.
struct Grouping {
  unsigned size = 1, step = 1;

  unsigned span() const { return size * step; }
  bool needsBarriers() const { return ir::kWarpSize % span() != 0; }
  unsigned placeOf(unsigned thread) const { return thread % span() / step; }
  /// The thread at this place in the group of another.
  unsigned member(unsigned thread, unsigned place) const { return thread - placeOf(thread) * step + place * step; }
  bool operator==(const Grouping&) const = default;
};

/// Each `fmax` halves its slope at a tie, so an operand's share depends on the tree in which the source combines them.
/// That tree has two stages: one over the places in a warp, and one over the warps.
struct TieRule {
  enum Order : uint8_t {
    Halving,   ///< The farthest first, as with shuffles by 16, 8, 4, 2 and 1.
    Doubling,  ///< The nearest first.
    Serial
  };

  Order inWarp = Halving, acrossWarps = Halving;
  bool startsAcrossWarps = false;
  /// The stage across warps comes second, and takes `pad` too: in all the spare places up to this many, or first if it
  /// is serial. 0 if it takes none.
  unsigned paddedTo = 0;
  ir::Bits pad = 0;
  bool isPadLiteral = false;  ///< It then takes all of a tie with the first warp.

  /// How many places count as one warp.
  static unsigned placesInWarp(unsigned step) { return step < ir::kWarpSize ? ir::kWarpSize / step : 1; }

  static TieRule of(const ir::Attributes& attributes) {
    auto digit = [&](int weight) { return attributes.code / weight % 10; };
    return {static_cast<Order>(digit(1)),
            static_cast<Order>(digit(10)),
            digit(100) != 0,
            static_cast<unsigned>(attributes.bound),
            static_cast<ir::Bits>(attributes.scale),
            digit(1000) != 0};
  }
  ir::Attributes attributes() const {
    return {.code = inWarp + 10 * acrossWarps + 100 * startsAcrossWarps + 1000 * isPadLiteral,
            .scale = static_cast<int64_t>(pad),
            .bound = paddedTo};
  }
  bool operator==(const TieRule&) const = default;
};

/// The lane that a shuffle reads, as the hardware finds it. One that would leave its segment reads itself.
unsigned sourceLane(ir::Opcode shuffle, unsigned lane, unsigned selector, unsigned width);

/// Nothing unless all three sizes are constants that CUDA allows.
std::optional<std::array<unsigned, 3>> fixedBlockOf(const ir::Op& launch);

}  // namespace unweave::analysis
