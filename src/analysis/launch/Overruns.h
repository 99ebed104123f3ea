// Which accesses of a launch stay inside their arrays.
#pragma once

#include "analysis/launch/Evaluator.h"

namespace unweave::analysis {

struct Overruns {
  /// For each access, whether it could leave its array.
  std::vector<bool> areSuspect;
  /// An access that does, whatever the data. Then all are suspect.
  std::optional<ir::Diagnostic> certain;
};

/// What is `suspect` already stays so, and takes no time. That may be empty.
Overruns findOverruns(Evaluator& evaluator, std::vector<bool> suspect);

/// An access that lies outside its array.
struct Overrun {
  const ir::Op& op;
  std::string who;
  const ir::Value* object;
  runtime::Buffer buffer;
  int64_t offset;  ///< From the start of the buffer.
};
ir::Diagnostic describe(const Overrun& overrun);
ir::Diagnostic describeWildAccess(const ir::Op& access, const std::string& who, uint64_t address);

/// "reads", "writes", "adds to" or "updates".
std::string_view verbOf(const ir::Op& access);
/// Such as "'x[3]'".
std::string describeElement(const ir::Value* object, const runtime::Buffer& buffer, int64_t offset);

}  // namespace unweave::analysis
