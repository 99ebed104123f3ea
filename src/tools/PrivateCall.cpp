#include "tools/PrivateCall.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/Errors.h"

namespace unweave::tools {

using namespace driver;

PrivateCall::PrivateCall(const Call& original, const autodiff::Parameters& alsoCopied) : call(original) {
  for (unsigned index = 0; index < call.arguments().size(); ++index) {
    const runtime::Buffer& buffer = call.arguments()[index].buffer;
    bool holdsAddresses = !call.entry().lowered().buffer(index).pointsInto.empty();
    bool needsCopy = call.isWritten(index) || holdsAddresses || std::ranges::count(alsoCopied, index) != 0;
    if (buffer.data && call.bufferOf(index) == index && needsCopy)
      copies.emplace(index, Scratch::copyOf(call.device(), buffer));
  }
  relocate(original, copies);
  for (const auto& [index, copy] : copies) call.moveBuffer(index, copy.buffer.data);
}

void requireHostArrays(const Call& call, std::string_view tool) {
  if (call.device().isHost()) return;
  argumentError(fmt::format("{} runs on the CPU, but was given arrays on the device {}", tool, call.device().name()),
                "pass copies in the host's memory, and leave the backend out");
}

}  // namespace unweave::tools
