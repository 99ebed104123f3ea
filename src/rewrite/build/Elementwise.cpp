#include "rewrite/build/Elementwise.h"

#include "ir/Expr.h"

namespace unweave::rewrite {

using namespace ir;

Builder openLaunch(const Builder& host, std::string name, Value* blocks, int threads) {
  Value* one = host.integer(Type::I64, 1);
  Values shape{blocks, one, one, host.integer(Type::I64, threads), one, one, host.zero(Type::I64)};
  return Builder::atEnd(host.create(Opcode::Launch, shape, {}, {.text = std::move(name)}).addRegion())
      .at(host.location);
}

void emitElementwise(const Builder& host, const std::string& name, Value* count,
                     const std::function<void(const Builder&, Value*)>& body) {
  constexpr int kThreadsPerBlock = 256;
  if (count->op() && count->name.empty()) count->name = "count";
  host.ifThen(Expr(host, count) > 0, [&](const Builder& at) {
    Builder kernel =
        openLaunch(at, name, (Expr(at, count) + (kThreadsPerBlock - 1)) / kThreadsPerBlock, kThreadsPerBlock);
    auto coordinate = [&](Opcode opcode) {
      return Expr(kernel, kernel.coordinate(opcode, 0)).cast(Opcode::ZExt, Type::I64);
    };
    Expr first = coordinate(Opcode::BlockIdx) * kThreadsPerBlock, i = first + coordinate(Opcode::ThreadIdx);
    i.value()->name = "i";
    kernel.ifThen(i < i.with(count), [&](const Builder& inside) { body(inside, i); });
  });
}

}  // namespace unweave::rewrite
