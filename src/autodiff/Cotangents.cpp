// Which cotangents are given is often known only after the forward run, whose residuals belong to one backward
// function. So that function is changed, instead of being made again:
//
//   g = load d_y[i]        =>    g = if has_d_y { load d_y[i] } else { 0 }
//   copy taken, d_y        =>    if has_d_y { copy taken, d_y } else { fill taken, 0 }
//
// Where `has_d_y` is the constant false, the simplifier then removes what only that cotangent fed.
#include "autodiff/Cotangents.h"

#include <algorithm>
#include <set>

#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "autodiff/DerivativeFunction.h"
#include "autodiff/host/AddBuffer.h"
#include "rewrite/build/Export.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// Makes the reads of one cotangent depend on a boolean of the host.
class ReadGuards {
 public:
  ReadGuards(const Value* cotangent, Value* isGiven)
      : cotangent_(cotangent), isGiven_(isGiven), function_(cotangent->region()->function()), pointsTo_(function_) {}

  /// Returns false if some read stays as it was.
  bool run() {
    for (Op* read : collect(function_.body(), [](const Op& op) { return op.is(Load) || op.is(Copy); })) {
      Value* source = read->operand(read->is(Copy) ? 1 : 0);
      if (!pointsTo_.of(source).contains(cotangent_)) continue;
      Op& choice = Builder(*read).createIf(isReadable(source));
      Builder otherwise = Builder::atEnd(choice.region(1)).at(read->location);
      read->moveBefore(choice.region(0).yield());
      if (read->is(Load)) {
        rewrite::exportFrom(choice.region(0), read->result(), otherwise.zero(read->result()->type()));
      } else {
        otherwise.create(Fill, {read->operand(0), otherwise.zero(Type::I8), read->operand(2)}, {}, read->attributes);
      }
    }
    return isComplete_;
  }

 private:
  Value* isReadable(Value* pointer) {
    const analysis::PointsToSet& address = pointsTo_.of(pointer);
    if (!address.contains(cotangent_)) return function_.boolean(true);
    if (address.single()) return isGiven_;
    if (pointer->definedBy(PtrAdd) || pointer->definedBy(Restrict)) return isReadable(pointer->op()->operand(0));
    auto ofChoice = [&](const Builder&, Value* choice) { return isReadable(choice); };
    if (Value* chosen = companions_.ofChosen(pointer, Type::Bool, ofChoice)) return chosen;
    isComplete_ = false;
    return function_.boolean(true);
  }

  const Value* cotangent_;
  Value* isGiven_;
  Function& function_;
  analysis::PointsTo pointsTo_;
  rewrite::Companions companions_;
  bool isComplete_ = true;
};

/// The sweep copies a cotangent that it will take from. If it does nothing else to the copy, that stays zero too.
void dropCopies(const Value* cotangent) {
  Function& function = cotangent->region()->function();
  analysis::PointsTo pointsTo(function);
  std::vector<Op*> ops = collect(function.body(), [](const Op& op) { return op.has(trait::Reads | trait::Writes); });
  auto copiesIt = [&](const Op* op) { return op->is(Copy) && pointsTo.of(op->operand(1)).single() == cotangent; };
  for (Op* copy : collect(function.body(), [&](const Op& op) { return copiesIt(&op); })) {
    const Value* taken = pointsTo.of(copy->operand(0)).single();
    auto touchesIt = [&](const Op* op) {
      auto leadsThere = [&](const Value* pointer) { return pointsTo.of(pointer).contains(taken); };
      return op != copy && std::ranges::any_of(op->operands(), leadsThere);
    };
    auto findsZero = [&](const Op* op) {
      const analysis::PointsToSet& address = pointsTo.of(op->operand(0));
      auto isZero = [&](const analysis::Target& target) {
        return target.object == taken || target.object == cotangent;
      };
      return (op->is(Load) || (op->is(AtomicExchange) && op->operand(1)->is(0))) && !address.isUnknown &&
             std::ranges::all_of(address.targets, isZero);
    };
    std::vector<Op*> users;
    std::ranges::copy_if(ops, std::back_inserter(users), touchesIt);
    if (!taken || !taken->definedBy(Alloc) || !std::ranges::all_of(users, findsZero)) continue;
    std::erase_if(ops, touchesIt);
    for (Op* user : users) user->replaceWith({function.constant(user->result()->type(), 0)});
  }
}

}  // namespace

