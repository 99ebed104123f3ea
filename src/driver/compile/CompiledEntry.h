#pragma once

#include <atomic>

#include "analysis/memory/Effects.h"
#include "driver/arguments/Signature.h"
#include "driver/execute/GlobalStorage.h"
#include "driver/execute/HostProgram.h"

namespace unweave::driver {

/// A gradient, ready to run. autodiff::ReverseMode says what the programs take.
struct ReversePrograms {
  ReversePrograms(autodiff::ReverseMode functions, const KernelCache& kernels);

  bool keeps(autodiff::Residual::Kind kind) const;
  bool hasLog() const { return !residuals.empty() && residuals.front().isLog(); }
  bool hasCheckpoints() const { return backward.function().parameterWith({ir::Role::Budget}) != nullptr; }
  /// Whether the backward program needs the contents of a buffer.
  bool reads(unsigned index) const;
  /// The backward program for a pullback that has no cotangents for these outputs, none of which is an input too.
  const HostProgram& backwardWithout(const autodiff::Parameters& outputs) const;

  std::optional<HostProgram> sizes, forward;
  HostProgram backward;
  std::vector<autodiff::Residual> residuals;
  /// What the last unbounded log needed, so that the next is unlikely to overflow and run twice.
  mutable std::atomic<size_t> logBytes = 0;

 private:
  KernelCache kernels_;
  Cache<autodiff::Parameters, HostProgram> backwardWithout_;
};

/// An entry for one way in which its buffers alias, with the derivatives that have been asked for.
class Specialization {
 public:
  Specialization(FunctionPtr prepared, KernelCache kernels);

  const ir::Function& prepared() const { return *prepared_; }
  const HostProgram& primal() const { return primal_; }
  /// See transform/finish/Overwritten.h.
  const HostProgram& overwriteTests() const;
  const HostProgram& forwardMode(const autodiff::Request& request) const;
  const ReversePrograms& reverseMode(const autodiff::Request& request, Backend backend) const;
  /// The forward-mode derivative as an entry of its own, to be differentiated again.
  const Specialization& withTangents(const autodiff::Request& request) const;

 private:
  KernelCache kernels_;
  FunctionPtr prepared_;
  HostProgram primal_;
  Cache<bool, HostProgram> overwriteTests_;
  Cache<autodiff::Request, HostProgram> forward_;
  Cache<std::pair<autodiff::Request, Tapes>, ReversePrograms> reverse_;
  Cache<autodiff::Request, std::unique_ptr<Specialization>> withTangents_;
};

/// All that is known of an entry before it is called, and all that has been compiled for it since.
class CompiledEntry {
 public:
  CompiledEntry(frontend::Entry entry, std::shared_ptr<GlobalStorage> globals, std::optional<Backend> backend);

  const std::string& name() const { return entry_.function->name; }
  const ir::Function& lowered() const { return *entry_.function; }
  bool isKernel() const { return entry_.isKernel; }
  const Signature& signature() const { return signature_; }
  const std::vector<frontend::SourceType>& parameters() const { return entry_.parameters; }
  ir::LaunchLimits limits() const { return entry_.limits; }
  const std::vector<frontend::Global>& globals() const { return entry_.globals; }
  GlobalStorage& storage() const { return *storage_; }
  /// What is done through one parameter of the IR, leaving aside those that alias it.
  const analysis::BufferEffects& effects(unsigned index) const { return effects_[index]; }
  int64_t staticSharedBytes() const { return staticSharedBytes_; }
  /// Empty if it follows the arrays.
  std::optional<Backend> backend() const { return backend_; }

  const Specialization& specialize(const transform::Aliasing& aliasing) const;

 private:
  frontend::Entry entry_;
  Signature signature_;
  std::shared_ptr<GlobalStorage> storage_;
  std::vector<analysis::BufferEffects> effects_;
  int64_t staticSharedBytes_;
  std::optional<Backend> backend_;
  KernelCache kernels_;
  Cache<transform::Aliasing, Specialization> specializations_;
};

}  // namespace unweave::driver
