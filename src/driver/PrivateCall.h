#pragma once

#include "driver/Derivatives.h"

namespace unweave::driver {

/// A call that writes to copies of its buffers and global variables.
struct PrivateCall {
  /// The buffers in `alsoCopied` may be changed before it runs.
  explicit PrivateCall(const Call& original, const autodiff::Parameters& alsoCopied = {});

  Call call;
  std::map<unsigned, Scratch> copies;
};

/// Refuses a call whose arrays are on a GPU. `tool` is what needs them on the host.
void requireHostArrays(const Call& call, std::string_view tool);

}  // namespace unweave::driver
