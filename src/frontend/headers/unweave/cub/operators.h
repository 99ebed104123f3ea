#pragma once

#include "../cuda_std.h"

namespace cub {

template <class K, class V>
struct KeyValuePair {
  using Key = K;
  using Value = V;

  KeyValuePair() = default;
  UNWEAVE_ANYWHERE KeyValuePair(K key, V value) : key(key), value(value) {}

  K key;
  V value;
};

using Sum = std::plus<>;
using Equality = std::equal_to<>;
using Max = cuda::maximum<>;
using Min = cuda::minimum<>;

/// Of equal values, these choose the one with the lesser key.
struct ArgMax {
  template <class Pair>
  UNWEAVE_ANYWHERE Pair operator()(Pair a, Pair b) const {
    return b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};
struct ArgMin {
  template <class Pair>
  UNWEAVE_ANYWHERE Pair operator()(Pair a, Pair b) const {
    return b.value < a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};

}  // namespace cub
