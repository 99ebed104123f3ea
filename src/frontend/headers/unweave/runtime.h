// What the runtime API does. Work runs in the order of the program, so streams and events do nothing. A failure ends
// the run instead of being returned, so every call succeeds and the source's own checks fold away.
#pragma once

#include "runtime_api.h"

#define UNWEAVE_HOST inline __attribute__((always_inline, nodebug))
#define UNWEAVE_API(name, parameters, ...)   \
  UNWEAVE_HOST cudaError_t name parameters { \
    __VA_ARGS__;                             \
    return cudaSuccess;                      \
  }

// The front end knows these.
extern "C" {
/// Gives the shape of the launch whose arguments are evaluated next.
void __uw_configure(long long, long long, long long, long long, long long, long long, size_t sharedBytes) noexcept;
void __uw_launch_packed(long long, long long, long long, long long, long long, long long, size_t sharedBytes,
                        const void* kernel, void** arguments) noexcept;
/// The same address, which must be that of a __device__ or __constant__ variable.
__attribute__((const)) char* __uw_symbol(const void* variable) noexcept;
/// The largest block that a kernel accepts.
__attribute__((const)) int __uw_most_threads(const void* kernel) noexcept;
__attribute__((const)) size_t __uw_static_shared(const void* kernel) noexcept;
__attribute__((const)) int __uw_device_attribute(cudaDeviceAttr attribute) noexcept;
__attribute__((pure)) size_t __uw_free_memory() noexcept;
}

namespace __uw {

template <class T>
UNWEAVE_HOST char* addressOf(const T& symbol) {
  return __uw_symbol((const void*)__builtin_addressof(symbol));
}
UNWEAVE_HOST char* addressOf(const void* const& symbol) { return __uw_symbol(symbol); }

UNWEAVE_HOST int blocksPerMultiprocessor(int blockSize, size_t sharedBytes) {
  int warps = max((blockSize + 31) / 32, 1);
  int byThreads = __uw_device_attribute(cudaDevAttrMaxThreadsPerMultiProcessor) / 32 / warps;
  // The system keeps a kilobyte of each block's shared memory.
  int byShared = __uw_device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / (sharedBytes + 1024);
  return min(min(byThreads, byShared), __uw_device_attribute(cudaDevAttrMaxBlocksPerMultiprocessor));
}

}  // namespace __uw

// Launches.
UNWEAVE_API(cudaConfigureCall, (__uw::Extents grid, __uw::Extents block, size_t sharedBytes, cudaStream_t),
            __uw_configure(grid.x, grid.y, grid.z, block.x, block.y, block.z, sharedBytes))
template <class Kernel>
UNWEAVE_API(cudaLaunchKernel,
            (Kernel * kernel, __uw::Extents grid, __uw::Extents block, void** arguments, size_t sharedBytes,
             cudaStream_t),
            __uw_launch_packed(grid.x, grid.y, grid.z, block.x, block.y, block.z, sharedBytes, (const void*)kernel,
                               arguments))
template <class Kernel>
UNWEAVE_API(cudaLaunchCooperativeKernel,
            (Kernel * kernel, __uw::Extents grid, __uw::Extents block, void** arguments, size_t sharedBytes,
             cudaStream_t),
            cudaLaunchKernel(kernel, grid, block, arguments, sharedBytes))
UNWEAVE_API(cudaLaunchHostFunc, (cudaStream_t, void (*function)(void*), void* data), function(data))

// Memory is one address space.
template <class T>
UNWEAVE_API(cudaMalloc, (T * *pointer, size_t bytes), *pointer = static_cast<T*>(malloc(bytes)))
template <class T>
UNWEAVE_API(cudaMallocAsync, (T * *pointer, size_t bytes, cudaStream_t), cudaMalloc(pointer, bytes))
template <class T>
UNWEAVE_API(cudaMallocManaged, (T * *pointer, size_t bytes, unsigned), cudaMalloc(pointer, bytes))
template <class T>
UNWEAVE_API(cudaMallocHost, (T * *pointer, size_t bytes, unsigned), cudaMalloc(pointer, bytes))
template <class T>
UNWEAVE_API(cudaHostAlloc, (T * *pointer, size_t bytes, unsigned), cudaMalloc(pointer, bytes))
template <class T>
UNWEAVE_API(cudaMallocPitch, (T * *pointer, size_t* pitch, size_t width, size_t height),
            *pitch = (width + 511) / 512 * 512, cudaMalloc(pointer, (*pitch) * height))
