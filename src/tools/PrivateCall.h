#pragma once

#include "driver/execute/Derivatives.h"

namespace unweave::tools {

/// A call that writes to copies of its buffers and global variables.
struct PrivateCall {
  /// The buffers in `alsoCopied` may be changed before it runs.
  explicit PrivateCall(const driver::Call& original, const autodiff::Parameters& alsoCopied = {});

  driver::Call call;
  std::map<unsigned, driver::Scratch> copies;
};

/// Refuses a call whose arrays are on a GPU. `tool` is what needs them on the host.
void requireHostArrays(const driver::Call& call, std::string_view tool);

}  // namespace unweave::tools
