// Calls the launchers of emitted files with arguments from the command line, in the order of their parameters.
// A number is itself, a dim3 is three numbers, and a buffer or a struct is the name of a file, or "null".
// Buffers are written back at the end. Standard output says what happened, a line for each event.
// It builds with nvcc too, and then runs on a GPU. ORACLE_ROUNDS repeats the calls, and times all but the first round.
#pragma once
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <vector>
#include "cuda_runtime.h"

namespace oracle {

inline char** next_word;
inline std::map<void*, std::string> kernel_names;

struct Buffer { std::vector<char> host; char* device; };
inline std::map<std::string, Buffer> buffers;

inline void require(bool holds, const std::string& complaint) {
  if (!holds) fprintf(stderr, "%s\n", complaint.c_str()), exit(70);
}
inline void require(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }

#ifdef __CUDACC__
inline int synchronizations = 0;  // only the emulator can count them
inline cudaMemPool_t pool() {
  cudaMemPool_t pool;
  require(cudaDeviceGetDefaultMemPool(&pool, 0));
  return pool;
}
inline void keep_freed_memory() {
  uint64_t all = UINT64_MAX;
  require(cudaMemPoolSetAttribute(pool(), cudaMemPoolAttrReleaseThreshold, &all));
}
inline size_t leaked() {
  uint64_t bytes = 0;
  require(cudaMemPoolGetAttribute(pool(), cudaMemPoolAttrUsedMemCurrent, &bytes));
  return bytes;
}
#else
inline void keep_freed_memory() {}
inline size_t leaked() { return allocations.size() - buffers.size(); }
#endif

inline void save(const std::string& path, const char* data, size_t bytes) { std::ofstream(path).write(data, bytes); }

inline Buffer& buffer_named(const std::string& path) {
  static Buffer null{};
  if (path == "null") return null;
  if (!buffers.count(path)) {
    std::ifstream file(path, std::ios::ate);
    require(bool(file), "no argument " + path);
    auto& [host, device] = buffers[path];
    host.resize(file.tellg());
    file.seekg(0).read(host.data(), host.size());
    require(cudaMalloc(&device, host.size()));
    require(cudaMemcpy(device, host.data(), host.size(), cudaMemcpyHostToDevice));
  }
  return buffers[path];
}

inline double milliseconds = 0;

inline bool next_round(char** first_word) {
  static const int timed = getenv("ORACLE_ROUNDS") ? atoi(getenv("ORACLE_ROUNDS")) : 0;
  static int done = -1;
  static std::chrono::steady_clock::time_point start;
  next_word = first_word;
  if (++done == 0) keep_freed_memory();
  if (done == 1 || done == timed + 1) require(cudaDeviceSynchronize());
  auto now = std::chrono::steady_clock::now();
  if (done == 1) start = now;
  if (done > 1) milliseconds = std::chrono::duration<double, std::milli>(now - start).count() / timed;
  return done <= timed;
}

template <class P, class Residuals> P argument(Residuals& residuals) {
  if constexpr (std::is_same_v<P, Residuals*>) return &residuals;
  else if constexpr (std::is_same_v<P, const Residuals&>) return residuals;
  else if constexpr (std::is_same_v<P, cudaStream_t>) return nullptr;
  else if constexpr (std::is_same_v<P, dim3>) return next_word += 3, dim3(atoi(next_word[-3]), atoi(next_word[-2]), atoi(next_word[-1]));
  else if constexpr (std::is_pointer_v<P>) return (P)buffer_named(*next_word++).device;
  else if constexpr (std::is_class_v<P> && std::is_convertible_v<P, float>) return P(strtof(*next_word++, nullptr));
  else if constexpr (std::is_class_v<P>) return *(P*)buffer_named(*next_word++).host.data();
  else return P(strtold(*next_word++, nullptr));
}

// With ORACLE_STOP, nothing is called if the first launcher failed. The braces evaluate the arguments in order.
inline std::vector<cudaError_t> returned;
template <class Residuals, class... P> void call(Residuals& residuals, cudaError_t (*launcher)(P...)) {
  struct InOrder {
    InOrder(cudaError_t (*launcher)(P...), P... arguments) { printf("returned %d\n", returned.emplace_back(launcher(arguments...))); }
  };
  if (returned.empty() || !returned[0] || !getenv("ORACLE_STOP")) InOrder{launcher, argument<P>(residuals)...};
}

#ifndef __CUDACC__
// Launches are traced, with the buffers as they find them, if ORACLE_TRACE is set.
inline std::string traced(const void* pointer) {
  static int count = 0;
  auto found = allocations.upper_bound((char*)pointer);
  if (!pointer || found == allocations.begin()) return "null";
  auto [base, bytes] = *--found;
  std::string path = "traced" + std::to_string(count++);
  save(path, base, bytes);
  return path + "+" + std::to_string((char*)pointer - base);
}
inline std::string traced(long double number) {
  char text[64];
  return snprintf(text, sizeof text, "%.21Lg", number), text;
}

inline void launch(void* kernel, dim3 grid, dim3 block, size_t shared, std::function<void()> body,
                   std::function<std::string()> arguments) {
  if (getenv("ORACLE_TRACE") && kernel_names.count(kernel))
    printf("launch %s %u %u %u %u %u %u %zu%s\n", kernel_names[kernel].c_str(), grid.x, grid.y, grid.z, block.x,
           block.y, block.z, shared, arguments().c_str());
  run_grid(grid, block, shared, false, body);
}

// kernel<<<config>>>(args) is rewritten to Launch{kernel, config}(args).
template <class... P> struct Launch {
  Launch(void (*kernel)(P...), dim3 grid, dim3 block, size_t shared, cudaStream_t)
      : kernel(kernel), grid(grid), block(block), shared(shared) {}
  void operator()(P... arguments) const {
    launch((void*)kernel, grid, block, shared, [&] { kernel(arguments...); },
           [&] { return (std::string() + ... + (" " + traced(arguments))); });
  }
  void (*kernel)(P...);
  dim3 grid, block;
  size_t shared;
};
#endif

inline int finish() {
  for (auto& [path, buffer] : buffers) {
    require(cudaMemcpy(buffer.host.data(), buffer.device, buffer.host.size(), cudaMemcpyDeviceToHost));
    save(path, buffer.host.data(), buffer.host.size());
  }
  printf("milliseconds %g\nleaked %zu\nsynchronized %d\n", milliseconds, leaked(), synchronizations);
  return 0;
}

}  // namespace oracle