template <class T>
UNWEAVE_API(cudaHostGetDevicePointer, (T * *onDevice, void* onHost, unsigned), *onDevice = static_cast<T*>(onHost))
UNWEAVE_API(cudaFree, (void* pointer), free(pointer))
UNWEAVE_API(cudaFreeAsync, (void* pointer, cudaStream_t), free(pointer))
UNWEAVE_API(cudaFreeHost, (void* pointer), free(pointer))
UNWEAVE_API(cudaHostRegister, (void*, size_t, unsigned))
UNWEAVE_API(cudaHostUnregister, (void*))
UNWEAVE_API(cudaMemPrefetchAsync, (const void*, size_t, int, cudaStream_t))

UNWEAVE_API(cudaMemcpy, (void* to, const void* from, size_t bytes, cudaMemcpyKind), __builtin_memcpy(to, from, bytes))
UNWEAVE_API(cudaMemcpyAsync, (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t),
            cudaMemcpy(to, from, bytes, kind))
UNWEAVE_API(cudaMemset, (void* to, int byte, size_t bytes), __builtin_memset(to, byte, bytes))
UNWEAVE_API(cudaMemsetAsync, (void* to, int byte, size_t bytes, cudaStream_t), cudaMemset(to, byte, bytes))

UNWEAVE_HOST cudaError_t cudaMemcpy2D(void* to, size_t toPitch, const void* from, size_t fromPitch, size_t width,
                                      size_t height, cudaMemcpyKind kind) {
  for (size_t row = 0; row < height; ++row)
    cudaMemcpy(static_cast<char*>(to) + row * toPitch, static_cast<const char*>(from) + row * fromPitch, width, kind);
  return cudaSuccess;
}
UNWEAVE_HOST cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  for (size_t row = 0; row < height; ++row) cudaMemset(static_cast<char*>(to) + row * pitch, byte, width);
  return cudaSuccess;
}
UNWEAVE_API(cudaMemcpy2DAsync,
            (void* to, size_t toPitch, const void* from, size_t fromPitch, size_t width, size_t height,
             cudaMemcpyKind kind, cudaStream_t),
            cudaMemcpy2D(to, toPitch, from, fromPitch, width, height, kind))
UNWEAVE_API(cudaMemset2DAsync, (void* to, size_t pitch, int byte, size_t width, size_t height, cudaStream_t),
            cudaMemset2D(to, pitch, byte, width, height))

// Symbols.
template <class T>
UNWEAVE_API(cudaGetSymbolAddress, (void** pointer, const T& symbol), *pointer = __uw::addressOf(symbol))
template <class T>
UNWEAVE_API(cudaGetSymbolSize, (size_t* bytes, const T& symbol), *bytes = sizeof symbol)
template <class T>
UNWEAVE_API(cudaMemcpyToSymbol, (const T& symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind),
            cudaMemcpy(__uw::addressOf(symbol) + offset, from, bytes, kind))
template <class T>
UNWEAVE_API(cudaMemcpyFromSymbol, (void* to, const T& symbol, size_t bytes, size_t offset, cudaMemcpyKind kind),
            cudaMemcpy(to, __uw::addressOf(symbol) + offset, bytes, kind))
template <class T>
UNWEAVE_API(cudaMemcpyToSymbolAsync,
            (const T& symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind, cudaStream_t),
            cudaMemcpyToSymbol(symbol, from, bytes, offset))
