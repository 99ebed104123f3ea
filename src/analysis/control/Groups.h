// What a reduction or a scan says beyond its operands.
#pragma once

#include "ir/IR.h"
#include "ir/Limits.h"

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
    auto digit = [&](int weight) { return attributes.ties / weight % 10; };
    return {static_cast<Order>(digit(1)),
            static_cast<Order>(digit(10)),
            digit(100) != 0,
            static_cast<unsigned>(attributes.paddedTo),
            static_cast<ir::Bits>(attributes.pad),
            digit(1000) != 0};
  }
  ir::Attributes attributes() const {
    return {.ties = inWarp + 10 * acrossWarps + 100 * startsAcrossWarps + 1000 * isPadLiteral,
            .pad = static_cast<int64_t>(pad),
            .paddedTo = paddedTo};
  }
  bool operator==(const TieRule&) const = default;
};

/// The lane that a shuffle reads, as the hardware finds it. One that would leave its segment reads itself.
unsigned sourceLane(ir::Opcode shuffle, unsigned lane, unsigned selector, unsigned width);

/// Nothing unless all three sizes are constants that CUDA allows.
std::optional<std::array<unsigned, 3>> fixedBlockOf(const ir::Op& launch);

}  // namespace unweave::analysis
