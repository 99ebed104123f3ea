"""src/cuda/run/Api.h declares CUDA's entry points itself. This compiles it beside NVIDIA's own headers."""

import subprocess
from pathlib import Path

from kernels import needs_nvcc

COMPARISON = r"""
#include <cuda.h>
#include <nvrtc.h>
#include <string_view>
#include <type_traits>
#include "cuda/run/Api.h"
using namespace unweave::cuda::api;

// Whether two types are passed in the same way, and so is what they point to.
template <class A, class B> constexpr bool alike() {
  if constexpr (std::is_pointer_v<A> != std::is_pointer_v<B>) return false;
  else if constexpr (std::is_same_v<A, Handle> || std::is_same_v<A, B>) return true;
  else if constexpr (std::is_pointer_v<A>) return alike<std::remove_pointer_t<A>, std::remove_pointer_t<B>>();
  else return sizeof(A) == sizeof(B);
}
template <class... Ours, class Result, class... Theirs> constexpr bool matches(Result (*)(Theirs...)) {
  return sizeof(Result) == sizeof(Status) && (alike<Ours, Theirs>() && ...);
}
#define SPELL(symbol) #symbol
#define CHECK(name, suffix, ...) \
  static_assert(matches<__VA_ARGS__>(name) && std::string_view(SPELL(name)) == #name suffix, #name);
UNWEAVE_DRIVER_FUNCTIONS(CHECK)
UNWEAVE_NVRTC_FUNCTIONS(CHECK)

static_assert(kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kMostSharedBytes == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(kHasPools == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
static_assert(kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kImplicitCapture == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
static_assert(kMissingBuiltins == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE);
static_assert(kStaticSharedBytes == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
static_assert(kDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kReleaseThreshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
static_assert(kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
static_assert(PoolProperties().allocationType == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(PoolProperties().locationType == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(offsetof(PoolProperties, locationType) == offsetof(CUmemPoolProps, location.type));
static_assert(offsetof(PoolProperties, device) == offsetof(CUmemPoolProps, location.id));
"""


@needs_nvcc
def test_the_declarations_are_those_of_the_toolkit(tmp_path):
    source = tmp_path / "comparison.cpp"
    source.write_text(COMPARISON)
    command = ["nvcc", "-std=c++20", "-I", Path(__file__).parents[3] / "src", "-c", source, "-o", tmp_path / "out.o"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
