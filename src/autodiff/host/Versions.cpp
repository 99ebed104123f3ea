// A checkpoint needs a version just if, going on from it, the loop reads the version before replacing all of it. So
// only a write that follows such a read moves on, and it copies the old contents only if it does not replace them:
//
//   step(a -> b)    b was not read since the checkpoint: it is written where it is
//   step(b -> a)    a was: it gets a new version, with nothing copied if the kernel stores every element
//   step(a -> a)    a new version, and a copy
//
// An object of which the loop never writes a byte that it has read, such as a history with a row for each step, is
// append-only. Its one version serves every checkpoint.
#include "autodiff/host/Versions.h"

#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// Follows the actions of a loop, to see whether an object is append-only.
class AppendTest {
 public:
  AppendTest(const Builder& at, BackwardFunction& backward, unsigned object)
      : backward_(backward),
        object_(object),
        begin_(backward.variables.declare(Type::I64, "first_read_" + backward.memory[object].name)),
        end_(backward.variables.declare(Type::I64, "last_read_" + backward.memory[object].name)),
        holds_(backward.variables.declare(Type::Bool, "appends_to_" + backward.memory[object].name)) {
    setRead(at, Footprints::Range::none(at));
    holds_.set(at, at.boolean(true));
  }

  void note(const Builder& at, const Op& action) const {
    auto rangeOf = [&](Footprints::Use use) {
      return backward_.footprints().rangeOf(at, action, object_, use, backward_.rerun.values);
    };
    Footprints::Range read = rangeOf(Footprints::Use::Read).joined(at, {begin_.get(at), end_.get(at)});
    setRead(at, read);
    holds_.set(at, Expr(at, holds_.get(at)) & !Expr(at, read.overlaps(at, rangeOf(Footprints::Use::Write))));
  }

  Value* holds(const Builder& at) const { return holds_.get(at); }

 private:
  void setRead(const Builder& at, const Footprints::Range& range) const {
    begin_.set(at, range.begin);
    end_.set(at, range.end);
  }

  BackwardFunction& backward_;
  unsigned object_;
  rewrite::Variable begin_, end_, holds_;
};

}  // namespace

Versions::Versions(BackwardFunction& backward, const Objects& objects, Locations outside)
    : backward_(backward), objects_(objects), outside_(std::move(outside)) {
  for (unsigned object : objects) {
    auto declare = [&](Type type, const char* prefix) {
      return backward.variables.declare(type, prefix + backward.memory[object].name);
    };
    stacks_.emplace(object, Stack{declare(Type::I64, "version_"), declare(Type::Bool, "is_private_"),
                                  declare(Type::Bool, "is_wanted_"), backward.end().boolean(false)});
  }
}

Op& Versions::survey(const Builder& at, const Op& loop) {
  restart(at);
  std::map<unsigned, AppendTest> tests;
  for (unsigned object : objects_)
    if (backward_.footprints().isWrittenInParts(object)) tests.try_emplace(object, at, backward_, object);
  backward_.rerun.onAction = [&](const Builder& inside, const Op& action, Locations&) {
    for (unsigned object : backward_.footprints().touchedBy(action) & objects_) {
      note(inside, action, object);
      if (tests.contains(object)) tests.at(object).note(inside, action);
    }
  };
  Op& copy = backward_.rerun.emitLoop(at, loop, outside_, {});
  backward_.rerun.onAction = nullptr;
  share(Builder::atEnd(copy.region()).at(at.location));

  for (auto& [object, stack] : stacks_) {
    if (tests.contains(object)) stack.isAppendOnly = tests.at(object).holds(at);
    stack.copies = at.select(stack.isAppendOnly, at.zero(Type::I64), stack.version.get(at));
    Expr bytes(at, backward_.memory[object].bytes);
    stack.stride = (bytes + (kAllocationAlignment - 1)).apply(Opcode::And, -kAllocationAlignment);
  }
  return copy;
}

