// A maximum is found first, without derivatives. Then each offer that equals it adds its derivative to a sum, and 1 to
// a count. Their quotient is the derivative of the maximum, so ties share evenly, whatever the order of the threads.
//
// A product's derivative comes from the sum of the logarithms of its factors. Zeros are counted and summed apart.
#include "autodiff/bits/Updates.h"

#include "autodiff/Activity.h"
#include "autodiff/Shadows.h"
#include "autodiff/kernel/Replay.h"
#include "ir/Clone.h"
#include "ir/Idioms.h"
#include "rewrite/build/Elementwise.h"
#include "rewrite/build/Export.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

Value* stopped(const Builder& at, Value* value) { return at.emit(Surrogate, {value, at.zero(value->type())}); }

Expr asFull(const Builder& at, Value* number) {
  return {at, isHalf(number->type()) ? at.cast(FloatCast, number, Type::F32) : number};
}

/// Arrays with one number for each float of an object. For halves they hold floats.
class Tables {
 public:
  explicit Tables(const Updates& updates) : type(derivativeType(updates.type)), updates_(updates) {}

  /// Zeros that last from `before` until `free` is called.
  Value* allocate(const Builder& before, Value* bytes, const std::string& what) {
    Attributes attributes{.flags = flag::Zeroed, .stride = byteSize(type)};
    return named(
        allocations_.emplace_back(before.create(Alloc, {sizeFor(before, bytes)}, {Type::Ptr}, attributes).result()),
        what);
  }

  Value* declareShared(const std::string& what) const {
    Op& array = *updates_.object->op();
    Builder at = Builder::after(array);
    return named(at.create(Shared, {sizeFor(at, array.operand(0))}, {Type::Ptr}, {.stride = byteSize(type)}).result(),
                 what);
  }

  void free(const Builder& at) const {
    for (Value* allocation : allocations_) at.create(Free, {allocation});
  }

  /// The position of the float at an address of the object.
  Value* indexOf(const Builder& at, Value* address) const {
    auto size = static_cast<int64_t>(byteSize(updates_.type));
    const Op* step = address->definedBy(PtrAdd);
    if (address == updates_.object) return at.zero(Type::I32);
    if (step && step->operand(0) == updates_.object && step->attributes.scale == size) return step->operand(1);
    auto number = [&](Value* pointer) { return Expr(at, at.cast(PtrToInt, pointer, Type::I64)); };
    Expr end = number(address);
    return (end - number(updates_.object)).apply(UDiv, static_cast<double>(size));
  }

  Value* cell(const Builder& at, Value* table, Value* index) const { return at.ptrAdd(table, index, byteSize(type)); }
  Expr read(const Builder& at, Value* table, Value* index) const { return {at, at.load(type, cell(at, table, index))}; }
  void add(const Builder& at, Value* table, Value* index, Value* term) const {
    at.emit(AtomicAdd, {cell(at, table, index), term});
  }

  /// The float at this position of the object, or of a copy of it.
  Value* element(const Builder& at, Value* array, Value* index) const {
    return at.ptrAdd(array, index, byteSize(updates_.type));
  }
  Expr readElement(const Builder& at, Value* array, Value* index) const {
    return asFull(at, at.load(updates_.type, element(at, array, index)));
  }
  void setElement(const Builder& at, Value* index, Value* value, Value* derivative) const {
    Value* result = at.emit(Surrogate, {value, derivative});
    at.store(element(at, updates_.object, index), converted(at, result, updates_.type));
  }

  Type type;

 private:
  Value* sizeFor(const Builder& at, Value* bytes) const { return type == updates_.type ? bytes : Expr(at, bytes) * 2; }
  Value* named(Value* table, const std::string& what) const {
    table->name = updates_.object->name + "_" + what;
    return table;
  }

  const Updates& updates_;
  Values allocations_;
};

/// The three tables of a maximum or a minimum.
struct Contest {
  const Tables& tables;
  Value *peaks, *sums, *counts;