template <class T>
UNWEAVE_API(cudaMemcpyFromSymbolAsync,
            (void* to, const T& symbol, size_t bytes, size_t offset, cudaMemcpyKind, cudaStream_t),
            cudaMemcpyFromSymbol(to, symbol, bytes, offset))

// Errors.
UNWEAVE_API(cudaGetLastError, ())
UNWEAVE_API(cudaPeekAtLastError, ())
UNWEAVE_HOST const char* cudaGetErrorString(cudaError_t error) { return error ? "CUDA error" : "no error"; }
UNWEAVE_HOST const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaError" : "cudaSuccess"; }

// Streams and events.
UNWEAVE_API(cudaStreamCreate, (cudaStream_t * stream), *stream = cudaStreamPerThread)
UNWEAVE_API(cudaStreamCreateWithFlags, (cudaStream_t * stream, unsigned), cudaStreamCreate(stream))
UNWEAVE_API(cudaStreamCreateWithPriority, (cudaStream_t * stream, unsigned, int), cudaStreamCreate(stream))
UNWEAVE_API(cudaStreamDestroy, (cudaStream_t))
UNWEAVE_API(cudaStreamQuery, (cudaStream_t))
UNWEAVE_API(cudaStreamSynchronize, (cudaStream_t))
UNWEAVE_API(cudaStreamWaitEvent, (cudaStream_t, cudaEvent_t, unsigned))
UNWEAVE_API(cudaEventCreate, (cudaEvent_t * event, unsigned), *event = reinterpret_cast<cudaEvent_t>(1))
UNWEAVE_API(cudaEventCreateWithFlags, (cudaEvent_t * event, unsigned), cudaEventCreate(event))
UNWEAVE_API(cudaEventDestroy, (cudaEvent_t))
UNWEAVE_API(cudaEventRecord, (cudaEvent_t, cudaStream_t))
UNWEAVE_API(cudaEventQuery, (cudaEvent_t))
UNWEAVE_API(cudaEventSynchronize, (cudaEvent_t))
// Nothing is timed, and any number would pass for a measurement.
UNWEAVE_API(cudaEventElapsedTime, (float* milliseconds, cudaEvent_t, cudaEvent_t), *milliseconds = NAN)

// There is one device: that of the arguments.
UNWEAVE_API(cudaGetDevice, (int* device), *device = 0)
UNWEAVE_API(cudaSetDevice, (int))
UNWEAVE_API(cudaGetDeviceCount, (int* count), *count = 1)
UNWEAVE_API(cudaDeviceSetLimit, (cudaLimit, size_t))
UNWEAVE_API(cudaDeviceSetCacheConfig, (cudaFuncCache))
UNWEAVE_API(cudaDeviceSynchronize, ())
UNWEAVE_API(cudaThreadSynchronize, ())
UNWEAVE_API(cudaDeviceReset, ())
UNWEAVE_API(cudaDriverGetVersion, (int* version), *version = CUDA_VERSION)
UNWEAVE_API(cudaRuntimeGetVersion, (int* version), *version = CUDART_VERSION)
UNWEAVE_API(cudaMemGetInfo, (size_t* free, size_t* total), *free = *total = __uw_free_memory())
UNWEAVE_API(cudaDeviceGetAttribute, (int* value, cudaDeviceAttr attribute, int),
            *value = __uw_device_attribute(attribute))

