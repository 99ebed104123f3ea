// What the machine code of a kernel and the worker that runs it know of each other. The code holds no address,
// so that another process can load it: it names an operation by its place in LoweredKernel::reported.
#pragma once

#include <cstddef>
#include <cstdint>

namespace unweave::cpu {

/// One gang's stack for one tape.
struct TapeCursor {
  std::byte* begin = nullptr;
  std::byte* top = nullptr;
  std::byte* end = nullptr;
};

struct Frame {
  const uint64_t* arguments = nullptr;
  /// For each parameter, whether no other worker touches the memory that this one was given for it.
  const uint8_t* ownsBuffer = nullptr;
  std::byte* shared = nullptr;
  /// Locals, and the values that gangs keep across barriers.
  std::byte* storage = nullptr;
  TapeCursor* tapes = nullptr;
  /// Makes room for at least `bytes` more, and returns 0 if there is none.
  uint64_t (*growTape)(Frame* frame, TapeCursor* tape, uint64_t bytes) = nullptr;
  uint64_t (*print)(Frame* frame, uint64_t op, const uint64_t* arguments) = nullptr;
  /// A loop calls this when the countdown ends, and stops the block if it returns 1.
  uint64_t (*poll)(Frame* frame, uint64_t loop) = nullptr;
  /// Drains some floats of a long sum, and starts the countdown to the next drain.
  uint64_t (*drain)(Frame* frame, uint64_t parameter, uint64_t address, uint64_t count) = nullptr;
  uint32_t gridDim[3] = {};
  uint32_t blockIdx[3] = {};
  /// How many blocks, from that one on along x, are to run together.
  uint32_t blocks = 1;
  /// Whether this is the launch's only worker.
  bool isAlone = false;

  int32_t additionsUntilDrain = 0;
  uint32_t iterationsUntilPoll = 1;
  /// Is set on entering a loop that only waits.
  bool isNewWait = false;

  /// The `fail`, or the `push` that found no room, and a thread that ran it.
  uint64_t failedOp = 0;
  uint32_t failedThread = 0;        ///< Counted through those blocks.
  uint64_t failedOperands[3] = {};  ///< Of the `fail`, in that thread.
};

enum class Outcome : uint8_t { Done, Failed, MetNan, Stopped };

/// Runs one block.
using BlockFunction = Outcome (*)(Frame*);

/// What a worker must set aside for a kernel.
struct FrameNeeds {
  uint64_t storageBytes = 0;
  unsigned tapes = 0;
};

}  // namespace unweave::cpu
