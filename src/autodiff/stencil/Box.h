#pragma once

#include "autodiff/stencil/Axes.h"
#include "autodiff/stencil/ValueNumbering.h"

namespace unweave::autodiff::stencil {

/// Tests that are this close are taken to be about one border.
constexpr int64_t kWidestBorder = 8;

/// A step along each axis.
using Offset = std::vector<int64_t>;

/// The threads with begin <= coordinate < end along every axis. Those are i32 values of the host.
struct Box {
  struct Range {
    ir::Value* begin;
    ir::Value* end;
  };

  std::vector<Range> ranges;

  /// Whether `thread` is in the box after its beginning has moved by one offset and its end by another.
  ir::Value* emitContains(const ir::Builder& at, const ir::Values& thread, const Offset& beginBy,
                          const Offset& endBy) const;
};

/// An invariant that a coordinate is compared with: `base` + `excess`.
struct Limit {
  ir::Value* base = nullptr;  ///< Null for a constant.
  int64_t excess = 0;
  int64_t leastBase = 0;  ///< With which no step from the base to the limit is negative.

  static std::optional<Limit> of(ir::Value* invariant);
};

/// The sides of a box, which move inward as more is asked of it.
class Edges {
 public:
  enum class Side : uint8_t { Low, High };

  explicit Edges(size_t axes);

  /// The side on which an edge already runs close to where `position` meets `limit`.
  std::optional<Side> sideNear(Position position, Limit limit) const;
  /// Keeps `position` at or above the limit, on the low side, or below it.
  void keep(Side side, Position position, Limit limit);
  /// Asks that an invariant be a power of two less one.
  void requireMask(ir::Value* invariant) { masks_.push_back(invariant); }

  /// Emits the bounds in front of the launch that holds the limits. The box stays `before` threads from the start of
  /// the grid and `after` from its end. Also returns whether the box is valid and has any threads.
  std::pair<Box, ir::Value*> emitBox(ir::Op& launch, const std::vector<Axis>& axes, const Offset& before,
                                     const Offset& after) const;

 private:
  struct Edge {
    unsigned axis;
    Side side;
    Limit limit;  ///< Of the coordinate itself.
  };

  std::vector<Edge> edges_;
  ir::Values masks_;
};

}  // namespace unweave::autodiff::stencil
