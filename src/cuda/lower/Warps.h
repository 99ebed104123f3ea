// Pieces of IR that the passes on warps share.
#pragma once

#include "ir/Expr.h"
#include "ir/Limits.h"

namespace unweave::cuda {

using ir::kWarpSize;

/// The builder must outlive the result.
inline ir::Expr laneOf(const ir::Builder& at) {
  ir::Expr thread(at, at.linearIndex(ir::Opcode::ThreadIdx));
  thread.value()->name = "thread";
  ir::Expr lane = thread & thread.like(kWarpSize - 1);
  lane.value()->name = "lane";
  return lane;
}

/// Gives every lane of a segment their sum. All `width` of them must be there, and be named in `mask`.
inline ir::Value* sumOverSegment(const ir::Builder& at, ir::Value* mask, ir::Value* value, ir::Value* width) {
  ir::Expr half = ir::Expr(at, width).apply(ir::Opcode::LShr, 1);
  ir::Op& loop = at.createLoop(half > 0);
  ir::Carried flip = addCarried(loop, half), sum = addCarried(loop, value);
  flip.argument()->name = "flip";
  sum.argument()->name = "sum";
  ir::Builder body = ir::Builder::atEnd(loop.region());
  ir::Value* other = body.emit(ir::Opcode::ShuffleXor, {mask, sum.argument(), flip.argument(), half.like(kWarpSize)});
  sum.setNext(body.emit(ir::Opcode::FAdd, {sum.argument(), other}));
  ir::Expr next = ir::Expr(body, flip.argument()).apply(ir::Opcode::AShr, 1);
  flip.setNext(next);
  loop.region().yield().setOperand(0, next > 0);
  return sum.result();
}

}  // namespace unweave::cuda
