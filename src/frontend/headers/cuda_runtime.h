// What nvcc gives every source before its first line.
#pragma once

#include "unweave/qualifiers.h"

// The device's versions of library functions are declared before the host's.
#include "unweave/library.h"
#include "unweave/math.h"

#include <limits.h>
#include <stddef.h>

#include <cmath>

// Clang has a <new> of its own, which wraps that of the library.
#if __has_include(<cstddef>)
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <initializer_list>
#include <new>
#else
#include "unweave/bare.h"
#endif

#include "unweave/atomics.h"
#include "unweave/integers.h"
#include "unweave/runtime_api.h"
#include "unweave/threads.h"
#include "unweave/vector_types.h"

#ifndef __CUDA_ARCH__
#include "unweave/runtime.h"
#endif
