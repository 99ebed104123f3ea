#pragma once

#include "check/hazards/Findings.h"
#include "check/hazards/History.h"
#include "check/interpreter/Meetings.h"

namespace unweave::check {

/// Puts the hazards of one launch into words.
class Report {
 public:
  Report(const runtime::LaunchRecord& launch, Findings& findings) : launch_(launch), findings_(findings) {}

  /// All that follows happens in this block.
  void beginBlock(uint64_t block) { block_ = block; }

  /// `blockFence` is a fence of block scope that the launch has passed, or null.
  void race(const Access& access, const Rival& rival, const ir::Op* blockFence);
  void fault(Fault fault, const Access& access);
  /// `absent` went past a barrier at which `waiting` waits, and to the barrier `instead` if that is not null.
  void divergentBarrier(const ir::Op& barrier, Thread waiting, Thread absent, const ir::Op* instead);
  void uninitializedRead(const Access& access, const ir::Op& user);
  void inactiveLane(const ir::Op& shuffle, Thread reader, unsigned lane, const ir::Op& user);
  void unnamedLane(const Arrival& arrival);
  void strayLane(const Arrival& waiting, const Arrival& instead);
  void undefinedResult(const ir::Op& contract, Thread thread, const ir::Op& user);
  /// Only the first of these is kept, since the others may well be its consequences.
  void notFinite(const ir::Op& op, Thread thread, std::span<const double> operands, double result, const ir::Op& user);

 private:
  /// The finding to fill in, with the thread as its first participant. Null if there is such a finding already.
  Finding* add(Hazard kind, const ir::Op& op, Thread thread, ir::Location other);
  Finding* add(Hazard kind, const Access& access, ir::Location other);
  Participant participant(uint64_t block, Thread thread) const;
  std::string who(Thread thread) const { return describeThread(launch_, block_, thread); }

  const runtime::LaunchRecord& launch_;
  Findings& findings_;
  uint64_t block_ = 0;
};

}  // namespace unweave::check
