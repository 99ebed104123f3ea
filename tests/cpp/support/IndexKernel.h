// Random kernels that index one buffer, to be run by Enumeration.h.
//
// Purely random arithmetic would defeat every analysis and so test none. A kernel therefore starts from its coordinates
// as digits, and takes the steps that real kernels take: it joins digits, splits them, guards them and loops over them.
// Each step is now and then slightly wrong, and some arguments are zero, negative or huge.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "ir/Builder.h"
#include "ir/Text.h"

namespace unweave::test {

/// The same numbers with every standard library.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int64_t below(size_t limit) { return static_cast<int64_t>(engine_() % limit); }
  bool chance(double probability) { return static_cast<double>(below(1000)) < 1000 * probability; }
  template <class Item>
  Item oneOf(std::initializer_list<Item> items) {
    return items.begin()[below(items.size())];
  }

 private:
  std::mt19937 engine_;
};

/// A host function with one launch, which loads and stores floats of `x` and may load indices from `table`.
class IndexKernel {
 public:
  explicit IndexKernel(unsigned seed)
      : host_(ir::parse(R"(func @f(%x: ptr<f32> noalias, %table: ptr<i32> noalias, %out: ptr<f32> noalias,
                                   %gx: i64, %gy: i64, %bx: i64, %by: i64, %n: i32, %m: i32, %k: i32, %l: i64) {
          launch %gx, %gy, 1:i64, %bx, %by, 1:i64, 0:i64 {
          }
        })")),
        dice_(seed),
        at_(ir::Builder::atEnd(launch().region())),
        isFlat_(dice_.chance(0.7)),
        slips_(dice_.oneOf({0.0, 0.03, 0.1})) {
    for (unsigned axis = 0; axis < (isFlat_ ? 1 : 2); ++axis) addCoordinates(axis);
    for (int64_t steps = dice_.below(5); steps > 0; --steps) step();
    while (digits_.size() > 1) {
      join();
      if (dice_.chance(0.1)) guard();
    }
    addAccesses(digits_[0]);
  }

  ir::Function& host() const { return *host_; }
  ir::Op& launch() const { return *collect(host_->body(), ir::Opcode::Launch).front(); }
  ir::Value* buffer() const { return host_->parameter(0); }

  /// Draws arguments. `x` is at address 0, and the other buffers are from kOtherBuffers up.
  std::vector<int64_t> drawArguments() {
    auto alongY = [&] { return isFlat_ && dice_.chance(0.9) ? 1 : 1 + dice_.below(3); };
    std::vector<int64_t> arguments = {
        0,       kOtherBuffers, 2 * kOtherBuffers, 1 + dice_.below(3), alongY(), dice_.oneOf({1, 2, 3, 4, 4, 6, 8}),
        alongY()};
    for (bool isWide : {false, false, false, true}) arguments.push_back(drawSize(isWide));
    return arguments;
  }

  std::string describe(const std::vector<int64_t>& arguments) const {
    return fmt::format("from gx on: {}\n{}", fmt::join(std::span(arguments).subspan(3), ", "), print(*host_));
  }

  static constexpr int64_t kOtherBuffers = int64_t{1} << 60;

 private:
  using Value = ir::Value;
  using Type = ir::Type;
  using enum ir::Opcode;

  /// If nothing slipped, it takes each value from 0 to count - 1.
  struct Digit {
    Value *value, *count;
  };

  int64_t drawSize(bool isWide) {
    if (dice_.chance(0.88)) return dice_.oneOf({1, 2, 2, 3, 4, 4, 5, 6, 8, 12});
    if (isWide && dice_.chance(0.5)) return dice_.oneOf({1, 2, 4, -2}) * (int64_t{1} << 31) + dice_.below(4);
    return dice_.oneOf({0, 0, -1, -3, 255, 1 << 16, 1 << 29, 1 << 30, INT32_MAX, INT32_MAX - 2, INT32_MIN});
  }

  bool slips() { return dice_.chance(slips_); }
  Value* constant(int64_t number) const { return at_.integer(Type::I32, number); }
  Value* size() { return dice_.chance(0.7) ? host_->parameter(7 + dice_.below(4)) : constant(dice_.oneOf({2, 3, 4})); }

  /// Usually the value itself.
  Value* roughly(Value* value) {
    if (!slips()) return value;
    return dice_.chance(0.4) ? size() : apply(Add, {value, constant(dice_.oneOf({-1, 1}))});
  }

  Value* convert(Value* value, Type type) {
    if (value->isConstant()) return at_.integer(type, value->asInteger());
    return at_.resize(value, type, dice_.chance(0.75));
  }

  /// In the wider of the two types. Braces fix the order in which the operands draw their random numbers.
  Value* apply(ir::Opcode opcode, const std::array<Value*, 2>& operands) {
    Type type = operands[0]->type() == Type::I64 ? Type::I64 : operands[1]->type();
    bool promises = (opcode == Add || opcode == Sub || opcode == Mul) && dice_.chance(0.4);
    return at_.emit(opcode, {convert(operands[0], type), convert(operands[1], type)},
                    promises ? ir::flag::NoSignedWrap : 0);
  }