  void enter(const Builder& at, Opcode atomic, Value* index, Value* operand) const {
    at.emit(atomic, {tables.element(at, peaks, index), stopped(at, operand)});
  }

  void ifWon(const Builder& at, Value* index, Value* offer, const std::function<void(const Builder&)>& body) const {
    Expr peak = tables.readElement(at, peaks, index);
    at.ifThen(peak.equals(asFull(at, offer)), body);
  }

  void claim(const Builder& at, Value* index, Value* offer) const {
    ifWon(at, index, offer, [&](const Builder& won) {
      tables.add(won, sums, index, asFull(won, offer));
      tables.add(won, counts, index, won.number(tables.type, 1));
    });
  }

  void settle(const Builder& at, Value* index, Expr initial) const {
    Expr peak = tables.readElement(at, peaks, index), ties = peak.equals(initial);
    Expr own = select(ties, peak.with(initial), peak.like(0)), sum = tables.read(at, sums, index) + own;
    Expr count = tables.read(at, counts, index);
    tables.setElement(at, index, peak, sum / select(ties, count + 1, count).apply(FMax, 1));
  }
};

Value* floatsIn(const Builder& at, Value* bytes, Type type) { return Expr(at, bytes).apply(UDiv, byteSize(type)); }

/// Runs the kernel ahead of itself, for nothing but the extrema.
void findPeaks(Op& launch, const Updates& updates, const Contest& contest) {
  Cloner cloner(launch.function());
  Op& firstPass = cloner.clone(launch, Builder(launch));
  firstPass.attributes.text = "find_" + contest.peaks->name;
  Replay replay(firstPass, analysis::PointsTo(launch.function()));
  for (const Op* original : updates.atomics) {
    Op& atomic = *cloner[original->result()]->op();
    Builder at(atomic);
    contest.enter(at, atomic.opcode(), contest.tables.indexOf(at, atomic.operand(0)), atomic.operand(1));
  }
  replay.confineEffects();
}

}  // namespace

Value* offeredBy(const Op& atomic) {
  if (atomic.is(AtomicFMax) || atomic.is(AtomicFMin) || atomic.is(AtomicFMul)) return atomic.operand(1);
  bool chooses = atomic.is(AtomicSMax) || atomic.is(AtomicSMin) || atomic.is(AtomicUMax) || atomic.is(AtomicUMin);
  const Op* cast = chooses ? atomic.operand(1)->definedBy(Bitcast) : nullptr;
  return cast ? cast->operand(0) : nullptr;
}

void shareExtrema(Op& launch, const Updates& updates, Value* bytes) {
  Builder before(launch), after = Builder::after(launch);
  Tables tables(updates);
  Contest contest{tables, tables.allocate(before, bytes, "peaks"), tables.allocate(before, bytes, "sums"),
                  tables.allocate(before, bytes, "counts")};
  Value* count = floatsIn(before, bytes, updates.type);
  rewrite::emitElementwise(before, "start_" + updates.object->name, count, [&](const Builder& at, Value* i) {
    Value* initial = at.load(updates.type, tables.element(at, updates.object, i));
    at.store(tables.element(at, contest.peaks, i), stopped(at, initial));
  });
  findPeaks(launch, updates, contest);
  for (Op* atomic : updates.atomics) {
    Builder at(*atomic);
    contest.claim(at, tables.indexOf(at, atomic->operand(0)), offeredBy(*atomic));
    atomic->erase();
  }
  rewrite::emitElementwise(after, "settle_" + updates.object->name, count, [&](const Builder& at, Value* i) {
    contest.settle(at, i, tables.readElement(at, updates.object, i));
  });
  tables.free(after);
}

