#pragma once

namespace unweave::runtime {

/// Whether the launches that this thread starts must give the same bits in every run, with any number of threads.
bool isDeterministic();
/// For every thread. At first it is whether UNWEAVE_DETERMINISTIC is 1.
void setDeterministic(bool isOn);

/// Makes the thread that holds it deterministic, if `isOn`.
class DeterministicScope {
 public:
  explicit DeterministicScope(bool isOn);
  DeterministicScope(const DeterministicScope&) = delete;
  DeterministicScope& operator=(const DeterministicScope&) = delete;
  ~DeterministicScope();

 private:
  bool wasOn_;
};

}  // namespace unweave::runtime
