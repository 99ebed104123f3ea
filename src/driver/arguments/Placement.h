#pragma once

#include "driver/arguments/Buffers.h"
#include "driver/compile/Pipeline.h"
#include "runtime/Device.h"

namespace unweave::driver {

/// The one device that all the arrays of a call are on, and their one stream.
class Placement {
 public:
  /// Refuses an array that is elsewhere than those before it, or than `backend` can reach.
  void add(const Array& array, const Receiver& receiver, std::optional<Backend> backend = {});
  /// For later work on the same device.
  Placement withAnyStream() const;

  /// The backend that was asked for, or else the one that goes with the device.
  Backend backend(std::optional<Backend> wanted) const;
  runtime::DevicePtr open(Backend backend) const;

 private:
  std::optional<std::string> device_;
  std::string first_;  ///< What the first array was given for, if that is on a GPU.
  uintptr_t stream_ = 0;
  bool isStreamFixed_ = false;
};

/// A stream of a device such as "cuda:0".
runtime::DevicePtr openStream(const std::string& device, uintptr_t stream);

/// Puts later work on `stream` behind that on the array's own, whichever thread made the array.
void awaitOnStream(const Array& array, uintptr_t stream);

}  // namespace unweave::driver
