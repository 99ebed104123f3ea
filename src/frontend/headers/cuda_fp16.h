#pragma once

#include "unweave/half/common.h"

#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__

#define __Half __half
#define __Pair __half2
#define __Storage _Float16
#define UNWEAVE_NAMED(before, after) before##half##after
#define UNWEAVE_RAW(suffix) __half##suffix
#include "unweave/half/api.h"

#ifndef __CUDA_NO_HALF_OPERATORS__
UNWEAVE_HALF_OPERATORS(__half, , , __hdiv)
#endif
#ifndef __CUDA_NO_HALF2_OPERATORS__
UNWEAVE_HALF_OPERATORS(__half2, 2, b, __h2div)
#endif

UNWEAVE_ANYWHERE __half2 __half2half2(__half a) { return {a, a}; }

using half = __half;
using half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;
using __nv_half_raw = __half_raw;
using __nv_half2_raw = __half2_raw;

#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(0x0001)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_ZERO_FP16 __ushort_as_half(0x0000)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
