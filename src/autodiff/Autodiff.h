// Derivatives of an entry: a simplified host function whose pointer parameters are distinct buffers.
// Both modes throw a compile error for what they cannot differentiate. Their results are ordinary IR.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "ir/IR.h"

namespace unweave::autodiff {

/// Indices of an entry's parameters: floats, and pointers to buffers that hold floats.
using Parameters = std::vector<unsigned>;

inline bool contains(const Parameters& parameters, unsigned index) {
  return std::ranges::count(parameters, index) != 0;
}

struct Request {
  Parameters inputs;   ///< What to differentiate by.
  Parameters outputs;  ///< The written buffers whose tangents are wanted, or whose cotangents will be given.
  /// In reverse mode, the gradient of a buffer that is only an input replaces what was there instead of adding to it.
  bool overwrites = false;
  /// In reverse mode, ask for the extents of few buffers: not of an output that is only stored to at indices that the
  /// arguments bound, and never to overwrite. Only the elements that the entry reads are then overwritten.
  bool sparesExtents = false;
  /// In reverse mode, the backward function may compute the entry's results too: see ReverseMode::backward.
  bool givesResults = false;
  /// In reverse mode, the caller can give the final contents of outputs. See ReverseMode::readBack.
  bool keepsOutputs = false;
  /// In reverse mode, checkpoints will take the place of the tapes, and bring back overwritten memory by themselves.
  bool isForCheckpoints = false;
  /// The shape of a kernel entry's block, for which alone the derivative need be right. Zeros stand for any.
  std::array<unsigned, 3> block{};

  auto operator<=>(const Request&) const = default;
};

/// Runs the entry, and takes a derivative of each input and each output (see ir::Role). That of a scalar is its
/// tangent. That of a buffer has the same size, holds the tangent, and is written just if the buffer is an output.
std::unique_ptr<ir::Function> forwardMode(const ir::Function& entry, const Request& request);

struct ReverseMode {
  /// Null unless the entry's course depends on scheduling, as with the result of an integer atomic or a value that the
  /// host reads back. Otherwise it runs in the entry's place, and takes a log of any size from 8 bytes up, filled with
  /// zeros. Afterwards the log's first i64 is the number of bytes that it needed. If that is more than it had, the
  /// caller must restore the written buffers and run again with a larger one.
  std::unique_ptr<ir::Function> recording;

  /// Takes the entry's arguments as they were before it ran, and writes none of them. The derivative of
  ///  - an output is its cotangent, and is only read;
  ///  - an input buffer is added to, or overwritten;
  ///  - a buffer that is both holds its cotangent, which the gradient replaces;
  ///  - a scalar points to an f64 that is added to.
  /// A buffer that it does not read is still told apart from null. It takes the log if there is a recording, and a
  /// budget if a host loop has checkpoints.
  ///
  /// With `givesResults`, and if running it in the entry's place spares a pass through a host loop, it takes a result
  /// of each buffer that the entry writes. It writes all these, at its top level, before it looks at any derivative. It
  /// does not fail where the entry's host code would.
  std::unique_ptr<ir::Function> backward;

  /// A log of 8 bytes and this many for each thread is always enough. Nothing if a loop or the host writes to it.
  std::optional<uint64_t> logBytesPerThread;
  /// With `overwrites` and `sparesExtents`, the inputs whose gradients the caller must first set to zero.
  Parameters toClear;
  /// With `keepsOutputs`, the buffers that `backward` takes as they were after the entry ran.
  Parameters readBack;
};

/// Is run on the backward function of each launch, while that is still a function of its own with distinct buffers.
using LaunchPass = std::function<void(ir::Function&)>;

ReverseMode reverseMode(const ir::Function& entry, const Request& request, const LaunchPass& finishLaunch = {});

}  // namespace unweave::autodiff
