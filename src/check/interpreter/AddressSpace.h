#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "check/hazards/Findings.h"
#include "check/hazards/Heap.h"
#include "check/interpreter/Cell.h"
#include "runtime/Launch.h"
#include "runtime/MemoryPool.h"

namespace unweave::check {

enum class Space : uint8_t { Global, Shared, Local };

struct Array {
  Space space = Space::Global;
  runtime::Buffer buffer;        ///< Of thread 0, if it is local.
  size_t threadStride = 0;       ///< From one thread's copy to the next.
  Lifetime* lifetime = nullptr;  ///< If a heap follows it.

  std::string_view name() const;
  bool isFreed() const { return lifetime && lifetime->freedAt; }
  uint64_t start(Thread thread) const { return reinterpret_cast<uint64_t>(buffer.data) + thread * threadStride; }
  bool holds(uint64_t address, size_t size, Thread thread) const {
    return size <= buffer.bytes && address - start(thread) <= buffer.bytes - size;
  }
  /// These also take an address that is outside.
  Element elementAt(uint64_t address, Thread thread) const;
  /// "'x[3]'".
  std::string describeElement(uint64_t address, Thread thread) const;
};

/// A load, a store or an atomic by one thread.
struct Access {
  const ir::Op& op;
  Thread thread;
  uint64_t address;
  uint64_t size;
  const Array* array;  ///< Null if the address belongs to none.
};

enum class Fault : uint8_t { OutOfBounds, Misaligned, Freed };
Hazard hazardOf(Fault fault);

/// An address below this is taken to come from a null pointer.
constexpr uint64_t kNullPage = 1 << 16;

unsigned alignmentOf(const Access& access);
/// `who` is the thread, in words.
ir::Diagnostic describe(Fault fault, const Access& access, const std::string& who, std::string_view verb);

/// All the memory that a launch may touch. Addresses are the host's own.
class AddressSpace {
 public:
  /// The heap may be null.
  AddressSpace(const runtime::LaunchRecord& launch, Heap* heap);

  /// The value of a parameter.
  Cell argument(size_t index) const;
  /// Gives a `local` or `shared` its storage for this block, and returns the origin.
  Origin declare(const ir::Op& op, uint64_t bytes, std::optional<uint64_t> offset);

  const Array& operator[](Origin origin) const { return arrays_[origin - 1]; }
  /// The array that the pointer came from or, failing that, the one that it points into. Null if there is neither.
  const Array* find(const Cell& pointer, Thread thread) const;

  /// Forgets what was stored by the last block, other than its bits.
  void beginBlock();

  /// The access must be within its array.
  Cell load(const Access& access, ir::Type type) const;
  void store(const Access& access, const Cell& value);

 private:
  Origin originAt(uint64_t address, Thread thread) const;
  Origin originOfForeignPointer(uint64_t address, Thread thread) const;

  const runtime::LaunchRecord& launch_;
  std::deque<Array> arrays_;  ///< Starts with one for each argument.
  runtime::Allocation sharedBytes_;
  struct Declared {
    Origin origin = 0;
    runtime::Allocation storage;
  };
  std::unordered_map<const ir::Op*, Declared> declared_;
  /// By address, the stored values that have an origin or a taint.
  std::unordered_map<uint64_t, Cell> remembered_;
};

}  // namespace unweave::check
