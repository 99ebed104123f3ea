#include "autodiff/checkpoint/UndoLog.h"

#include <fmt/core.h>

#include "analysis/memory/PointsTo.h"
#include "ir/Idioms.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;

namespace {

constexpr Type kLink = Type::I32;
constexpr double kMostWords = INT32_MAX - 1;

Value* loadAfresh(const Builder& at, Type type, Value* address) {
  return at.create(Opcode::Load, {address}, {type}, {.flags = flag::Volatile}).result();
}

Builder where(const Builder& at, Value* condition) {
  return Builder::atEnd(at.createIf(condition).region(0)).at(at.location);
}

}  // namespace

UndoLog::UndoLog(Storage& storage, Value* object, Type word)
    : object_(object), word_(word), words_(storage.wordsIn(object, word)) {
  Builder host = storage.host();
  host.ifThen(Expr(host, words_) > kMostWords, [&](const Builder& tooLarge) {
    std::string cause = fmt::format("cannot checkpoint '{}', which has 2^31 elements or more", object->name);
    tooLarge.create(Opcode::Fail, {}, {}, {.text = cause + ": launch on parts of it, or write to another array"});
  });
  if (analysis::isShared(object)) storage.define(object, word);
  Expr instances(host, analysis::isGlobal(object) ? host.integer(Type::I64, 1) : storage.blocks());
  if (analysis::isLocal(object)) instances = instances * instances.with(storage.threadsPerBlock());
  instances_ = instances;
  entries_ = host.emit(Opcode::Mul, {instances * instances.with(words_), instances.like(levels_)})->op();

  old_ = storage.scratch(word, entries_->result(), storageName(object->name, "old")).result();
  links_ = storage.scratch(kLink, entries_->result(), storageName(object->name, "links")).result();
  heads_ = declareLocal(storage.start(), kLink, 0, storageName(object->name, "written"));
  if (!analysis::isLocal(object))
    marks_ = storage.scratch(kLink, instances * instances.with(words_), storageName(object->name, "read")).result();
  for (const Value* empty : {links_, heads_, marks_})
    if (empty) empty->op()->attributes.flags |= flag::Zeroed;
}

void UndoLog::reserve(const Op& owner, unsigned count) {
  if (!firstLevels_.try_emplace(&owner, levels_).second) return;
  levels_ += count;
  entries_->setOperand(1, owner.function().integer(Type::I64, levels_));
  heads_->op()->setOperand(0, owner.function().integer(Type::I64, levels_ * byteSize(kLink)));
}

Value* UndoLog::firstLevel(const Op& owner) const {
  return owner.function().integer(Type::I32, firstLevels_.at(&owner));
}

std::pair<Value*, Value*> UndoLog::entryOf(const Builder& at, Value* index, Value* level) const {
  auto wide = [&](Value* value) { return Expr(at, at.resize(value, Type::I64, true)); };
  Expr row = wide(level) * wide(instances_);
  if (analysis::isShared(object_)) row = row + wide(at.linearIndex(Opcode::BlockIdx));
  if (analysis::isLocal(object_)) row = row + wide(threadInGrid(at));
  Expr entry = row * wide(words_);
  entry = entry + wide(index);
  return {at.ptrAdd(old_, entry, byteSize(word_)), at.ptrAdd(links_, entry, byteSize(kLink))};
}

std::pair<Builder, Values> UndoLog::wordsOf(const Builder& at, const Op& access, bool mayMiss) const {
  Expr address(at, at.cast(Opcode::PtrToInt, access.operand(0), Type::I64));
  Expr first = (address - address.with(object_).cast(Opcode::PtrToInt, Type::I64)).apply(Opcode::UDiv, byteSize(word_));
  Builder inside = mayMiss ? where(at, first.apply(Opcode::ULt, first.with(words_))) : at;
  Expr index = Expr(inside, first).cast(Opcode::Trunc, kLink);
  Values words;
  for (unsigned i = 0; i * byteSize(word_) < byteSize(accessedType(access)); ++i) words.push_back(index + i);
  return {inside, words};
}

