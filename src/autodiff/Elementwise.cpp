#include "autodiff/Elementwise.h"

#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

void emitElementwise(const Builder& host, const std::string& name, Value* count,
                     const std::function<void(const Builder&, Value*)>& body) {
  constexpr int kThreadsPerBlock = 256;
  if (count->op() && count->name.empty()) count->name = "count";
  host.ifThen(Expr(host, count) > 0, [&](const Builder& at) {
    Value *one = at.integer(Type::I64, 1), *blocks = (Expr(at, count) + (kThreadsPerBlock - 1)) / kThreadsPerBlock;
    Values shape{blocks, one, one, at.integer(Type::I64, kThreadsPerBlock), one, one, at.zero(Type::I64)};
    Builder kernel = Builder::atEnd(at.create(Opcode::Launch, shape, {}, {.text = name}).addRegion()).at(at.location);
    auto coordinate = [&](Opcode opcode) {
      return Expr(kernel, kernel.coordinate(opcode, 0)).cast(Opcode::ZExt, Type::I64);
    };
    Expr first = coordinate(Opcode::BlockIdx) * kThreadsPerBlock, i = first + coordinate(Opcode::ThreadIdx);
    i.value()->name = "i";
    kernel.ifThen(i < i.with(count), [&](const Builder& inside) { body(inside, i); });
  });
}

}  // namespace unweave::autodiff
