// Which thread touches which cell of shared memory, found by enumerating the threads of a block.
#pragma once

#include <bitset>

#include "analysis/block/BlockValues.h"
#include "analysis/control/Uniformity.h"
#include "analysis/index/IndexExpr.h"
#include "analysis/memory/PointsTo.h"

namespace unweave::analysis {

struct Touch {
  int32_t cell;
  uint16_t thread;
  bool isCertain;  ///< It happens whenever the stretch runs.
};

/// Some cells of a tile. They may lie before its start, since a guard that is not known is taken to let any thread in.
class Cells {
 public:
  static constexpr int32_t kFirst = -(1 << 13), kEnd = kFirst + (1 << 16);

  static Cells all();
  bool contains(int32_t cell) const { return bits_[cell - kFirst]; }
  void insert(int32_t cell) { bits_[cell - kFirst] = true; }
  bool isEmpty() const { return bits_.none(); }
  void operator|=(const Cells& other) { bits_ |= other.bits_; }
  void operator-=(const Cells& other) { bits_ &= ~other.bits_; }
  bool operator==(const Cells&) const = default;

 private:
  std::bitset<kEnd - kFirst> bits_;
};

struct TileAccess {
  ir::Op* op;
  unsigned stretch;
  bool isEnumerated = false;  ///< Otherwise it may touch any cell, and the rest means nothing.
  IndexExpr index;            ///< In cells.
  IndexExpr shift;         ///< The part of it that is unknown, but the same in all threads. The touches leave it out.
  bool mayRepeat = false;  ///< Whether each touch may happen many times.
  std::vector<Touch> touches;  ///< By iteration, and then by thread.

  bool isPlaced() const { return isEnumerated && shift == 0; }
  bool mayTouch(const Cells& cells) const;
  void addTo(Cells& cells) const;
  void addCertainTo(Cells& cells) const;
  /// The least and the greatest cell. There must be a touch.
  std::pair<int32_t, int32_t> range() const;
  /// The greatest number that divides every factor of the index but its constant; 0 if there is none.
  int64_t step() const;
  /// Whether most threads touch the cell that is `step` after their neighbour's.
  bool isConsecutive(int64_t step) const;
};
using TileAccesses = std::vector<const TileAccess*>;

/// The cells that the accesses may touch more than once together.
Cells repeatedCells(const TileAccesses& accesses);
/// The cells that several threads touch. The accesses must be enumerated, with equal shifts.
Cells contestedCells(const TileAccesses& accesses);

/// An array of shared memory whose accesses all have one size, are not volatile, and can reach nothing else.
struct Tile {
  ir::Value* array;
  int64_t cellBytes;
  std::vector<TileAccess> accesses;  ///< In program order.

  /// Nothing if the launch gives the size.
  std::optional<int64_t> cells() const;
};

/// There are none unless the kernel has a block shape, and the whole block reaches each of its barriers.
class Tiles {
 public:
  explicit Tiles(const ir::Function& kernel);

  /// Those with an access that carries one of the flags, or all if there are no flags.
  std::vector<Tile> enumerate(ir::flag::Set flags = 0);
  /// In bytes from the start of a shared array, with `x / n * n + x % n` as `x`.
  std::optional<IndexExpr> offsetOf(const ir::Op& access);
  /// Whether some thread runs `op` whenever its stretch runs.
  bool isSureToRun(const ir::Op& op);

  const ir::Function& kernel;
  const PointsTo pointsTo;
  const Uniformity uniformity;
  const Stretches stretches;
  Indices indices{{.wrapping = Indices::Wrapping::Listed}};

 private:
  IndexExpr rejoined(IndexExpr expr);
  bool addTouches(TileAccess& access);

  std::optional<BlockValues> values_;
  size_t touches_ = 0;
};

/// The expression with each factor divided by `divisor`, if none leaves a remainder.
std::optional<IndexExpr> dividedBy(const IndexExpr& expr, int64_t divisor);

/// Whether the same threads make the access, at the same addresses, in every iteration of each loop around it that
/// holds a barrier.
bool isSameInEachRound(const ir::Op& access);

}  // namespace unweave::analysis