void stopUnwantedGradients(Function& entry, const Request& request) {
  std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(entry);
  std::set<const Value*> unwanted;
  for (const Value* buffer : entry.body().arguments()) {
    unsigned index = buffer->index();
    bool isWanted = contains(request.inputs, index) || contains(request.outputs, index);
    if (effects[index].isWritten && !effects[index].isRead && !isWanted) unwanted.insert(buffer);
  }
  if (unwanted.empty()) return;
  analysis::PointsTo pointsTo(entry);
  for (Op* write : collect(entry.body(), &Op::stores)) {
    Value* value = write->operand(1);
    if (!isFloat(value->type()) || value->isLiteral() || !analysis::launchAround(*write) ||
        !unwanted.contains(pointsTo.of(write->operand(0)).single()))
      continue;
    Builder at(*write);
    write->setOperand(1, at.emit(Surrogate, {value, at.zero(value->type())}));
  }
}

void allowNullCotangents(Function& backward, const Parameters& outputs) {
  for (unsigned output : outputs) {
    Value* cotangent = derivativeOf(backward.parameter(output));
    Builder start = Builder::atStart(backward.body()).at({});
    Value* isGiven = start.emit(Ne, {cotangent, start.zero(Type::Ptr)});
    isGiven->name = "has_" + cotangent->name;
    if (ReadGuards(cotangent, isGiven).run()) continue;
    Builder::atEnd(Builder::after(*isGiven->op()).createIf(isGiven).region(1))
        .create(Fail, {}, {},
                {.text = cotangent->name + " is reached through a pointer in memory, and may not be null."});
  }
}

void dropCotangents(Function& backward, const Parameters& outputs) {
  for (unsigned output : outputs) {
    Value *primal = backward.parameter(output), *cotangent = derivativeOf(primal);
    dropCopies(cotangent);
    if (!ReadGuards(cotangent, backward.boolean(false)).run()) continue;
    for (Op* user : std::vector(cotangent->users()))
      if (user->is(Extent)) user->setOperand(0, primal);
    cotangent->replaceUsesWith(backward.constant(Type::Ptr, 0));
  }
}

void dropCotangentsOfInputs(Function& backward, const Parameters& buffers, bool overwrites) {
  for (unsigned index : buffers) {
    Value *primal = backward.parameter(index), *gradient = derivativeOf(primal);
    Builder start = Builder::atStart(backward.body()).at(backward.location);
    Value* bytes = start.emit(Extent, {primal});
    if (overwrites) {
      start.create(Fill, {gradient, start.zero(Type::I8), bytes});
      continue;
    }
    Builder end = Builder::atEnd(backward.body()).at(backward.location);
    const Layout& layout = backward.buffer(index).layout;
    Attributes attributes{.flags = flag::Zeroed, .stride = static_cast<int64_t>(layout.size)};
    Value* own = start.create(Alloc, {bytes}, {Type::Ptr}, attributes).result();
    own->name = gradient->name;
    for (Op* user : std::vector(gradient->users()))
      if (user->is(Extent)) user->replaceWith({bytes});
    gradient->replaceUsesWith(own);
    Layout floats = layout;
    std::erase_if(floats.fields, [](const Layout::Field& field) { return !isFloat(field.type); });
    emitAddBuffer(end, gradient, own, bytes, floats, end.zero(Type::I64), false);
    end.create(Free, {own});
  }
}

}  // namespace unweave::autodiff
