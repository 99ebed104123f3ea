// Where an integer becomes a float again, or is stored as one, that float takes its derivative from a twin:
//
//   word = load p : i32                      word = load p : i32
//                                            upper = load p + 2 : bf16
//   x = bitcast (and word, 0xffff0000)  =>   x = surrogate (bitcast (and word, 0xffff0000)), (float_cast upper)
//
// A twin is a float or a double. It is near the value of its lane, and has the same sign.
#include "autodiff/bits/Unpack.h"

#include <algorithm>
#include <numeric>

#include "autodiff/Activity.h"
#include "autodiff/bits/PackedFloats.h"
#include "ir/Idioms.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// The bits of `integer` from `first` on, as many as `type` has.
Value* extract(const Builder& at, Value* integer, int first, Type type) {
  integer = bitsOf(at, integer);
  Value* bits = first > 0 ? Expr(at, integer).apply(LShr, first) : integer;
  bits = at.resize(bits, integerLike(type), false);
  if (first < 0) bits = Expr(at, bits).apply(Shl, -first);
  return isFloat(type) ? at.cast(Bitcast, bits, type) : bits;
}

/// The part of an access that starts at bit `first` and has this type.
Op& accessPart(const Builder& at, const Op& access, int first, Type type, Value* stored = nullptr) {
  Value* address = first == 0 ? access.operand(0) : at.ptrAdd(access.operand(0), at.integer(Type::I32, first / 8), 1);
  Attributes attributes = access.attributes;
  attributes.align = std::gcd(attributes.align != 0 ? attributes.align : byteSize(accessedType(access)), first / 8);
  if (attributes.align == byteSize(type)) attributes.align = 0;
  return stored ? at.create(Store, {address, stored}, {}, attributes) : at.create(Load, {address}, {type}, attributes);
}

Builder afterDefinitionOf(Value* value) {
  return value->op() ? Builder::after(*value->op()) : Builder::atStart(*value->region());
}

class Unpacker {
 public:
  explicit Unpacker(Function& function) : function_(function), lanes_(function) {}

  /// Nothing is replaced until all twins are made, since the lanes describe the function as it was.
  void run() {
    for (Op* op : collect(function_.body(), [](const Op&) { return true; })) visit(*op);
    for (auto [op, derivative] : derivatives_) {
      Op& surrogate = Builder::after(*op).create(Surrogate, {derivative, derivative}, {derivative->type()});
      op->result()->replaceUsesWith(surrogate.result());
      surrogate.setOperand(0, op->result());
    }
    for (auto [op, word] : replacements_) op->replaceWith(word ? Values{word} : Values{});
  }

 private:
  void visit(Op& op) {
    if (op.is(Load) && !lanes_.isPlain(op.result())) {
      if (std::vector<PackedFloat> lanes = lanes_.loadedBy(op); !lanes.empty())
        replacements_.emplace_back(&op, join(op, lanes));
    } else if (op.is(Store) && !lanes_.isPlain(op.operand(1))) {
      if (std::vector<PackedFloat> lanes = lanes_.storedBy(op); !lanes.empty()) split(op, lanes);
    } else if (op.is(Bitcast) && !lanes_.isWord(op.result())) {
      if (Value* twin = twinAs(op, op.operand(0), op.result()->type())) derivatives_.emplace_back(&op, twin);
    } else if (op.is(AtomicSMax) || op.is(AtomicSMin) || op.is(AtomicUMax) || op.is(AtomicUMin)) {
      offerAsFloat(op);
    } else if (op.isPure() && isInteger(op.result()->type()) &&
               lanes_.isStepwise(lanes_.provenance().of(op.result()))) {
      derivatives_.emplace_back(&op, function_.integer(op.result()->type(), 0));
    }
  }

  /// The twin of a whole integer, for use by `user`. Null if it needs none, or has none.
  Value* twinAs(Op& user, Value* integer, Type type) {
    PackedFloat lane{type, 0};
    if (lanes_.isPlain(integer) || !lane.fills(integer->type()) || !lanes_.sourceOf(integer, lane)) return nullptr;
    return converted(Builder(user), twinOf(integer, lane), type);
  }

