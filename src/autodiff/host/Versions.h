#pragma once

#include "autodiff/host/BackwardFunction.h"

namespace unweave::autodiff {

/// The contents that the objects of a host loop have in its checkpoints. Each object has a stack of versions, of which
/// the first is where it lay before the loop. A write goes to a new version only if a checkpoint needs the old one.
class Versions {
 public:
  /// The objects must be writable in `outside`.
  Versions(BackwardFunction& backward, const Objects& objects, Locations outside);

  /// Emits the loop without its actions, to count the versions that a checkpoint at every iteration would take. Returns
  /// the new loop. Call it first.
  ir::Op& survey(const ir::Builder& at, const ir::Op& loop);
  /// The most bytes that a checkpoint adds, and that any number of them add.
  ir::Value* bytesForOne(const ir::Builder& at) const;
  ir::Value* bytesForAll(const ir::Builder& at) const;
  /// Makes room for so many checkpoints after the first, and starts from the first versions.
  void allocate(const ir::Builder& at, ir::Value* checkpoints, ObjectMemory::Scope& scope);

  /// What a checkpoint keeps, and puts back before the loop goes on from there.
  std::vector<rewrite::Variable> state() const;
  /// Says that the current versions are those of a checkpoint.
  void share(const ir::Builder& at) const;
  /// Runs one iteration.
  void rerun(const ir::Builder& at, const ir::Region& body, const Objects& wanted);
  /// Where the current versions are. They are pinned.
  Locations locations(const ir::Builder& at) const;
  /// Those of the objects that the loop may only append to, as Locations has them.
  std::map<unsigned, ir::Value*> appendOnly() const;

 private:
  struct Stack {
    rewrite::Variable version;
    rewrite::Variable isPrivate;  ///< No checkpoint will read this version, whatever is done with it.
    rewrite::Variable isWanted;   ///< It was read after a checkpoint, so going on from there will read it again.
    ir::Value* isAppendOnly;
    ir::Value *copies = nullptr, *stride = nullptr, *array = nullptr;
  };

  void restart(const ir::Builder& at) const;
  /// Notes what an action is about to do. Returns whether the object moves on, and needs its old contents there.
  ir::Value* note(const ir::Builder& at, const ir::Op& action, unsigned object) const;
  ir::Value* start(const ir::Builder& at, unsigned object) const;

  BackwardFunction& backward_;
  Objects objects_;
  Locations outside_;
  std::map<unsigned, Stack> stacks_;
};

}  // namespace unweave::autodiff
