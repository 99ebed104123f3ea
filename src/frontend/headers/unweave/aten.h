// Stands in for every header of PyTorch, with the part that kernels use. Tensors and dispatch are host code, and are
// left out on purpose: a function that uses them has errors, and so cannot be an entry.
#pragma once

#include <cuda_runtime.h>
#include <float.h>
#include <stdint.h>

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>
#include <type_traits>
#include <vector>

// These are named so that overloads for them are no errors, and spoil no others.
namespace c10 {
struct Float8_e4m3fn;
struct Float8_e4m3fnuz;
struct Float8_e5m2;
struct Float8_e5m2fnuz;
template <class T>
struct complex;
}  // namespace c10
namespace at {
using namespace c10;
class Tensor {};
}  // namespace at
namespace torch {
using namespace at;
struct CustomClassHolder {};
}  // namespace torch

#include "aten/accessors.h"
#include "aten/atomics.h"
#include "aten/halves.h"
#include "aten/helpers.h"
