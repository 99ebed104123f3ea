#pragma once

#include "autodiff/host/Rerun.h"
#include "autodiff/host/Variables.h"

namespace unweave::autodiff {

/// A stack of states of a host loop: its carried scalars, and the objects that it writes and still needs. Iterations
/// run in the slot on top, so a state is copied once and never restored. States must be sought in decreasing order.
class Checkpoints {
 public:
  struct Setting {
    const ir::Op& loop;
    Rerun& rerun;
    const Memory& memory;
    Variables& variables;
    Objects needed;  ///< At the start of an iteration.
    Objects saved;   ///< Those of them that the loop writes. What else it writes must not be pinned.
    Locations outside;
  };

  /// Saves the first of `states` states. It keeps within `budget` bytes, but has room for two whatever that is.
  Checkpoints(const ir::Builder& at, Setting setting, ir::Value* states, ir::Value* budget, Memory::Scope& scope);

  /// Brings the state before an iteration to the top. Gives the rerun the loop's arguments, and returns the objects.
  Locations seek(const ir::Builder& at, ir::Value* iteration);
  void pop(const ir::Builder& at) const;

 private:
  /// An array with a scalar for each slot.
  struct Column {
    ir::Value* load(const ir::Builder& at, ir::Value* slot) const;
    void store(const ir::Builder& at, ir::Value* slot, ir::Value* value) const;

    ir::Type type;
    ir::Value* array = nullptr;
  };

  bool isEmpty() const { return setting_.saved.empty() && scalars_.empty(); }
  void advance(const ir::Builder& at, ir::Value* goal);
  void setArguments(const ir::Builder& at, ir::Value* iteration, const ir::Values& scalars) const;
  ir::Values loadScalars(const ir::Builder& at, ir::Value* slot) const;
  Locations locationsIn(const ir::Builder& at, ir::Value* slot) const;
  void copyObjects(const ir::Builder& at, const Locations& to, const Locations& from) const;

  Setting setting_;
  Variable top_;
  ir::Value* slots_ = nullptr;
  Column iterations_{ir::Type::I64};
  std::vector<std::pair<const ir::Value*, Column>> scalars_;      ///< By argument. A counter needs none.
  std::map<unsigned, std::pair<ir::Value*, ir::Value*>> arrays_;  ///< By object: its first slot, and the bytes of one.
};

}  // namespace unweave::autodiff
