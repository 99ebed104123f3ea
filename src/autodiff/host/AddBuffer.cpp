#include "autodiff/host/AddBuffer.h"

#include <algorithm>

#include "autodiff/Shadows.h"
#include "ir/Expr.h"
#include "rewrite/build/Elementwise.h"

namespace unweave::autodiff {

using namespace ir;

void emitAddBuffer(const Builder& at, Value* to, Value* from, Value* bytes, const Layout& layout, Value* offset,
                   bool clears) {
  auto sizeOf = [](const Layout::Field& field) { return byteSize(field.type); };
  unsigned word = sizeOf(std::ranges::min(layout.fields, {}, sizeOf));
  bool isDense =
      layout.fields.size() * word == layout.size &&
      std::ranges::all_of(layout.fields, [&](const auto& field) { return field.type == layout.fields[0].type; });
  uint64_t filled = 0;
  for (const Layout::Field& field : layout.fields) filled += sizeOf(field);
  if (word == byteSize(Type::F16) && filled > layout.size)
    refuse(at.location, "cannot differentiate a copy of memory that holds halves among other floats",
           "give each type an allocation of its own");
  rewrite::emitElementwise(at, "add_gradient", Expr(at, bytes) / word, [&](const Builder& inside, Value* i) {
    auto add = [&](const Builder& b, Type type) {
      Value* sum = b.ptrAdd(to, i, word);
      Value* source = b.ptrAdd(from, i, word);
      Value* term = accessShadow(b, Opcode::Load, {source}, type);
      if (clears && isDense) accessShadow(b, Opcode::Store, {source, b.zero(term->type())}, type);
      accessShadow(b, Opcode::AtomicAdd, {sum, term, b.boolean(true)}, type, {.flags = flag::Gradient});
    };
    if (isDense) return add(inside, layout.fields[0].type);
    Expr position =
        (Expr(inside, i) * word + Expr(inside, offset)).apply(Opcode::URem, static_cast<double>(layout.size));
    for (const Layout::Field& field : layout.fields)
      inside.ifThen(position.equals(static_cast<double>(field.offset)), [&](const Builder& b) { add(b, field.type); });
  });
  if (clears && !isDense) at.create(Opcode::Fill, {from, at.zero(Type::I8), bytes});
}

void emitAddScalar(const Builder& at, Value* sum, Value* term) {
  Builder kernel = rewrite::openLaunch(at, "add_scalar_gradient", at.integer(Type::I64, 1), 1);
  if (term->type() != Type::F64) term = kernel.cast(Opcode::FloatCast, term, Type::F64);
  kernel.emit(Opcode::AtomicAdd, {sum, term}, flag::Gradient);
}

}  // namespace unweave::autodiff