UNWEAVE_HOST cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
#define UNWEAVE_PROPERTY(field, attribute) properties->field = __uw_device_attribute(cudaDevAttr##attribute)
  properties->totalGlobalMem = __uw_free_memory();
  UNWEAVE_PROPERTY(totalConstMem, TotalConstantMemory);
  UNWEAVE_PROPERTY(memPitch, MaxPitch);
  UNWEAVE_PROPERTY(sharedMemPerBlock, MaxSharedMemoryPerBlock);
  UNWEAVE_PROPERTY(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
  UNWEAVE_PROPERTY(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
  UNWEAVE_PROPERTY(major, ComputeCapabilityMajor);
  UNWEAVE_PROPERTY(minor, ComputeCapabilityMinor);
  UNWEAVE_PROPERTY(warpSize, WarpSize);
  UNWEAVE_PROPERTY(multiProcessorCount, MultiProcessorCount);
  UNWEAVE_PROPERTY(regsPerBlock, MaxRegistersPerBlock);
  UNWEAVE_PROPERTY(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
  UNWEAVE_PROPERTY(maxThreadsPerBlock, MaxThreadsPerBlock);
  UNWEAVE_PROPERTY(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  UNWEAVE_PROPERTY(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
  UNWEAVE_PROPERTY(maxThreadsDim[0], MaxBlockDimX);
  UNWEAVE_PROPERTY(maxThreadsDim[1], MaxBlockDimY);
  UNWEAVE_PROPERTY(maxThreadsDim[2], MaxBlockDimZ);
  UNWEAVE_PROPERTY(maxGridSize[0], MaxGridDimX);
  UNWEAVE_PROPERTY(maxGridSize[1], MaxGridDimY);
  UNWEAVE_PROPERTY(maxGridSize[2], MaxGridDimZ);
  UNWEAVE_PROPERTY(clockRate, ClockRate);
  UNWEAVE_PROPERTY(memoryClockRate, MemoryClockRate);
  UNWEAVE_PROPERTY(memoryBusWidth, GlobalMemoryBusWidth);
  UNWEAVE_PROPERTY(l2CacheSize, L2CacheSize);
  UNWEAVE_PROPERTY(asyncEngineCount, AsyncEngineCount);
  UNWEAVE_PROPERTY(pciBusID, PciBusId);
  UNWEAVE_PROPERTY(pciDeviceID, PciDeviceId);
  UNWEAVE_PROPERTY(computeMode, ComputeMode);
  UNWEAVE_PROPERTY(concurrentKernels, ConcurrentKernels);
  UNWEAVE_PROPERTY(cooperativeLaunch, CooperativeLaunch);
  UNWEAVE_PROPERTY(managedMemory, ManagedMemory);
  UNWEAVE_PROPERTY(unifiedAddressing, UnifiedAddressing);
  UNWEAVE_PROPERTY(canMapHostMemory, CanMapHostMemory);
  UNWEAVE_PROPERTY(integrated, Integrated);
#undef UNWEAVE_PROPERTY
  return cudaSuccess;
}

// No launch needs its blocks to be resident together, so occupancy leaves the kernel's own needs aside.
template <class Kernel>
UNWEAVE_API(cudaFuncSetAttribute, (Kernel*, cudaFuncAttribute, int))
template <class Kernel>
UNWEAVE_API(cudaFuncSetCacheConfig, (Kernel*, cudaFuncCache))
template <class Kernel>
UNWEAVE_API(cudaFuncGetAttributes, (cudaFuncAttributes * attributes, Kernel* kernel),
            *attributes = {.sharedSizeBytes = __uw_static_shared((const void*)kernel),
                           .maxThreadsPerBlock = __uw_most_threads((const void*)kernel),
                           .numRegs = 32,
                           .maxDynamicSharedSizeBytes = 48 << 10})
template <class Kernel>
UNWEAVE_API(cudaOccupancyMaxActiveBlocksPerMultiprocessor, (int* blocks, Kernel, int blockSize, size_t sharedBytes),
            *blocks = __uw::blocksPerMultiprocessor(blockSize, sharedBytes))
template <class Kernel>
UNWEAVE_HOST cudaError_t cudaOccupancyMaxPotentialBlockSize(int* gridSize, int* blockSize, Kernel kernel,
                                                            size_t sharedBytes, int limit) {
  *blockSize = min(limit > 0 ? min(limit, 256) : 256, __uw_most_threads((const void*)kernel));
  *gridSize =
      __uw::blocksPerMultiprocessor(*blockSize, sharedBytes) * __uw_device_attribute(cudaDevAttrMultiProcessorCount);
  return cudaSuccess;
}

#undef UNWEAVE_API
#undef UNWEAVE_HOST