Value* Versions::bytesForOne(const Builder& at) const {
  Expr bytes(at, at.zero(Type::I64));
  for (const auto& [object, stack] : stacks_)
    bytes = bytes + bytes.with(stack.copies).apply(Opcode::SMin, 1) * bytes.with(stack.stride);
  return bytes;
}

Value* Versions::bytesForAll(const Builder& at) const {
  Expr bytes(at, at.zero(Type::I64));
  for (const auto& [object, stack] : stacks_) bytes = bytes + bytes.with(stack.copies) * bytes.with(stack.stride);
  return bytes;
}

/// An object moves at most once between checkpoints, and fewer checkpoints never make it move more often.
void Versions::allocate(const Builder& at, Value* checkpoints, ObjectMemory::Scope& scope) {
  for (auto& [object, stack] : stacks_) {
    ObjectMemory::Object saved = backward_.memory[object];
    saved.name = "saved_" + saved.name;
    Expr copies(at, at.emit(Opcode::SMin, {stack.copies, checkpoints}));
    stack.array = scope.allocate(at, saved, copies * copies.with(stack.stride));
  }
  restart(at);
}

void Versions::restart(const Builder& at) const {
  for (const auto& [object, stack] : stacks_) {
    stack.version.set(at, at.zero(Type::I64));
    stack.isWanted.set(at, at.boolean(false));
  }
  share(at);
}

std::vector<rewrite::Variable> Versions::state() const {
  std::vector<rewrite::Variable> state;
  for (const auto& [object, stack] : stacks_) state.insert(state.end(), {stack.version, stack.isWanted});
  return state;
}

void Versions::share(const Builder& at) const {
  for (const auto& [object, stack] : stacks_) stack.isPrivate.set(at, at.boolean(false));
}

void Versions::rerun(const Builder& at, const Region& body, const Objects& wanted) {
  backward_.rerun.onAction = [&](const Builder& inside, const Op& action, Locations& locations) {
    for (unsigned object : backward_.footprints().touchedBy(action) & objects_) {
      Value* old = start(inside, object);
      Value* isCopied = note(inside, action, object);
      Value* current = locations.starts[object] = start(inside, object);
      inside.ifThen(isCopied,
                    [&](const Builder& b) { b.create(Opcode::Copy, {current, old, backward_.memory[object].bytes}); });
    }
  };
  backward_.rerun.emit(at, body, outside_, wanted);
  backward_.rerun.onAction = nullptr;
}

Value* Versions::note(const Builder& at, const Op& action, unsigned object) const {
  const Stack& stack = stacks_.at(object);
  Effect effect = backward_.effectOf(at, action, object);
  auto of = [&](Value* value) { return Expr(at, value); };
  Expr isPrivate = of(stack.isPrivate.get(at));
  Expr isWanted = of(stack.isWanted.get(at)) | (of(effect.reads) & !(isPrivate | of(stack.isAppendOnly)));
  Expr moves = isWanted & of(effect.writes);
  stack.version.set(at, of(stack.version.get(at)) + moves.cast(Opcode::ZExt, Type::I64));
  stack.isWanted.set(at, isWanted & !moves);
  stack.isPrivate.set(at, isPrivate | moves | of(effect.replaces));
  return moves & !of(effect.replaces);
}

Value* Versions::start(const Builder& at, unsigned object) const {
  const Stack& stack = stacks_.at(object);
  Expr version(at, stack.version.get(at));
  Value* saved = at.ptrAdd(stack.array, (version - 1) * version.with(stack.stride), 1);
  return at.select(version.equals(0), outside_.starts[object], saved);
}

Locations Versions::locations(const Builder& at) const {
  Locations locations = outside_;
  for (unsigned object : objects_) locations.starts[object] = start(at, object);
  locations.pinned |= objects_;
  return locations;
}

std::map<unsigned, Value*> Versions::appendOnly() const {
  std::map<unsigned, Value*> tests;
  for (const auto& [object, stack] : stacks_)
    if (!stack.isAppendOnly->is(0)) tests.emplace(object, stack.isAppendOnly);
  return tests;
}

}  // namespace unweave::autodiff
