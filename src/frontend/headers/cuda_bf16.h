#pragma once

#include "cuda_fp16.h"

#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__

#define __Half __nv_bfloat16
#define __Pair __nv_bfloat162
#define __Storage __bf16
#define UNWEAVE_NAMED(before, after) before##bfloat16##after
#define UNWEAVE_RAW(suffix) __nv_bfloat16##suffix
#include "unweave/half/api.h"

#ifndef __CUDA_NO_BFLOAT16_OPERATORS__
UNWEAVE_HALF_OPERATORS(__nv_bfloat16, , , __hdiv)
#endif
#ifndef __CUDA_NO_BFLOAT162_OPERATORS__
UNWEAVE_HALF_OPERATORS(__nv_bfloat162, 2, b, __h2div)
#endif

UNWEAVE_ANYWHERE __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 a) { return {a, a}; }

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(0x0001)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0x0000)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