  void offerAsFloat(Op& atomic) {
    Builder at(atomic);
    Value* bits = atomic.operand(1);
    Value* twin = twinAs(atomic, bits, derivativeType(bits->type()));
    if (!twin) return;
    atomic.setOperand(1,
                      at.cast(Bitcast, at.emit(Surrogate, {at.cast(Bitcast, bits, twin->type()), twin}), bits->type()));
  }

  Value* partOf(Op& load, PackedFloat lane) {
    Value*& part = parts_[{&load, lane}];
    if (!part) part = accessPart(Builder(load), load, lane.first, lane.type).result();
    return part;
  }

  /// A word that is put together from its floats leaves each of them read once, which spares its gradient an atomic.
  Value* join(Op& load, const std::vector<PackedFloat>& lanes) {
    Builder at(load);
    Type type = load.result()->type();
    Expr word(at, at.zero(integerLike(type)));
    for (PackedFloat lane : lanes) {
      Value* bits = at.cast(Bitcast, partOf(load, lane), integerLike(lane.type));
      word = word | word.with(at.resize(bits, word.type(), false)).apply(Shl, lane.first);
    }
    return isFloat(type) ? word.cast(Bitcast, type) : word;
  }

  void split(Op& store, const std::vector<PackedFloat>& lanes) {
    Builder at(store);
    Value* integer = store.operand(1);
    for (int first = 0; first < static_cast<int>(bitWidth(integer->type()));) {
      auto lane = std::ranges::find(lanes, first, &PackedFloat::first);
      Type type = lane != lanes.end() ? lane->type : Type::I16;
      Value* part = extract(at, integer, first, type);
      Value* twin =
          isFloat(type) ? converted(at, twinOf(integer, *lane), type) : extractAtSource(at, integer, first, type);
      accessPart(at, store, first, type, at.emit(Surrogate, {part, twin}));
      first += static_cast<int>(bitWidth(type));
    }
    replacements_.emplace_back(&store, nullptr);
  }

  /// As `extract`, but from before the bits were packed, so that they do not depend on their neighbours.
  Value* extractAtSource(const Builder& at, Value* integer, int first, Type type) const {
    if (first < 0) return extract(at, integer, first, type);
    BitRow row = lanes_.provenance().of(integer);
    std::span<const Bit> bits = std::span(row).subspan(first, bitWidth(type));
    if (std::ranges::all_of(bits, &Bit::isConstant)) {
      Bits constant = 0;
      for (size_t i = 0; i < bits.size(); ++i) constant |= Bits(bits[i].index) << i;
      return function_.constant(type, constant);
    }
    if (lanes_.isStepwise({bits.begin(), bits.end()}))
      return at.emit(Surrogate, {extract(at, integer, first, type), at.zero(type)});
    auto breaksRun = [](Bit a, Bit b) { return b != Bit{a.root, a.index + 1}; };
    if (std::ranges::adjacent_find(bits, breaksRun) != bits.end()) return extract(at, integer, first, type);
    return extract(at, bits[0].root, bits[0].index, type);
  }

  /// It is visible wherever the integer is.
  Value* twinOf(Value* integer, PackedFloat lane) {
    Type type = derivativeType(lane.type);
    if (integer->isLiteral()) {
      Bits bits = lane.first < 0 ? integer->bits() << -lane.first : integer->bits() >> lane.first;
      return function_.number(type, asDouble(truncated(bits, lane.type), lane.type));
    }
    if (auto found = twins_.find({integer, lane}); found != twins_.end()) return found->second;
    Builder at = afterDefinitionOf(integer);
    auto exact = [&] { return converted(at, extract(at, integer, lane.first, lane.type), type); };
    std::optional<PackedSource> source = lanes_.sourceOf(integer, lane);
    if (!source)
      return twins_[{integer, lane}] = converted(at, extractAtSource(at, integer, lane.first, lane.type), type);
    if (source->root == integer && source->lane == lane) return twins_[{integer, lane}] = twinOfRoot(integer, lane);

    Expr twin(at, twinOf(source->root, source->lane));
    if (source->sign == PackedSource::Sign::Replaced) twin = twin.apply(CopySign, twin.with(exact()));
    if (source->sign == PackedSource::Sign::Flipped) {
      auto signOf = [](Expr x) { return x.like(1).apply(CopySign, x); };
      twin = twin * (signOf(twin) * signOf(twin.with(exact())));
    }
    return twins_[{integer, lane}] = twin;
  }

