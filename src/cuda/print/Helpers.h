// The functions that emitted code calls: CUDA's own, and helpers that are printed with it.
#pragma once

#include <set>
#include <string>

#include "ir/IR.h"

namespace unweave::cuda {

/// The name, in CUDA's maths API, of a float operation that is written as a call. Empty if there is none.
std::string mathFunction(const ir::Op& op, bool isOnDevice);

/// Whether a variable of this name would hide something that emitted code needs.
bool isReserved(std::string_view name);

/// The helpers that one file needs.
class Helpers {
 public:
  /// Returns the name.
  std::string use(std::string_view name);
  std::string definitions() const;

 private:
  std::set<std::string_view> used_;
};

}  // namespace unweave::cuda
