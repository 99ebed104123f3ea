#pragma once

#include <map>
#include <unordered_map>

#include "transform/grid/Levels.h"
#include "transform/grid/Scratch.h"

namespace unweave::transform::grid {

/// Takes values from one phase to another. Those that are not recomputed have a slot: an allocation with an element for
/// each thread.
class Registers {
 public:
  Registers(const ir::Op& launch, const Levels& levels, const Scratch& scratch)
      : launch_(launch), levels_(levels), scratch_(scratch) {}

  bool hasSlot(const ir::Value* value) const { return slots_.contains(value); }
  void shareSlot(const ir::Value* value, const ir::Value* owner) { slots_[value] = slots_.at(owner); }
  /// Stores `value` in the slot of `variable`, which gets one if need be.
  void assign(const ir::Builder& at, const ir::Value* variable, ir::Value* value);

  /// Gives every operation in the launch operands that it can see. Pointers must have been encoded.
  void connectPhases();

 private:
  /// The phase that holds `region`, or null for host code.
  ir::Op* phaseOf(const ir::Region& region) const;
  bool isVisible(const ir::Value* value, const ir::Op& user) const;
  ir::Value* onHost(ir::Value* value, ir::Op& user);
  ir::Value* inPhase(ir::Value* value, ir::Op& anchor);
  ir::Value* obtain(ir::Value* value, ir::Op& anchor);
  unsigned costOfRecomputing(const ir::Value* value);
  ir::Value* address(const ir::Builder& at, const ir::Value* variable) const;

  const ir::Op& launch_;
  const Levels& levels_;
  const Scratch& scratch_;
  std::unordered_map<const ir::Value*, ir::Value*> slots_;
  std::unordered_map<const ir::Value*, unsigned> costs_;
  std::map<std::pair<const ir::Region*, const ir::Value*>, ir::Value*> copies_;
};

}  // namespace unweave::transform::grid
