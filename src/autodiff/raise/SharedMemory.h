// What shared memory holds while a block is traced.
#pragma once

#include <unordered_map>

#include "autodiff/raise/Trace.h"

namespace unweave::autodiff::raising {

/// The threads of a warp go in step, and other threads are ordered only by barriers. A load is blind unless it is sure
/// which store it reads.
class SharedMemory {
 public:
  struct Slot {
    NodeId node;
    ir::Type type;
    unsigned writer;
    Varies varies;      ///< Of whether the writer came to the store.
    unsigned interval;  ///< Between barriers.
  };
  /// What lies at known distances from one base. A store from another base may overwrite any of it.
  struct Array {
    uint64_t base = 0;
    std::map<int32_t, Slot> slots;
  };
  using Contents = std::map<const ir::Value*, Array>;

  explicit SharedMemory(Trace& trace) : trace_(trace) {}

  void passBarrier();
  void forgetReaders() { readers_.clear(); }
  void forget(const ir::Values& arrays);
  /// These make the nodes of the last instance.
  void load(InstanceId load, const ThreadValues& address);
  void store(InstanceId store, const ThreadValues& address, InstanceId value);

  /// After a branch that may have gone either way in the threads that both `arms` have. The contents must be as the
  /// second arm left them.
  void join(ir::Op& branch, InstanceId condition, const Instance& like, const std::array<Threads, 2>& arms,
            const Contents& before, const Contents& afterFirst);
  /// Makes blind the loads that a later store turned out to race with.
  void finish();

  Contents contents;

 private:
  /// For each load, a bit for each warp.
  using Readers = std::map<const ir::Op*, uint32_t>;

  void noteWrite(uint64_t address, unsigned thread);

  Trace& trace_;
  unsigned interval_ = 0;
  std::unordered_map<uint64_t, Readers> readers_;  ///< By address, since the last barrier.
  Readers racing_;
};

}  // namespace unweave::autodiff::raising