void shareProducts(Op& launch, const Updates& updates, Value* bytes) {
  Builder before(launch), after = Builder::after(launch);
  Tables tables(updates);
  Value *products = tables.allocate(before, bytes, "products"), *logs = tables.allocate(before, bytes, "logs");
  Value *counts = tables.allocate(before, bytes, "zero_counts"), *zeros = tables.allocate(before, bytes, "zeros");
  Value *squares = tables.allocate(before, bytes, "zero_squares"), *count = floatsIn(before, bytes, updates.type);
  rewrite::emitElementwise(before, "start_" + updates.object->name, count, [&](const Builder& at, Value* i) {
    at.store(tables.cell(at, products, i), at.number(tables.type, 1));
  });
  for (Op* atomic : updates.atomics) {
    Builder at(*atomic);
    Value *index = tables.indexOf(at, atomic->operand(0)), *factor = asFull(at, atomic->operand(1));
    Op& choice = at.createIf(Expr(at, factor).equals(0));
    Builder zero = Builder::atEnd(choice.region(0)).at(at.location),
            other = Builder::atEnd(choice.region(1)).at(at.location);
    tables.add(zero, counts, index, zero.number(tables.type, 1));
    tables.add(zero, zeros, index, factor);
    tables.add(zero, squares, index, zero.emit(FMul, {factor, factor}));
    other.emit(AtomicFMul, {tables.cell(other, products, index), stopped(other, factor)});
    tables.add(other, logs, index, Expr(other, factor).apply(FAbs).apply(Log));
    atomic->erase();
  }
  rewrite::emitElementwise(after, "settle_" + updates.object->name, count, [&](const Builder& at, Value* i) {
    Expr initial = tables.readElement(at, updates.object, i), product = tables.read(at, products, i);
    Expr log = tables.read(at, logs, i), n = tables.read(at, counts, i), z = tables.read(at, zeros, i);
    // The product of the zeros, as far as second derivatives can tell.
    Expr pair = 0.5 * (z * z - tables.read(at, squares, i));
    Expr ofZeros = select(n.equals(0), n.like(1), select(n.equals(1), z, select(n.equals(2), pair, n.like(0))));
    Expr result = initial * (product * log.like(0).apply(Surrogate, log).apply(Exp) * ofZeros);
    tables.setElement(at, i, result, result);
  });
  tables.free(after);
}

void shareExtremaInBlock(Op& barrier, const Updates& updates) {
  struct Offer {
    Opcode atomic;
    Value *isMade, *index, *operand, *number, *initial = nullptr;
  };
  Tables tables(updates);
  Contest contest{tables, tables.declareShared("peaks"), tables.declareShared("sums"), tables.declareShared("counts")};
  std::vector<Offer> offers;
  for (Op* atomic : updates.atomics) {
    Builder at(*atomic);
    auto exported = [&](Value* value) {
      return rewrite::passOut(atomic->parent(), barrier.parent(), value, at.zero(value->type()));
    };
    offers.push_back({atomic->opcode(), exported(at.boolean(true)), exported(tables.indexOf(at, atomic->operand(0))),
                      exported(atomic->operand(1)), exported(offeredBy(*atomic))});
    atomic->erase();
  }

  Builder at(barrier);
  auto phase = [&](const std::function<void(const Builder&, const Offer&)>& step) {
    at.create(Barrier, {});
    for (const Offer& offer : offers) at.ifThen(offer.isMade, [&](const Builder& b) { step(b, offer); });
  };
  phase([&](const Builder& b, const Offer& offer) {
    Value* initial = b.load(updates.type, tables.element(b, updates.object, offer.index));
    b.store(tables.element(b, contest.peaks, offer.index), stopped(b, initial));
    for (Value* table : {contest.sums, contest.counts})
      b.store(tables.cell(b, table, offer.index), b.zero(tables.type));
  });
  phase([&](const Builder& b, const Offer& offer) { contest.enter(b, offer.atomic, offer.index, offer.operand); });
  phase([&](const Builder& b, const Offer& offer) { contest.claim(b, offer.index, offer.number); });
  for (Offer& offer : offers) {
    auto read = [&](const Builder& b) { return Values{tables.readElement(b, updates.object, offer.index)}; };
    offer.initial = at.ifElse(offer.isMade, read, [&](const Builder& b) { return Values{b.zero(tables.type)}; })[0];
  }
  phase([&](const Builder& b, const Offer& offer) { contest.settle(b, offer.index, {b, offer.initial}); });
}

}  // namespace unweave::autodiff
