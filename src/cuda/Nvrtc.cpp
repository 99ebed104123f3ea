#include "cuda/Nvrtc.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>

#include "cuda/Api.h"
#include "cuda/SharedLibrary.h"
#include "runtime/DiskCache.h"

namespace unweave::cuda {
namespace {

using api::Handle;

constexpr std::array kNvrtcFiles = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so",
                                    "/usr/local/cuda/lib64/libnvrtc.so"};

struct Nvrtc {
  using Self = Nvrtc;

  static const Nvrtc& get() {
    static const Nvrtc nvrtc{SharedLibrary("NVRTC", "UNWEAVE_NVRTC", kNvrtcFiles, "install the CUDA toolkit")};
    return nvrtc;
  }

  [[noreturn]] void fail(const char* function, api::Status status) const {
    auto* nameOf = library.find<const char*(api::Status)>("nvrtcGetErrorString");
    launchError(fmt::format("{} failed with {}", function, nameOf(status)));
  }

  SharedLibrary library;
  UNWEAVE_NVRTC_FUNCTIONS(UNWEAVE_LOAD_FUNCTION)
};

/// The newest architecture that NVRTC knows and whose code the GPU can run.
int targetFor(const Nvrtc& nvrtc, int architecture) {
  int count = 0;
  nvrtc.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtc.nvrtcGetSupportedArchs(known.data());
  std::erase_if(known, [&](int other) { return other > architecture; });
  if (known.empty()) {
    launchError(fmt::format("NVRTC {} cannot compile for a GPU as old as sm_{}", nvrtcVersion(), architecture),
                "set UNWEAVE_NVRTC to the path of an older one");
  }
  return std::ranges::max(known);
}

template <class GetSize, class Get>
std::string fetch(Handle program, const GetSize& getSize, const Get& get) {
  size_t size = 0;
  getSize(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

/// Machine code if the target is exactly the GPU's architecture, and otherwise PTX.
std::string compileFor(const Nvrtc& nvrtc, const KernelSource& source, int target, bool isExact) {
  std::string targetOption = fmt::format("--gpu-architecture={}_{}", isExact ? "sm" : "compute", target);
  // Multiply-adds were fused before differentiation. Fusing more could make a replay round differently.
  std::array options = {targetOption.c_str(), "--std=c++17", "--fmad=false"};

  Handle program = nullptr;
  nvrtc.nvrtcCreateProgram(&program, source.text.c_str(), (source.name + ".cu").c_str(), 0, nullptr, nullptr);
  std::unique_ptr<Handle, api::Status (*)(Handle*)> owner(&program, nvrtc.nvrtcDestroyProgram.unchecked);
  try {
    nvrtc.nvrtcCompileProgram(program, options.size(), options.data());
  } catch (const ir::Error& error) {
    std::string log = fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
    ir::internalError(fmt::format("{} on '{}':\n{}", error.what(), source.name, log.c_str()));
  }
  return isExact ? fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
                 : fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
}

}  // namespace

std::string compileWithNvrtc(const KernelSource& source, int architecture) {
  const Nvrtc& nvrtc = Nvrtc::get();
  int target = targetFor(nvrtc, architecture);
  std::string key = fmt::format("NVRTC {} {} {} {}", nvrtcVersion(), architecture, target, source.text);
  return runtime::cached(key, [&] { return compileFor(nvrtc, source, target, target == architecture); });
}

std::string nvrtcVersion() {
  int major = 0, minor = 0;
  Nvrtc::get().nvrtcVersion(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

}  // namespace unweave::cuda
