#include "autodiff/checkpoint/Storage.h"

#include <algorithm>

#include "ir/Idioms.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;

namespace {

/// A thread's part of a shared array is seldom larger: it usually fills a few elements of a tile.
constexpr int64_t kLocalPartBytes = 32;

}  // namespace

std::string storageName(const std::string& name, const std::string& role) {
  return name.empty() ? role : name + "_" + role;
}

Op& Storage::scratch(Type type, Value* count, const std::string& name) const {
  Builder at = host();
  Op& op = at.create(Opcode::Alloc, {Expr(at, count) * byteSize(type)}, {Type::Ptr}, {.stride = byteSize(type)});
  op.result()->name = name;
  Builder::after(launch_).create(Opcode::Free, {op.result()});
  return op;
}

Value* Storage::volume(unsigned firstOperand) const {
  Builder at = host();
  auto along = [&](unsigned axis) { return Expr(at, launch_.operand(firstOperand + axis)); };
  return along(0) * along(1) * along(2);
}

Value* Storage::wordsIn(Value* object, Type word) const {
  Builder at = host();
  Value* bytes = object->isArgument() ? at.emit(Opcode::Extent, {object}) : object->op()->operand(0);
  if (bytes->isConstant()) return at.integer(Type::I64, bytes->asInteger() / byteSize(word));
  return Expr(at, bytes).apply(Opcode::UDiv, byteSize(word));
}

void Storage::define(Value* array, Type word) {
  if (!defined_.insert(array).second) return;
  Value* words = host().resize(wordsIn(array, word), Type::I32, false);
  Builder at = Builder::after(*array->op());
  Value* first = at.linearIndex(Opcode::ThreadIdx);
  at.forRange(first, words, at.threadsPerBlock(), [&](const Builder& inside, Value* i) {
    inside.store(inside.ptrAdd(array, i, byteSize(word)), inside.zero(word));
  });
  at.create(Opcode::Barrier, {});
}

Column::Column(const Storage& storage, Type type, unsigned slots, const std::string& name)
    : type_(type),
      stored_(storedType(type)),
      name_(name),
      array_(declareLocal(storage.start(), stored_, slots, storageName(name, "saved"))) {}

void Column::store(const Builder& at, Value* slot, Value* value) const {
  Value* address = at.ptrAdd(array_, slot, byteSize(stored_));
  at.store(address, at.resize(value, stored_, false));
}

Value* Column::load(const Builder& at, Value* slot) const {
  Value* value = loadAny(at, type_, at.ptrAdd(array_, slot, byteSize(stored_)));
  value->name = name_;
  return value;
}

ArrayCopies::ArrayCopies(Storage& storage, Value* array, Type word, unsigned slots) : array_(array), word_(word) {
  Builder host = storage.host();
  int64_t part = bytesPerThread(array) / byteSize(word);
  words_ = host.resize(storage.wordsIn(array, word), Type::I32, false);
  wordsPerSlot_ = host.integer(Type::I32, part);
  copies_ = declareLocal(storage.start(), word, part * slots, storageName(array->name, "saved"));
  if (!array->op()->operand(0)->is(static_cast<double>(bytesPerThread(array)))) spillIfTooLarge(storage, slots);
}

int64_t ArrayCopies::bytesPerThread(const Value* array) {
  const Value* bytes = array->op()->operand(0);
  if (array->definedBy(Opcode::Local)) return bytes->asInteger();
  return bytes->isConstant() ? std::min(bytes->asInteger(), kLocalPartBytes) : kLocalPartBytes;
}

void ArrayCopies::spillIfTooLarge(Storage& storage, unsigned slots) {
  storage.define(array_, word_);
  Builder host = storage.host();
  Expr threads(host, storage.threadsPerBlock()), words(host, storage.wordsIn(array_, word_));
  Expr part = (words + threads - 1) / threads;
  Expr fits = (part <= static_cast<double>(wordsPerSlot_->asInteger())).apply(Opcode::Specialize);
  Expr total = threads * threads.with(storage.blocks()) * part * slots;
  Value* scratch =
      storage.scratch(word_, select(fits, total.like(0), total), storageName(array_->name, "spilled")).result();
  fits.value()->name = storageName(array_->name, "fits");
  part.value()->name = storageName(array_->name, "part");

  Builder at = Builder::after(*copies_->op());
  Value* own = at.ptrAdd(scratch, Expr(at, threadInGrid(at)) * part * slots, byteSize(word_));
  copies_ = at.select(fits, copies_, own);
  copies_->name = storageName(array_->name, "copies");
  wordsPerSlot_ = at.select(fits, wordsPerSlot_, at.resize(part, Type::I32, true));
}

void ArrayCopies::copyAll(const Builder& at, const std::vector<ArrayCopies>& arrays, Value* slot, Way way) {
  bool isShared = std::ranges::any_of(arrays, &ArrayCopies::isShared);
  if (isShared) at.create(Opcode::Barrier, {});
  for (const ArrayCopies& array : arrays) array.copy(at, slot, way);
  if (isShared) at.create(Opcode::Barrier, {});
}

void ArrayCopies::copy(const Builder& at, Value* slot, Way way) const {
  bool saves = way == Way::Save;
  Value* first = isShared() ? at.linearIndex(Opcode::ThreadIdx) : at.zero(Type::I32);
  Value* step = isShared() ? at.threadsPerBlock() : at.integer(Type::I32, 1);
  Value* start = at.emit(Opcode::Mul, {slot, wordsPerSlot_}, flag::NoSignedWrap);
  at.forRange(first, words_, step, [&](const Builder& inside, Value* i) {
    Carried place = addCarried(*inside.position().parentOp(), start);
    Value* original = inside.ptrAdd(array_, i, byteSize(word_));
    Value* copy = inside.ptrAdd(copies_, place.argument(), byteSize(word_));
    inside.store(saves ? copy : original, inside.load(word_, saves ? original : copy));
    place.setNext(inside.emit(Opcode::Add, {place.argument(), inside.integer(Type::I32, 1)}, flag::NoSignedWrap));
  });
}

}  // namespace unweave::autodiff::checkpoint
