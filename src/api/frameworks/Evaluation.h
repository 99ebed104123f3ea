#pragma once

#include "driver/execute/Derivatives.h"
#include "unweave/detail/Operation.h"

namespace unweave::frameworks {

/// One application of an operation.
///
/// Its call is made with arrays that have no memory yet, and is told that every slot is a buffer of its own. So every
/// argument is checked before any memory is found for it.
class Evaluation {
 public:
  /// In a trial the operands have no contents, and nothing may be run.
  Evaluation(const detail::Operation& operation, const std::shared_ptr<const driver::CompiledEntry>& entry,
             const std::optional<LaunchShape>& shape, std::span<const Array> operands, bool isTrial);

  /// Refuses a first derivative that cannot be taken.
  void compile() const;
  std::optional<detail::Residuals> planResiduals(const std::vector<size_t>& inputs) const;
  void run(std::span<const Array> results);

 private:
  struct Slot {
    bool isBuffer() const { return parameter && parameter->isPointer(); }

    const driver::Parameter* parameter =
        nullptr;  ///< The first that it is given for. Null only if the call is refused.
    Array array;  ///< With no data if it is declared.
  };

  std::vector<Slot> slotsOf(const driver::CompiledEntry& entry, bool isTrial) const;
  Arguments arguments(const driver::CompiledEntry& entry, bool isTrial) const;
  driver::Call::Aliases aliases(const driver::CompiledEntry& entry) const;
  Array aligned(Array array, const Slot& slot);
  Array aligned(Array array, unsigned alignment);
  std::byte* allocate(const runtime::Device& device, size_t bytes);

  size_t order() const { return operation_.groups.size() - 1; }
  unsigned bufferOf(const Slot& slot) const { return call_.bufferOf(slot.parameter->index); }
  autodiff::Parameters inputsAmong(const std::vector<size_t>& slots) const;
  autodiff::Parameters inputsIn(size_t group) const { return inputsAmong(operation_.groups[group]); }
  autodiff::Request firstRequest() const { return requestFor(call_, inputsIn(1)); }
  const driver::ReversePrograms& keepingPrograms(const std::vector<size_t>& inputs) const;
  bool usesResiduals() const;
  const driver::ReversePrograms& gradientPrograms() const;
  driver::Residuals givenResiduals(const driver::ReversePrograms& programs);
  std::vector<driver::Shadows> seeds();

  void start(const Slot& slot, std::byte* memory);
  void placeOutputs(std::span<const Array> results);
  void placeBuffers(const driver::ReversePrograms* onlyBackward);
  enum class Transfer : uint8_t { Save, PutBack };
  void transferState(const Array& state, Transfer transfer) const;
  void restoreState();

  void runEntry(std::span<const Array> results);
  void runKeeping(const Array& residuals, const driver::Launcher& launcher) const;
  driver::Shadows gradients(const driver::Shadows& cotangents, std::span<const Array> results);
  driver::Shadows otherDerivative(const std::vector<driver::Shadows>& seeds);
  void deliver(const Slot& slot, const driver::Shadows& found, const Array& result) const;

  const detail::Operation& operation_;
  std::span<const Array> operands_;
  std::vector<std::shared_ptr<const void>> memory_;
  std::vector<Slot> slots_;
  driver::Call call_;
};

}  // namespace unweave::frameworks
