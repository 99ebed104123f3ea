#pragma once

#include "check/interpreter/AddressSpace.h"
#include "check/interpreter/Meetings.h"

namespace unweave::check {

/// Is told what the threads of a launch do, in the order in which the machine runs them.
class Observer {
 public:
  virtual ~Observer() = default;

  /// What is known of the memory from before the launch.
  virtual Heap& heap() = 0;
  /// Whether it wants to hear of every computation.
  virtual bool watchesNumbers() const = 0;

  virtual void beginBlock(uint64_t block) = 0;
  virtual void endBlock() = 0;

  /// A good access to global or shared memory. `changes` is whether it leaves other bits there, and `isExclusive`
  /// whether it is an atomic that need not be one. Returns the taint of what it reads.
  virtual Taint accesses(const Access& access, bool changes, bool isExclusive) = 0;
  /// After a store of a tainted value to global memory, or a carry of one to shared memory.
  virtual void leaves(Taint taint, const Access& store) = 0;
  /// A bad access, which is skipped.
  virtual void faults(Fault fault, const Access& access) = 0;

  /// A barrier of the block, a fence or an exit.
  virtual void reaches(const ir::Op& op, Threads threads) = 0;
  virtual void reachesWarpBarrier(unsigned warp, Lanes lanes) = 0;
  /// A thread runs a warp collective whose mask does not name it.
  virtual void isUnnamed(const Arrival& arrival) = 0;
  /// A thread that `waiting` names runs something else: a collective of another kind or mask, or a block's barrier.
  virtual void strays(const Arrival& waiting, const Arrival& instead) = 0;

  /// A `defined_if` does not hold. Returns the taint of the result.
  virtual Taint isUndefined(const ir::Op& contract, Thread thread) = 0;
  /// A shuffle reads a lane that does not take part. Returns the taint of the result.
  virtual Taint missesLane(const ir::Op& shuffle, Thread reader, unsigned lane) = 0;
  /// Arithmetic, or an atomic with the old value as its first operand. Returns the taint of the result.
  virtual Taint computes(const ir::Op& op, Thread thread, std::span<const Cell> operands, const Cell& result) = 0;
  /// A tainted value decides a branch, an address or what an atomic leaves behind.
  virtual void dependsOn(Taint taint, const ir::Op& user) = 0;
};

}  // namespace unweave::check
