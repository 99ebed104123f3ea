// The foreign function that compiled JAX programs call. It runs on XLA's threads, and never needs Python.
#include <nanobind/stl/string.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <span>

#include "Frameworks.h"
#include "Threads.h"
#include "XlaInterface.h"
#include "unweave/Error.h"
#include "unweave/detail/Operation.h"

namespace nb = nanobind;

namespace unweave::python {
namespace {

using detail::Operation;

/// The operations that programs refer to by key. XLA does not say when a program is gone, so they all stay.
class Registry {
 public:
  static Registry& instance() {
    static auto* registry = new Registry;
    return *registry;
  }

  void add(const std::string& key, const Operation& operation) {
    std::scoped_lock lock(mutex_);
    operations_.try_emplace(key, operation);
  }

  const Operation& find(std::string_view key) {
    std::scoped_lock lock(mutex_);
    auto found = operations_.find(key);
    if (found == operations_.end())
      throw ArgumentError("this program calls an entry that was not traced in this process\nhelp: trace it again here");
    return found->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Operation, std::less<>> operations_;
};

/// `home` has the device and the stream. A token only orders the calls, and is left out.
std::vector<Array> arraysOf(const xla::Buffers& buffers, const Array& home) {
  std::vector<Array> arrays;
  for (const xla::Buffer* buffer : std::span(buffers.items, buffers.count)) {
    if (buffer->type == xla::Buffer::Token) continue;
    Array& array = arrays.emplace_back(home);
    array.data = buffer->data;
    array.type = xla::typeNumbered(buffer->type);
    array.shape.assign(buffer->extents, buffer->extents + buffer->rank);
  }
  return arrays;
}

/// XLA takes its arrays from malloc at each run, so a large one is often fresh pages. A huge page costs one fault.
void preferHugePages(const Array& result) {
  constexpr uintptr_t HugePage = 2 << 20;
  auto start = reinterpret_cast<uintptr_t>(result.data);
  uintptr_t begin = (start + HugePage - 1) & -HugePage, end = (start + result.bytes()) & -HugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

xla::Error* findGpu(const xla::CallFrame& frame, Array& home) {
  xla::Question<uintptr_t> stream{.context = frame.context};
  xla::Question<int32_t> ordinal{.context = frame.context};
  if (xla::Error* error = frame.api->getStream(&stream)) return error;
  if (xla::Error* error = frame.api->getDeviceOrdinal(&ordinal)) return error;
  home.device = "cuda:" + std::to_string(ordinal.answer);
  home.stream = stream.answer;
  return nullptr;
}

template <bool IsOnGpu>
xla::Error* handle(xla::CallFrame* frame) noexcept try {
  if (frame->extension && frame->extension->kind == xla::Extension::AsksForMetadata) {
    xla::Metadata& metadata = *frame->extension->metadata;
    metadata.version = {};
    if (frame->api) metadata.version.minor = frame->api->version.minor;
    metadata.traits = 0;
    return nullptr;
  }
  ForeignVisit visit;
  Array home;
  if (xla::Error* error = IsOnGpu ? findGpu(*frame, home) : nullptr) return error;
  const auto* key = static_cast<const xla::Text*>(frame->attributes.values[0]);
  std::vector<Array> results = arraysOf(frame->results, home);
  if (!IsOnGpu) std::ranges::for_each(results, preferHugePages);
  Registry::instance().find({key->data, key->size}).run(arraysOf(frame->operands, home), results);
  return nullptr;
} catch (const std::exception& error) {
  xla::ErrorRequest request{.message = error.what()};
  return frame->api->createError(&request);
}

}  // namespace

void bindXla(nb::module_& core) {
  core.def("register_for_xla",
           [](const std::string& key, const Operation& operation) { Registry::instance().add(key, operation); });
  auto handler = [](bool isOnGpu) {
    return nb::capsule(reinterpret_cast<void*>(isOnGpu ? handle<true> : handle<false>));
  };
  core.def("xla_handler", handler, nb::arg("on_gpu"));
}

}  // namespace unweave::python
