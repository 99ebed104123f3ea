// Tells `check` what CUB leaves undefined. None of this is left in code that runs on a backend.
#pragma once

#include "../cuda_std.h"
#include "../scalars.h"

UNWEAVE_BUILTIN __attribute__((const)) int __uw_is_checking();

namespace __uw {

#define UNWEAVE_SCALAR(T, type)                                            \
  UNWEAVE_BUILTIN T __uw_defined_if_##type(T, bool, const char*);          \
  UNWEAVE_BUILTIN __attribute__((const)) bool __uw_may_be_unset_##type(T); \
  UNWEAVE_DEVICE T mark(T x, bool isDefined, const char* cause) {          \
    return __uw_defined_if_##type(x, isDefined, cause);                    \
  }                                                                        \
  UNWEAVE_DEVICE bool mayBeUnset(T x) { return __uw_may_be_unset_##type(x); }
UNWEAVE_SCALAR(unsigned char, i8)
UNWEAVE_SCALAR(unsigned short, i16)
UNWEAVE_SCALAR(unsigned, i32)
UNWEAVE_SCALAR(unsigned long, i64)
#undef UNWEAVE_SCALAR

template <size_t Bytes>
using Word = std::conditional_t<
    Bytes == 1, unsigned char,
    std::conditional_t<Bytes == 2, unsigned short, std::conditional_t<Bytes == 8, unsigned long, unsigned>>>;

/// Applies a function to the bits of each scalar of a value.
template <class T, class Function>
UNWEAVE_DEVICE T mapWords(T value, Function function) {
  return mapScalars<Word<alignof(T) < 4 ? alignof(T) : 4>>(value, [&](auto scalar) {
    return __builtin_bit_cast(decltype(scalar), function(__builtin_bit_cast(Word<sizeof scalar>, scalar)));
  });
}

/// The same value. `cause` is a literal, which says why other threads may not use theirs.
template <class T>
UNWEAVE_DEVICE T definedIf(T value, bool isDefined, const char* cause) {
  if (!__uw_is_checking()) return value;
  return mapWords(value, [&](auto word) { return mark(word, isDefined, cause); });
}

/// Reads a slot of shared memory, even if nothing uses its value.
template <class T>
UNWEAVE_DEVICE T& touch(T& slot) {
  static_cast<void>(+reinterpret_cast<volatile char&>(slot));
  return slot;
}

/// Whether the source has surely given a variable, or some of it, a value.
template <class T>
UNWEAVE_DEVICE bool isSet(T value) {
  bool any = false;
  mapWords(value, [&](auto word) { return any |= !mayBeUnset(word), word; });
  return any;
}

}  // namespace __uw
