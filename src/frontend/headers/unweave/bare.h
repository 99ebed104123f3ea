// What kernels need of the C and C++ libraries, for a machine without a compiler's headers.
#pragma once

#include <float.h>
#include <stdint.h>

#if __has_include(<stdlib.h>)
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#else
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __assert_fail(#__VA_ARGS__, __FILE__, __LINE__, __func__))
#endif
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

typedef struct _IO_FILE FILE;
typedef long clock_t, ssize_t;
typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned long ulong;

extern "C" {
extern FILE *stdout, *stderr;
int printf(const char* format, ...);
int fprintf(FILE* file, const char* format, ...);
void* malloc(size_t size) noexcept;
void* calloc(size_t count, size_t size) noexcept;
void free(void* pointer) noexcept;
void* memcpy(void* to, const void* from, size_t size) noexcept;
void* memset(void* to, int byte, size_t size) noexcept;
[[noreturn]] void exit(int status) noexcept;
[[noreturn]] void abort() noexcept;
[[noreturn]] void __assert_fail(const char* expression, const char* file, unsigned line, const char* function) noexcept;
}
#endif

__host__ __device__ inline void* operator new(size_t, void* place) noexcept { return place; }
__host__ __device__ inline void operator delete(void*, void*) noexcept {}

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::intptr_t, ::uintptr_t, ::ptrdiff_t, ::size_t;
}  // namespace std
