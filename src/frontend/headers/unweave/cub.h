// Stands in for every header of CUB, with its collectives for warps and blocks. Each synchronises as CUB's does, and
// keeps its operands in order. The choice of algorithm decides only the barriers and the size of the storage.
#pragma once

#include <cuda_bf16.h>
#include <float.h>

#include "cuda_std.h"

#define CUB_VERSION 200800
#define CUB_PTX_WARP_THREADS 32

#include "cub/block.h"
#include "cub/block_io.h"
#include "cub/operators.h"
#include "cub/warp.h"
