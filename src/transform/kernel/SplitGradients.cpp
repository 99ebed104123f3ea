//   p = select c, d_w, q                 if c { atomic_add d_w + i, v }
//   atomic_add p + i, v          =>      else { atomic_add q + i, v }
#include "transform/kernel/SplitGradients.h"

#include <algorithm>

#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Clone.h"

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
      Parts parts = partsOf(op->operand(0));
      Builder at(*op);
      // So is a shadow told from a pointer that has none.
      if (op->is(Ne)) {
        op->replaceWith({at.emit(Or, {parts[Enters], at.emit(Ne, {parts[Outside], op->operand(1)})})});
        continue;
      }
      Op& branch = at.createIf(parts[Enters]);
      for (Part part : {Inside, Outside})
        Cloner(kernel_).clone(*op, Builder::atEnd(branch.region(part == Outside))).setOperand(0, parts[part]);
      op->erase();
    }
  }

 private:
  /// A pointer is `Enters ? Inside : Outside`.
  enum Part : uint8_t { Enters, Inside, Outside };
  using Parts = std::array<Value*, 3>;

  bool mayEnter(const Value* pointer) const { return pointsTo_.of(pointer).contains(gradient_); }

  template <class Make>
  static Parts each(Make make) {
    return {make(Enters), make(Inside), make(Outside)};
  }

  /// One that comes from memory or from a tape stays whole, as `Outside`.
  Parts partsOf(Value* pointer) {
    if (auto found = parts_.find(pointer); found != parts_.end()) return found->second;
    Value* none = kernel_.undefined(Type::Ptr);
    Parts parts = {kernel_.boolean(false), none, pointer};
    if (!mayEnter(pointer)) return parts;
    if (pointsTo_.of(pointer).single()) return {kernel_.boolean(true), pointer, none};
    Op& op = *pointer->definer();
    Builder at(op);
    if (op.is(Loop)) {
      carryParts({op, pointer->index()});
      return parts_.at(pointer);
    }
    if (op.is(PtrAdd)) {
      parts = partsOf(op.operand(0));
      for (Part part : {Inside, Outside})
        parts[part] = at.create(PtrAdd, {parts[part], op.operand(1)}, {Type::Ptr}, op.attributes).result();
    } else if (op.is(Select) || op.is(If)) {
      auto arm = [&](size_t i) {
        return op.is(If) ? op.region(i).yield().operand(pointer->index()) : op.operand(i + 1);
      };
      Parts first = partsOf(arm(0)), second = partsOf(arm(1));
      parts = each([&](Part part) {
        return op.is(If) ? addIfResult(op, first[part], second[part])
                         : at.select(op.operand(0), first[part], second[part]);
      });
    }
    return parts_[pointer] = parts;
  }

  /// The loop takes all the parts before any is asked for, because each may depend on itself.
  void carryParts(Carried pointer) {
    size_t first = pointer.loop.numResults();
    for (Type type : {Type::Bool, Type::Ptr, Type::Ptr}) addCarried(pointer.loop, kernel_.undefined(type));
    auto carried = [&](Part part) { return Carried{pointer.loop, first + part}; };
    parts_[pointer.argument()] = each([&](Part part) { return carried(part).argument(); });
    parts_[pointer.result()] = each([&](Part part) { return carried(part).result(); });
    Parts initial = partsOf(pointer.initial()), next = partsOf(pointer.next());
    for (Part part : {Enters, Inside, Outside}) {
      carried(part).setInitial(initial[part]);
      carried(part).setNext(next[part]);
    }
  }

  Function& kernel_;
  analysis::PointsTo pointsTo_;
  const Value* gradient_;
  std::unordered_map<const Value*, Parts> parts_;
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
