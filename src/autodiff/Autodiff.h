// Derivatives of an entry: a simplified host function whose pointer parameters are distinct buffers.
// Both modes throw a compile error for what they cannot differentiate. Their results are ordinary IR.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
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
  /// In reverse mode, the forward function may keep what is cheaper to load than to compute again.
  bool keepsValues = false;
  /// In reverse mode, the caller can keep the final contents of outputs.
  bool keepsOutputs = false;
  /// In reverse mode, the backward function may overwrite the residuals of the kind Buffer, so the caller gives those
  /// just once. Otherwise the checkpoints of a host loop are kept only if all its states fit.
  bool isPulledOnce = false;
  /// In reverse mode, checkpoints will take the place of the tapes, and bring back overwritten memory by themselves.
  bool isForCheckpoints = false;

  auto operator<=>(const Request&) const = default;
};

/// Runs the entry, and takes a derivative of each input and each output (see ir::Role). That of a scalar is its
/// tangent. That of a buffer has the same size, holds the tangent, and is written just if the buffer is an output.
std::unique_ptr<ir::Function> forwardMode(const ir::Function& entry, const Request& request);

/// Memory that goes from a run of the entry to its backward function.
struct Residual {
  enum Kind : uint8_t {
    /// The buffer `of` as it was before the run, which the backward function takes in that buffer's place.
    Argument,
    /// The buffer `of` as the run left it.
    Output,
    /// Results of a kernel's loops and collectives.
    Values,
    /// A temporary of a host program, or checkpoints. The forward function then does not fail where the entry's host
    /// code would. If the caller does not keep these, it may keep no Values either.
    Buffer,
    /// What a second run might not find again, such as the result of an integer atomic or a value that the host reads
    /// back. It must start as zeros.
    Log,
    /// The same, where the size is only a guess. Afterwards its first i64 is the number of bytes that it needed. If
    /// that is more than it had, the caller must restore the written buffers and run again with a larger one.
    UnboundedLog,
  };

  bool isLog() const { return kind == Log || kind == UnboundedLog; }
  /// Whether the forward function writes it.
  bool isComputed() const { return kind != Argument && kind != Output; }

  Kind kind = Argument;
  std::string name;
  unsigned of = 0;
};

/// The functions take the entry's parameters, and then others by their roles. The role Residual has the residual's
/// number. Those of the kinds Output, Values and Buffer may be null, and are then computed again.
struct ReverseMode {
  /// Says what to keep, from the scalars and the sizes of the buffers. Its one residual is an array of zeros on the
  /// host, where it stores the bytes of each one that is computed, as an i64. They take no more than the arguments do,
  /// apart from logs and checkpoints. Null if there is no forward function.
  std::unique_ptr<ir::Function> sizes;

  /// Runs in the entry's place, and fills the residuals that are not null. Null if the entry itself will do.
  std::unique_ptr<ir::Function> forward;

  /// Takes the entry's arguments as they were before it ran, and writes none of them. The derivative of
  ///  - an output is its cotangent, and is only read;
  ///  - an input buffer is added to, or overwritten;
  ///  - a buffer that is both holds its cotangent, which the gradient replaces;
  ///  - a scalar points to an f64 that is added to.
  /// A buffer that it does not read is still told apart from null. It takes a budget if a host loop has checkpoints.
  /// With `isPulledOnce`, all three functions must then be given the same one, and not 0.
  std::unique_ptr<ir::Function> backward;

  /// Those of the kind Argument come last, and are added once the backward function is finished.
  std::vector<Residual> residuals;
  /// With `overwrites` and `sparesExtents`, the inputs whose gradients the caller must first set to zero.
  Parameters toClear;
};

/// Without a budget, checkpoints may take one part in this many of the free memory.
constexpr int kDefaultShareOfMemory = 4;

/// Is run on the backward function of each launch, while that is still a function of its own with distinct buffers.
using LaunchPass = std::function<void(ir::Function&)>;

ReverseMode reverseMode(const ir::Function& entry, const Request& request, const LaunchPass& finishLaunch = {});

}  // namespace unweave::autodiff
