// Atomics and fences. Each runs with the widest scope, and `check` holds those of block scope to theirs.
#pragma once

#include "qualifiers.h"

#define UNWEAVE_SCOPES(define, name, T, builtin, ...)                                  \
  define(name, T, builtin, __VA_ARGS__) define(name##_system, T, builtin, __VA_ARGS__) \
      define(name##_block, T, builtin##_block, __VA_ARGS__)

#define UNWEAVE_UPDATE(name, T, builtin, sign) \
  UNWEAVE_DEVICE T name(T* address, T value) { return builtin(address, sign value); }
#define UNWEAVE_ATOMIC(name, T, mnemonic, type) \
  UNWEAVE_SCOPES(UNWEAVE_UPDATE, name, T, __uw_atomic_##mnemonic##_##type, )
#define UNWEAVE_DECLARE(mnemonic, type, T)                     \
  UNWEAVE_BUILTIN T __uw_atomic_##mnemonic##_##type(void*, T); \
  UNWEAVE_BUILTIN T __uw_atomic_##mnemonic##_##type##_block(void*, T);

#define UNWEAVE_SWAP(name, T, builtin, ...) \
  UNWEAVE_DEVICE T name(T* address, T expected, T desired) { return builtin(address, expected, desired); }

#define UNWEAVE_EITHER_SIGN(name, mnemonic, type, T) \
  UNWEAVE_DECLARE(mnemonic, type, T)                 \
  UNWEAVE_ATOMIC(name, T, mnemonic, type)            \
  UNWEAVE_ATOMIC(name, unsigned T, mnemonic, type)
#define UNWEAVE_ONE_TYPE(name, mnemonic, type, T) \
  UNWEAVE_DECLARE(mnemonic, type, T)              \
  UNWEAVE_ATOMIC(name, T, mnemonic, type)
#define UNWEAVE_COMPARE_AND_SWAP(type, T)                            \
  UNWEAVE_BUILTIN T __uw_atomic_cas_##type(void*, T, T);             \
  UNWEAVE_BUILTIN T __uw_atomic_cas_##type##_block(void*, T, T);     \
  UNWEAVE_SCOPES(UNWEAVE_SWAP, atomicCAS, T, __uw_atomic_cas_##type) \
  UNWEAVE_SCOPES(UNWEAVE_SWAP, atomicCAS, unsigned T, __uw_atomic_cas_##type)

#define UNWEAVE_INTEGER_ATOMICS(type, T)              \
  UNWEAVE_EITHER_SIGN(atomicAdd, add, type, T)        \
  UNWEAVE_EITHER_SIGN(atomicExch, exchange, type, T)  \
  UNWEAVE_EITHER_SIGN(atomicAnd, and, type, T)        \
  UNWEAVE_EITHER_SIGN(atomicOr, or, type, T)          \
  UNWEAVE_EITHER_SIGN(atomicXor, xor, type, T)        \
  UNWEAVE_ONE_TYPE(atomicMin, smin, type, T)          \
  UNWEAVE_ONE_TYPE(atomicMax, smax, type, T)          \
  UNWEAVE_ONE_TYPE(atomicMin, umin, type, unsigned T) \
  UNWEAVE_ONE_TYPE(atomicMax, umax, type, unsigned T) \
  UNWEAVE_COMPARE_AND_SWAP(type, T)

UNWEAVE_INTEGER_ATOMICS(i32, int)
UNWEAVE_INTEGER_ATOMICS(i64, long long)
UNWEAVE_COMPARE_AND_SWAP(i16, short)
UNWEAVE_ONE_TYPE(atomicAdd, add, f32, float)
UNWEAVE_ONE_TYPE(atomicAdd, add, f64, double)
UNWEAVE_ONE_TYPE(atomicExch, exchange, f32, float)
UNWEAVE_ONE_TYPE(atomicInc, inc, i32, unsigned)
UNWEAVE_ONE_TYPE(atomicDec, dec, i32, unsigned)
UNWEAVE_SCOPES(UNWEAVE_UPDATE, atomicSub, int, __uw_atomic_add_i32, 0u -)
UNWEAVE_SCOPES(UNWEAVE_UPDATE, atomicSub, unsigned, __uw_atomic_add_i32, 0u -)

#undef UNWEAVE_SCOPES
#undef UNWEAVE_UPDATE
#undef UNWEAVE_ATOMIC
#undef UNWEAVE_DECLARE
#undef UNWEAVE_SWAP
#undef UNWEAVE_EITHER_SIGN
#undef UNWEAVE_ONE_TYPE
#undef UNWEAVE_COMPARE_AND_SWAP
#undef UNWEAVE_INTEGER_ATOMICS

UNWEAVE_BUILTIN void __uw_fence();
UNWEAVE_BUILTIN void __uw_fence_block();
UNWEAVE_DEVICE void __threadfence() { __uw_fence(); }
UNWEAVE_DEVICE void __threadfence_block() { __uw_fence_block(); }
UNWEAVE_DEVICE void __threadfence_system() { __uw_fence(); }
