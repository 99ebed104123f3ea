#pragma once

#include "driver/execute/Derivatives.h"
#include "unweave/detail/Operation.h"

namespace unweave::driver {

/// One application of an operation.
///
/// Its call is first made with arrays at addresses that no process has, far apart. So every slot is a buffer of its
/// own, and every argument is checked before any memory is found for it.
class Evaluation {
 public:
  /// In a trial the operands have no contents, and nothing may be run.
  Evaluation(const detail::Operation& operation, const std::shared_ptr<const CompiledEntry>& entry,
             const std::optional<LaunchShape>& shape, std::span<const Array> operands, bool isTrial);

  /// Refuses a first derivative that cannot be taken.
  void compile() const;
  void run(std::span<const Array> results);

 private:
  struct Slot {
    const Parameter* parameter = nullptr;  ///< Null only if the call is refused.
    const Parameter* pointer = nullptr;    ///< Null if it is taken by value.
    Array array;                           ///< With no data if it is declared.
  };

  std::vector<Slot> slotsOf(const CompiledEntry& entry, bool isTrial) const;
  Arguments arguments(const CompiledEntry& entry, bool isTrial) const;
  Array aligned(Array array, const Slot& slot);
  std::byte* allocate(size_t bytes);

  size_t order() const { return operation_.groups.size() - 1; }
  unsigned bufferOf(const Slot& slot) const { return call_.bufferOf(slot.pointer->index); }
  const std::string& nameOf(size_t slot) const;
  Names namesOf(const std::vector<size_t>& group) const;
  autodiff::Request firstRequest() const;
  std::vector<Record> seeds();

  void start(const Slot& slot, std::byte* memory);
  void placeBuffers(const ReversePrograms* onlyBackward);
  enum class Transfer : uint8_t { Save, PutBack };
  void transferState(const Array& state, Transfer transfer) const;
  void restoreState();

  void runEntry(std::span<const Array> results);
  Record gradients(const Record& cotangents, std::span<const Array> results);
  Record otherDerivative(const std::vector<Record>& seeds);
  void deliver(const Value& value, const Array& result) const;

  const detail::Operation& operation_;
  std::span<const Array> operands_;
  std::vector<std::shared_ptr<const void>> memory_;
  std::vector<Slot> slots_;
  Call call_;
};

}  // namespace unweave::driver
