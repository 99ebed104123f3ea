#pragma once

#include "analysis/block/Tiles.h"
#include "ir/Builder.h"

namespace unweave::autodiff::tiles {

/// The partial derivatives in a stencil's terms that any thread can compute, given the cell to which a term goes: those
/// that follow from what the whole block shares, such as a weight, and from the primal tiles at that cell.
class Factors {
 public:
  /// Factors that are sure to be equal have one number.
  using Id = unsigned;

  /// For the additions that one stretch makes to a shadow.
  Factors(analysis::Tiles& tiles, const analysis::Tile& shadow, unsigned stretch);

  std::optional<Id> of(ir::Value* value, const analysis::TileAccess& addition);
  bool isOfCell(Id id) const { return factors_[id].isOfCell; }
  /// Whether it has a load that may be wild in a block that makes none of the additions.
  bool needsGuard(Id id) const { return needsGuard(factors_[id]); }
  /// Whether memory still gives the same in a later stretch.
  bool holdsIn(Id id, unsigned stretch) const;

  /// Computes factors at one place, each once.
  struct Place {
    ir::Builder at;
    ir::Value* cell;  ///< An i32 from `least` to `greatest`.
    int64_t least, greatest;
    /// Whether one of the additions that have this factor was made.
    std::function<ir::Value*(Id)> emitGuard;
    std::map<Id, ir::Value*> emitted;
  };
  ir::Value* emit(Id id, Place& place) const;
  bool contains(Id id, Id part) const;

 private:
  struct Factor {
    const ir::Op* model = nullptr;
    std::vector<Id> operands;
    ir::Value* value = nullptr;  ///< If every thread has it already.
    ir::Value* tile = nullptr;   ///< If the model loads from there, `distance` cells after the cell.
    int64_t distance = 0;
    bool isOfCell = false;  ///< It depends on such a load.
    bool isSafe = false;    ///< It is a load that any block may make.
  };

  std::optional<Factor> describe(const ir::Op& op, const analysis::TileAccess& addition);
  bool needsGuard(const Factor& factor) const;
  bool liesInside(const analysis::IndexExpr& offset, const ir::Op& load) const;
  Id intern(const Factor& factor);
  bool isInEveryThread(ir::Value* value) const;
  bool isUnchangedUntil(const ir::Op& load, unsigned stretch) const;
  ir::Value* emitTileLoad(const Factor& factor, const Place& place) const;

  analysis::Tiles& tiles_;
  int64_t cellBytes_;
  unsigned stretch_;
  std::vector<ir::Op*> writes_;
  std::vector<Factor> factors_;
  std::map<std::pair<const ir::Value*, const analysis::TileAccess*>, std::optional<Id>> known_;
  unsigned depth_ = 0;
};

/// The size of a `shared`, as an i32.
ir::Value* emitCellCount(const ir::Builder& at, const ir::Op& array, int64_t cellBytes);

}  // namespace unweave::autodiff::tiles
