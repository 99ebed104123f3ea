// The little of the CUDA driver and of NVRTC that the backend uses, declared here so that it builds with no toolkit.
// tests/python/cuda/test_cuda_declarations.py holds this file against NVIDIA's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace unweave::cuda::api {

using Status = int;  ///< Zero for success.
using Handle = void*;
using Address = uint64_t;

constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76, kMostSharedBytes = 97, kHasPools = 115;  // of a device
constexpr int kStaticSharedBytes = 1, kDynamicSharedBytes = 8;                                       // of a function
constexpr int kReleaseThreshold = 4;                                                                 // of a pool
constexpr unsigned kEventWithoutTiming = 2;
constexpr int kRelaxedCapture = 2;
constexpr Status kImplicitCapture = 906;  // of the driver
constexpr Status kMissingBuiltins = 7;    // of NVRTC

struct PoolProperties {
  int allocationType = 1;  // pinned
  int handleTypes = 0;
  int locationType = 1;  // a device
  int device = 0;
  unsigned char unused[72] = {};
};

// FUNCTION(name, the suffix of its symbol, parameters...). Each returns a Status.
#define UNWEAVE_DRIVER_FUNCTIONS(FUNCTION)                                                                           \
  FUNCTION(cuInit, "", unsigned)                                                                                     \
  FUNCTION(cuDriverGetVersion, "", int*)                                                                             \
  FUNCTION(cuGetErrorName, "", Status, const char**)                                                                 \
  FUNCTION(cuGetErrorString, "", Status, const char**)                                                               \
  FUNCTION(cuDeviceGet, "", int*, int)                                                                               \
  FUNCTION(cuDeviceGetName, "", char*, int, int)                                                                     \
  FUNCTION(cuDeviceGetAttribute, "", int*, int, int)                                                                 \
  FUNCTION(cuDeviceTotalMem, "_v2", size_t*, int)                                                                    \
  FUNCTION(cuDevicePrimaryCtxRetain, "", Handle*, int)                                                               \
  FUNCTION(cuCtxPushCurrent, "_v2", Handle)                                                                          \
  FUNCTION(cuCtxPopCurrent, "_v2", Handle*)                                                                          \
  FUNCTION(cuMemGetInfo, "_v2", size_t*, size_t*)                                                                    \
  FUNCTION(cuMemAlloc, "_v2", Address*, size_t)                                                                      \
  FUNCTION(cuMemFree, "_v2", Address)                                                                                \
  FUNCTION(cuMemPoolCreate, "", Handle*, const PoolProperties*)                                                      \
  FUNCTION(cuMemPoolSetAttribute, "", Handle, int, void*)                                                            \
  FUNCTION(cuMemAllocFromPoolAsync, "", Address*, size_t, Handle, Handle)                                            \
  FUNCTION(cuMemFreeAsync, "", Address, Handle)                                                                      \
  FUNCTION(cuMemsetD8Async, "", Address, unsigned char, size_t, Handle)                                              \
  FUNCTION(cuMemcpyDtoDAsync, "_v2", Address, Address, size_t, Handle)                                               \
  FUNCTION(cuMemcpyHtoDAsync, "_v2", Address, const void*, size_t, Handle)                                           \
  FUNCTION(cuMemcpyDtoHAsync, "_v2", void*, Address, size_t, Handle)                                                 \
  FUNCTION(cuStreamSynchronize, "", Handle)                                                                          \
  FUNCTION(cuStreamWaitEvent, "", Handle, Handle, unsigned)                                                          \
  FUNCTION(cuStreamIsCapturing, "", Handle, int*)                                                                    \
  FUNCTION(cuThreadExchangeStreamCaptureMode, "", int*)                                                              \
  FUNCTION(cuEventCreate, "", Handle*, unsigned)                                                                     \
  FUNCTION(cuEventRecord, "", Handle, Handle)                                                                        \
  FUNCTION(cuEventDestroy, "_v2", Handle)                                                                            \
  FUNCTION(cuModuleLoadData, "", Handle*, const void*)                                                               \
  FUNCTION(cuModuleUnload, "", Handle)                                                                               \
  FUNCTION(cuModuleGetFunction, "", Handle*, Handle, const char*)                                                    \
  FUNCTION(cuFuncGetAttribute, "", int*, int, Handle)                                                                \
  FUNCTION(cuFuncSetAttribute, "", Handle, int, int)                                                                 \
  FUNCTION(cuLaunchKernel, "", Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, \
           void**, void**)

#define UNWEAVE_NVRTC_FUNCTIONS(FUNCTION)                                                                          \
  FUNCTION(nvrtcVersion, "", int*, int*)                                                                           \
  FUNCTION(nvrtcGetNumSupportedArchs, "", int*)                                                                    \
  FUNCTION(nvrtcGetSupportedArchs, "", int*)                                                                       \
  FUNCTION(nvrtcCreateProgram, "", Handle*, const char*, const char*, int, const char* const*, const char* const*) \
  FUNCTION(nvrtcDestroyProgram, "", Handle*)                                                                       \
  FUNCTION(nvrtcCompileProgram, "", Handle, int, const char* const*)                                               \
  FUNCTION(nvrtcGetProgramLogSize, "", Handle, size_t*)                                                            \
  FUNCTION(nvrtcGetProgramLog, "", Handle, char*)                                                                  \
  FUNCTION(nvrtcGetCUBINSize, "", Handle, size_t*)                                                                 \
  FUNCTION(nvrtcGetCUBIN, "", Handle, char*)                                                                       \
  FUNCTION(nvrtcGetPTXSize, "", Handle, size_t*)                                                                   \
  FUNCTION(nvrtcGetPTX, "", Handle, char*)

/// An entry point that checks what it returns. `Library::fail` throws.
template <class Library, class... Parameters>
struct Function {
  const Library* library;
  const char* name;
  Status (*unchecked)(Parameters...);

  void operator()(Parameters... arguments) const {
    if (Status status = unchecked(arguments...)) library->fail(name, status);
  }
};

/// Declares a member of the class Self, which has a SharedLibrary `library` and must never move.
#define UNWEAVE_LOAD_FUNCTION(name, suffix, ...) \
  api::Function<Self, __VA_ARGS__> name{this, #name, library.find<api::Status(__VA_ARGS__)>(#name suffix)};

}  // namespace unweave::cuda::api