  Digit take() {
    std::swap(digits_[dice_.below(digits_.size())], digits_.back());
    Digit digit = digits_.back();
    digits_.pop_back();
    return digit;
  }

  void addCoordinates(unsigned axis) {
    Type type = dice_.chance(0.7) ? Type::I32 : Type::I64;
    auto along = [&](ir::Opcode opcode) { return at_.resize(at_.coordinate(opcode, axis), type, false); };
    Digit thread{along(ThreadIdx), along(BlockDim)}, block{along(BlockIdx), along(GridDim)};
    lane_ = thread.value;
    if (dice_.chance(0.6)) return digits_.push_back(joined(block, thread));
    digits_.insert(digits_.end(), {thread, block});
  }

  void step() {
    using Self = IndexKernel;
    (this->*dice_.oneOf({&Self::join, &Self::split, &Self::split, &Self::guard, &Self::guard, &Self::guard, &Self::loop,
                         &Self::loop, &Self::stride, &Self::remap, &Self::pin}))();
    if (slips()) scramble();
  }

  Digit joined(Digit coarse, Digit fine) {
    Value* stride = dice_.chance(0.15) ? size() : roughly(fine.count);
    Value* start = stride->is(4) ? apply(Shl, {coarse.value, constant(2)}) : apply(Mul, {coarse.value, stride});
    return {apply(slips() ? Sub : Add, {start, fine.value}), apply(Mul, {coarse.count, stride})};
  }

  void join() {
    if (digits_.size() < 2) return;
    Digit coarse = take(), fine = take();
    digits_.push_back(slips() ? fine : joined(coarse, fine));
  }

  void split() {
    Digit whole = take();
    Value* divisor = size();
    bool isSigned = dice_.chance(0.6), byBits = divisor->is(4) && dice_.chance(0.5);
    Value* quotient = byBits ? apply(isSigned ? AShr : LShr, {whole.value, constant(2)})
                             : apply(isSigned ? SDiv : UDiv, {whole.value, divisor});
    Value* dividend = dice_.chance(0.1) ? lane_ : roughly(whole.value);
    Value* remainder = byBits              ? apply(And, {dividend, roughly(constant(3))})
                       : dice_.chance(0.1) ? apply(Sub, {dividend, apply(Mul, {quotient, divisor})})
                                           : apply(isSigned ? SRem : URem, {dividend, roughly(divisor)});
    Value* last = apply(SDiv, {apply(Sub, {whole.count, constant(1)}), divisor});
    digits_.insert(digits_.end(), {{quotient, apply(Add, {last, constant(1)})}, {remainder, divisor}});
  }

  Value* anyTest() {
    return apply(dice_.oneOf({SLt, SLe, ULt, Eq, Ne}), {digits_[dice_.below(digits_.size())].value, size()});
  }

  /// Goes on in the threads where the test is true, or else false.
  void enter(Value* test, bool truth = true) {
    if (slips()) test = at_.emit(dice_.oneOf({And, Or}), {test, anyTest()});
    if (dice_.chance(0.15)) test = at_.emit(Not, {test}), truth = !truth;
    at_ = ir::Builder::atEnd(at_.createIf(test).region(truth ? 0 : 1));
  }

  void guard() {
    Digit& digit = digits_[dice_.below(digits_.size())];
    Value* limit = size();
    bool isSigned = dice_.chance(0.7);
    ir::Opcode less = isSigned ? SLt : ULt, atMost = isSigned ? SLe : ULe;
    switch (dice_.below(6)) {
      case 0: enter(apply(atMost, {limit, digit.value}), false); break;
      case 1: enter(apply(atMost, {digit.value, apply(Sub, {limit, constant(1)})})); break;
      case 2:
        enter(apply(dice_.oneOf({less, atMost}), {limit, digit.value}));
        if (dice_.chance(0.7)) digit = {apply(Sub, {digit.value, limit}), apply(Sub, {digit.count, limit})};
        return;
      default: enter(apply(slips() ? atMost : less, {digit.value, limit}));
    }
    digit.count = limit;
  }

  /// Lets one value of a digit through.
  void pin() {
    if (digits_.size() < 2) return;
    Value* test = apply(slips() ? SLe : Eq, {digits_.back().value, dice_.chance(0.6) ? constant(0) : size()});
    digits_.pop_back();
    enter(test);
  }

