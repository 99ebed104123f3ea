//   p = select c, d_w, q                 if c { atomic_add d_w + i, v }
//   atomic_add p + i, v          =>      else { atomic_add q + i, v }
#include "transform/kernel/SplitGradients.h"

#include <algorithm>

#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Clone.h"
#include "rewrite/build/Export.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;

namespace {

class Splitter {
 public:
  Splitter(Function& kernel, const Value* gradient) : kernel_(kernel), pointsTo_(kernel), gradient_(gradient) {}

  void run() {
    auto isMixed = [&](const Value* pointer) { return mayEnter(pointer) && !pointsTo_.of(pointer).single(); };
    for (Op* op : collect(kernel_.body(), [&](const Op& op) { return op.is(AtomicAdd) || op.is(Ne); })) {
      if (!isMixed(op->operand(0)) || (op->is(Ne) && mayEnter(op->operand(1)))) continue;
      auto part = [&](Part which) { return partOf(op->operand(0), which); };
      Builder at(*op);
      // So is a shadow told from a pointer that has none.
      if (op->is(Ne)) {
        op->replaceWith({at.emit(Or, {part(Enters), at.emit(Ne, {part(Outside), op->operand(1)})})});
        continue;
      }
      Op& branch = at.createIf(part(Enters));
      for (Part side : {Inside, Outside})
        Cloner(kernel_).clone(*op, Builder::atEnd(branch.region(side == Outside))).setOperand(0, part(side));
      op->erase();
    }
  }

 private:
  /// A pointer is `Enters ? Inside : Outside`.
  enum Part : uint8_t { Enters, Inside, Outside };

  bool mayEnter(const Value* pointer) const { return pointsTo_.of(pointer).contains(gradient_); }

  /// One that comes from memory or from a tape stays whole, as `Outside`.
  Value* partOf(Value* pointer, Part part) {
    bool isInside = mayEnter(pointer) && pointsTo_.of(pointer).single();
    if (mayEnter(pointer) && !isInside) {
      if (Op* step = pointer->definedBy(PtrAdd)) {
        Value* base = partOf(step->operand(0), part);
        if (part == Enters) return base;
        return Builder(*step).create(PtrAdd, {base, step->operand(1)}, {Type::Ptr}, step->attributes).result();
      }
      auto ofChoice = [&](const Builder&, Value* choice) { return partOf(choice, part); };
      if (Value* chosen = parts_[part].ofChosen(pointer, part == Enters ? Type::Bool : Type::Ptr, ofChoice))
        return chosen;
    }
    if (part == Enters) return kernel_.boolean(isInside);
    return isInside == (part == Inside) ? pointer : kernel_.undefined(Type::Ptr);
  }

  Function& kernel_;
  analysis::PointsTo pointsTo_;
  const Value* gradient_;
  std::array<rewrite::Companions, 3> parts_;
};

}  // namespace

void splitGradientAdditions(Function& kernel) {
  auto additions = collect(kernel.body(), [](const Op& op) { return op.is(AtomicAdd) && op.hasFlag(flag::Gradient); });
  if (additions.empty()) return;
  analysis::PointsTo pointsTo(kernel);
  std::erase_if(additions, [&](const Op* op) { return pointsTo.of(op->operand(0)).single(); });
  if (additions.empty()) return;
  Values gradients = kernel.body().arguments();
  std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(kernel);
  std::erase_if(gradients, [&](const Value* parameter) {
    auto reaches = [&](const Op* op) { return pointsTo.of(op->operand(0)).contains(parameter); };
    return !effects[parameter->index()].isOnlyAddedTo || std::ranges::none_of(additions, reaches);
  });
  for (const Value* gradient : gradients) Splitter(kernel, gradient).run();
}

}  // namespace unweave::transform
