#pragma once

#include "analysis/index/IndexExpr.h"
#include "ir/Clone.h"

namespace unweave::autodiff::stencil {

using analysis::IndexExpr, analysis::Indices;

/// No stencil reaches this far, and no coordinate is so large that this could make it wrap.
constexpr int64_t kLargestOffset = 1 << 16;
constexpr int64_t kLargestCoordinate = 1'000'000'000;

/// One of a thread's coordinates, plus a constant.
struct Position {
  unsigned axis;
  int64_t offset;
};

/// Gives values that are sure to be equal one name, while they are emitted. Indices are compared as polynomials.
class ValueNumbering {
 public:
  /// Each of the `coordinates` is an i32 from 0 to kLargestCoordinate.
  explicit ValueNumbering(ir::Values coordinates)
      : coordinates_(std::move(coordinates)), indices_({.first = coordinates_}) {}

  /// Takes a new operation that is pure, or a load of memory that does not change. Returns its result, or erases it
  /// and returns a value that stands for it.
  ir::Value* intern(ir::Op& op);
  ir::Value* emit(const ir::Builder& at, Position position, ir::Type type = ir::Type::I32);

  /// Calls `emitBranch`, and then forgets what that emitted.
  template <class EmitBranch>
  auto inBranch(EmitBranch&& emitBranch) {
    size_t mark = history_.size();
    auto result = emitBranch();
    for (; history_.size() > mark; history_.pop_back()) available_.erase(history_.back());
    return result;
  }

  const IndexExpr& exprOf(ir::Value* value) { return indices_.of(value); }
  std::optional<Position> positionOf(const IndexExpr& expr) const;

 private:
  /// Either an operation on operands, or an expression.
  struct Key {
    ir::Type type;
    std::optional<ir::Opcode> opcode;
    ir::Values operands;
    IndexExpr expr;
    std::array<int64_t, 4> attributes{};
    auto operator<=>(const Key&) const = default;
  };

  static Key keyOf(const ir::Op& op, ir::Values operands);
  ir::Value* share(ir::Op& op, const std::optional<Indices::Form>& form);
  ir::Value* oppositeOf(const ir::Value* value, unsigned depth = 4) const;
  void dropSign(ir::Op& op) const;
  void reuseOpposites(ir::Op& product);

  ir::Values coordinates_;
  Indices indices_;
  std::map<Key, ir::Value*> available_;
  std::vector<std::map<Key, ir::Value*>::iterator> history_;
};

}  // namespace unweave::autodiff::stencil