  /// Goes on in the body of a loop, and returns its counter.
  ir::Carried enterLoop(Value* first, Value* limit, Value* step, bool countsDown) {
    ir::Opcode less = dice_.chance(0.75) ? SLt : ULt;
    if (slips()) less = less == SLt ? SLe : ULe;
    if (countsDown && dice_.chance(0.7)) less = less == SLt ? SLe : less;
    Type type = limit->type() == Type::I64 && dice_.chance(0.8) ? Type::I64 : first->type();
    first = convert(first, type), step = convert(step, type);
    auto goes = [&](Value* i) { return countsDown ? apply(less, {limit, i}) : apply(less, {i, limit}); };
    ir::Op& loop = at_.createLoop(slips() ? at_.boolean(true) : goes(first));
    ir::Carried counter = addCarried(loop, first);
    at_ = ir::Builder::atEnd(loop.region());
    counter.setNext(apply(countsDown ? Sub : Add, {counter.argument(), step}));
    Value* again = goes(counter.next());
    if (slips()) again = at_.emit(dice_.oneOf({And, And, Or}), {again, apply(Ne, {counter.next(), size()})});
    loop.region().yield().setOperand(0, again);
    return counter;
  }

  void loop() {
    Value *count = size(), *step = dice_.chance(0.8) ? constant(1) : size();
    ir::Carried counter = dice_.chance(0.75) ? enterLoop(roughly(constant(0)), count, step, false)
                                             : enterLoop(apply(Sub, {count, constant(1)}), constant(0), step, true);
    if (dice_.chance(0.75)) return digits_.push_back({counter.argument(), count});
    // A second induction, which steps over the whole of another digit.
    Digit start = take();
    ir::Builder body = std::exchange(at_, ir::Builder(counter.loop));
    Value* stride = convert(roughly(start.count), start.value->type());
    at_ = body;
    ir::Carried place = addCarried(counter.loop, start.value);
    place.setNext(apply(Add, {place.argument(), stride}));
    digits_.push_back({place.argument(), apply(Mul, {start.count, count})});
  }

  /// A grid-stride loop.
  void stride() {
    Digit start = take();
    Value* count = dice_.chance(0.5) ? size() : apply(Mul, {size(), size()});
    digits_.push_back({enterLoop(start.value, count, roughly(start.count), false).argument(), count});
  }

  void remap() {
    auto& [value, count] = digits_[dice_.below(digits_.size())];
    switch (dice_.below(6)) {
      case 0: value = apply(Sub, {apply(Sub, {count, constant(1)}), value}); break;
      case 1: value = apply(dice_.oneOf({Add, Sub}), {value, size()}); break;
      case 2: value = apply(dice_.oneOf({SMin, SMax, UMin, UMax}), {value, size()}); break;
      case 3: value = apply(dice_.oneOf({SRem, URem}), {apply(dice_.oneOf({Add, Sub}), {value, size()}), count}); break;
      default: value = convert(value, value->type() == Type::I32 ? Type::I64 : Type::I32);
    }
  }

  void scramble() {
    Value*& value = digits_[dice_.below(digits_.size())].value;
    Value* other = dice_.chance(0.5) ? size() : digits_[dice_.below(digits_.size())].value;
    Type type = value->type();
    switch (dice_.below(6)) {
      case 0: value = at_.load(Type::I32, at_.ptrAdd(host_->parameter(1), value, 4)); break;
      case 1: value = convert(convert(value, dice_.oneOf({Type::I8, Type::I16})), type); break;
      case 2: value = at_.emit(Select, {anyTest(), value, convert(other, type)}); break;
      default: value = apply(dice_.oneOf({Add, Sub, Mul, Xor, Or, And, SDiv, SRem, Shl, LShr, AShr}), {value, other});
    }
  }

  void addAccess(Value* index, int64_t scale, int64_t field) {
    Value* address = at_.ptrAdd(at_.ptrAdd(buffer(), index, scale), constant(field), 4);
    Type type = slips() ? Type::F64 : Type::F32;
    bool isLoad = dice_.chance(0.3);
    at_.store(isLoad ? host_->parameter(2) : address, isLoad ? at_.load(type, address) : at_.zero(type));
  }

  /// One element, its fields, its twin in another plane, or the same one twice.
  void addAccesses(Digit index) {
    int64_t kind = dice_.below(10), scale = kind < 2 || slips() ? 8 : 4;
    if (kind == 2 || kind == 3) {
      ir::Op& branch = at_.createIf(anyTest());
      at_ = ir::Builder::atEnd(branch.region(0));
      addAccess(index.value, scale, 0);
      at_ = ir::Builder::atEnd(branch.region(1));
      if (slips()) enter(anyTest());
      return addAccess(roughly(index.value), scale, 0);
    }
    addAccess(index.value, scale, 0);
    if (slips()) guard();
    if (kind < 2) addAccess(index.value, scale, slips() ? 2 : 1);
    if (kind == 4) addAccess(apply(Add, {index.value, roughly(index.count)}), scale, 0);
    if (kind == 5) addAccess(roughly(index.value), scale, 0);
  }

  std::unique_ptr<ir::Function> host_;
  Dice dice_;
  ir::Builder at_;
  bool isFlat_;
  double slips_;  ///< How often a step is wrong.
  std::vector<Digit> digits_;
  Value* lane_ = nullptr;
};

}  // namespace unweave::test
