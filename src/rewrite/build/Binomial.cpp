#include "rewrite/build/Binomial.h"

#include "ir/Expr.h"

namespace unweave::rewrite {

using namespace ir;

Value* emitNextCheckpoint(const Builder& at, Value* from, Value* goal, Value* slots) {
  Expr distance = Expr(at, goal) - Expr(at, from);
  Expr length = distance.cast(Opcode::SToF, Type::F32), room = Expr(at, slots).cast(Opcode::SToF, Type::F32);
  Expr hasRoom = Expr(at, slots) > 1, inOnePass = room + 1;

  // Finds the fewest passes t with which the slots reach the goal. The first t / (slots + t) of the way needs one less.
  Op& search = at.createLoop(hasRoom & (room < length));
  Carried passes = addCarried(search, room.like(1)), reach = addCarried(search, inOnePass);
  Carried share = addCarried(search, room.like(0));
  passes.argument()->name = "passes";
  reach.argument()->name = "reach";
  share.argument()->name = share.result()->name = "share";
  Builder inside = Builder::atEnd(search.region());
  Expr more = Expr(inside, passes.argument()) + 1;
  Expr fraction = more / (more + room);
  Expr further = more.with(reach.argument()) / fraction;
  passes.setNext(more);
  share.setNext(fraction);
  reach.setNext(further);
  search.region().yield().setOperand(0, further <= length);

  Expr stride = (length * length.with(share.result())).cast(Opcode::FToS, distance.type()) + 1;
  Value* stop = distance.with(from) + select(hasRoom, stride.apply(Opcode::SMin, distance), distance);
  stop->name = "stop";
  return stop;
}

}  // namespace unweave::rewrite
