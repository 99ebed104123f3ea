#include "autodiff/host/AddBuffer.h"

#include <algorithm>

#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

constexpr int kThreadsPerBlock = 256;

Builder openLaunch(const Builder& at, std::string name, Value* blocks, int threads) {
  Value* one = at.integer(Type::I64, 1);
  Values shape{blocks, one, one, at.integer(Type::I64, threads), one, one, at.zero(Type::I64)};
  return Builder::atEnd(at.create(Opcode::Launch, shape, {}, {.text = std::move(name)}).addRegion()).at(at.location);
}

}  // namespace

void emitAddBuffer(const Builder& at, Value* to, Value* from, Value* bytes, const Layout& layout, Value* offset) {
  auto sizeOf = [](const Layout::Field& field) { return byteSize(field.type); };
  unsigned word = sizeOf(std::ranges::min(layout.fields, {}, sizeOf));
  bool isDense =
      layout.fields.size() * word == layout.size &&
      std::ranges::all_of(layout.fields, [&](const auto& field) { return field.type == layout.fields[0].type; });
  Expr count = Expr(at, bytes) / word;
  count.value()->name = "count";
  Builder kernel =
      openLaunch(at, "add_gradient", (count + (kThreadsPerBlock - 1)) / kThreadsPerBlock, kThreadsPerBlock);
  auto coordinate = [&](Opcode opcode) {
    return Expr(kernel, kernel.coordinate(opcode, 0)).cast(Opcode::ZExt, Type::I64);
  };
  Expr i = coordinate(Opcode::BlockIdx) * kThreadsPerBlock + coordinate(Opcode::ThreadIdx);
  i.value()->name = "i";

  auto add = [&](const Builder& b, Type type) {
    Value* sum = b.ptrAdd(to, i, word);
    b.store(sum, b.emit(Opcode::FAdd, {b.load(type, sum), b.load(type, b.ptrAdd(from, i, word))})).attributes.flags =
        flag::Gradient;
  };
  kernel.ifThen(i < i.with(count), [&](const Builder& inside) {
    if (isDense) return add(inside, layout.fields[0].type);
    Expr position =
        (Expr(inside, i) * word + Expr(inside, offset)).apply(Opcode::URem, static_cast<double>(layout.size));
    for (const Layout::Field& field : layout.fields)
      inside.ifThen(position.equals(static_cast<double>(field.offset)), [&](const Builder& b) { add(b, field.type); });
  });
}

void emitAddScalar(const Builder& at, Value* sum, Value* term) {
  Builder kernel = openLaunch(at, "add_scalar_gradient", at.integer(Type::I64, 1), 1);
  if (term->type() != Type::F64) term = kernel.cast(Opcode::FloatCast, term, Type::F64);
  kernel.emit(Opcode::AtomicAdd, {sum, term}, flag::Gradient);
}

}  // namespace unweave::autodiff