  Value* twinOfRoot(Value* root, PackedFloat lane) {
    Type type = derivativeType(lane.type);
    if (root->isArgument()) return carry({*root->region()->parentOp(), root->index()}, lane).argument();
    Op& op = *root->op();
    Builder at = Builder::after(op);
    auto twin = [&](Value* operand) { return twinOf(operand, lane); };
    auto choose = [&](Value* condition, Value* a, Value* b) {
      Value* ifTrue = twin(a);
      return at.select(condition, ifTrue, twin(b));
    };
    switch (op.opcode()) {
      case Bitcast: return lanes_.isWord(op.operand(0)) ? twin(op.operand(0)) : converted(at, op.operand(0), type);
      case Load: return converted(at, partOf(op, lane), type);
      case Select: return choose(op.operand(0), op.operand(1), op.operand(2));
      case Surrogate: {
        Value* exact = converted(at, extract(at, op.operand(0), lane.first, lane.type), type);
        return at.emit(Surrogate, {exact, twin(op.operand(1))});
      }
      case If: {
        Value* ifTrue = twin(op.region(0).yield().operand(root->index()));
        return addIfResult(op, ifTrue, twin(op.region(1).yield().operand(root->index())));
      }
      case Loop: return op.result(twin(op.region().argument(root->index()))->index());
      default: break;
    }
    if (std::optional<MaskedChoice> choice = asMaskedChoice(op))
      return choose(Expr(at, choice->selector).apply(Ne, 0), choice->ifSet, choice->ifClear);
    Values operands = op.operands();
    operands[1] = twin(operands[1]);
    return at.emit(op.opcode(), operands);
  }

  /// The twin is known before its operands are asked for, since they may lead back to it.
  Carried carry(Carried integer, PackedFloat lane) {
    Carried twin = addCarried(integer.loop, function_.undefined(derivativeType(lane.type)));
    twins_[{integer.argument(), lane}] = twin.argument();
    twin.setInitial(twinOf(integer.initial(), lane));
    twin.setNext(twinOf(integer.next(), lane));
    return twin;
  }

  Function& function_;
  PackedFloats lanes_;
  std::map<std::pair<const Value*, PackedFloat>, Value*> twins_;
  std::map<std::pair<const Op*, PackedFloat>, Value*> parts_;
  std::vector<std::pair<Op*, Value*>> derivatives_, replacements_;
};

/// Whether any float could get into an integer, or into a float of another type.
bool reinterpretsFloats(const Function& function) {
  analysis::PointsTo pointsTo(function);
  std::map<const Value*, std::set<Type>> types;
  for (const Value* parameter : function.body().arguments())
    for (const Layout::Field& field : function.buffer(parameter->index()).layout.fields)
      types[parameter].insert(field.type);
  bool mayDo = false;
  walk(function.body(), [&](const Op& op) {
    mayDo |= op.is(Bitcast) || op.is(Copy);
    if (!op.isAccess()) return;
    for (const analysis::Target& target : pointsTo.of(op.operand(0)).targets) {
      std::set<Type>& seen = types[target.object];
      seen.insert(accessedType(op));
      mayDo |= seen.size() > 1 && std::ranges::any_of(seen, isFloat);
    }
  });
  return mayDo;
}

}  // namespace

void unpackFloats(Function& function) {
  if (reinterpretsFloats(function)) Unpacker(function).run();
}

void bypassFloatBits(Function& function) {
  std::vector<Op*> customRules = collect(function.body(), Opcode::Surrogate);
  unpackFloats(function);
  // The twin that carries a float's derivative has its value too.
  for (Op* surrogate : collect(function.body(), Opcode::Surrogate))
    if (isFloat(surrogate->result()->type()) && std::ranges::count(customRules, surrogate) == 0)
      surrogate->replaceWith({surrogate->operand(1)});
}

}  // namespace unweave::autodiff