Value* UndoLog::markOf(const Builder& at, Value* index) const {
  Expr entry(at, at.resize(index, Type::I64, true));
  if (analysis::isShared(object_)) entry = entry + entry.with(at.linearIndex(Opcode::BlockIdx)) * entry.with(words_);
  return at.ptrAdd(marks_, entry, byteSize(kLink));
}

/// With one on each side, a thread that sees a mark also sees the value that was read.
void UndoLog::fence(const Builder& at) const {
  at.create(Opcode::Fence, {}, {}, {.flags = analysis::isShared(object_) ? flag::BlockScope : flag::Set{}});
}

void UndoLog::markRead(Op& load, bool mayMiss) const {
  if (!marks_) return;
  auto [at, words] = wordsOf(Builder::after(load), load, mayMiss);
  for (Value* index : words) {
    Value* mark = markOf(at, index);
    Builder first = where(at, Expr(at, loadAfresh(at, kLink, mark)).equals(0));
    fence(first);
    first.emit(Opcode::AtomicOr, {mark, first.integer(kLink, 1)});
  }
}

Builder UndoLog::whereReadWordChanges(const Builder& at, const Op& store, const Values& words) const {
  Expr marks(at, at.zero(kLink));
  for (Value* index : words) marks = marks | marks.with(loadAfresh(at, kLink, markOf(at, index)));
  Builder read = where(at, marks.apply(Opcode::Ne, 0));
  fence(read);
  Value* old = loadAfresh(read, store.operand(1)->type(), store.operand(0));
  old->op()->attributes.align = store.attributes.align;
  return where(read, read.emit(Opcode::Ne, {bitsOf(read, old), bitsOf(read, store.operand(1))}));
}

void UndoLog::note(Op& write, Value* level, bool mayMiss) const {
  auto [at, words] = wordsOf(Builder(write), write, mayMiss);
  if (marks_ && !write.isAtomic()) at = whereReadWordChanges(at, write, words);
  for (Value* index : words) noteWord(at, index, level, write.isAtomic());
}

/// Where threads write a word at once, the one that claims it has read it before any of the others goes on to write.
void UndoLog::noteWord(const Builder& at, Value* index, Value* level, bool isContended) const {
  Value* value = at.load(word_, at.ptrAdd(object_, index, byteSize(word_)));
  if (isContended) value->op()->attributes.flags |= flag::Volatile;
  Value* head = at.ptrAdd(heads_, level, byteSize(kLink));
  std::pair entry = entryOf(at, index, level);
  Expr link = Expr(at, at.load(kLink, head)) + 1;
  at.ifThen(link.with(entry.second).apply(Opcode::AtomicCas, link.like(0), link).equals(0),
            [&](const Builder& claimed) {
              claimed.store(entry.first, value);
              claimed.store(head, Expr(claimed, index) + 1);
            });
}

void UndoLog::rollBack(const Builder& at, Value* level) const {
  Value* head = at.ptrAdd(heads_, level, byteSize(kLink));
  Expr first(at, at.load(kLink, head));
  at.store(head, first.like(0));
  Op& walk = at.createLoop(first > 0);
  Carried current = addCarried(walk, first);
  current.argument()->name = "written";

  Builder inside = Builder::atEnd(walk.region());
  Expr index = Expr(inside, current.argument()) - 1;
  auto [old, link] = entryOf(inside, index, level);
  Value* word = inside.ptrAdd(object_, index, byteSize(word_));
  inside.store(word, inside.load(word_, old));
  Expr next = index.with(inside.load(kLink, link)) - 1;
  inside.store(link, next.like(0));
  current.setNext(next);
  walk.region().yield().setOperand(0, next > 0);
}

}  // namespace unweave::autodiff::checkpoint
