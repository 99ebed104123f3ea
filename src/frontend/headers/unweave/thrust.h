// Stands in for every header of Thrust, with the small types that kernels use. Its algorithms and containers are left
// out.
#pragma once

#include <cuda/std/tuple>

#include "cuda_std.h"

namespace thrust {

using ::cuda::maximum, ::cuda::minimum;
using ::cuda::std::make_tuple, ::cuda::std::tie, ::cuda::std::tuple;
using ::std::divides, ::std::minus, ::std::multiplies, ::std::negate, ::std::plus;
using ::std::equal_to, ::std::greater, ::std::greater_equal, ::std::less, ::std::less_equal, ::std::not_equal_to;
using ::std::get, ::std::make_pair, ::std::pair;
using ::std::max, ::std::min, ::std::swap;

}  // namespace thrust
