"""Threads that wait for each other: the wait ends, or it is an error. Ctrl-C stops any loop."""

import signal
import threading

import numpy as np
import pytest

import unweave as uw

pytestmark = pytest.mark.usefixtures("many_threads")


def kernel(body):
    return uw.compile(f"__global__ void k(float* y, int* flag) {{\n{body}\n}}").k


UNSERVED = {
    "grid_barrier": "atomicAdd(flag, 1); while (atomicAdd(flag, 0) < gridDim.x * blockDim.x) {}",
    "later_block": "if (blockIdx.x == 63) atomicExch(flag, 1); else while (*(volatile int*)flag == 0) {}",
    "with_a_delay": "for (unsigned ns = 8; atomicOr(flag, 0) == 0; ns = min(2 * ns, 256u)) __nanosleep(ns);",
    "lock_within_a_warp": """y[0] = __shfl_xor_sync(~0u, y[0], 1);
        while (atomicCAS(flag, 0, 1) != 0) {}
        atomicExch(flag, 0);""",
    "passed_on_to_the_block": """__shared__ int seen;
        do { __syncthreads(); if (threadIdx.x == 0) seen = atomicAdd(flag, 0); __syncthreads(); } while (!seen);""",
}


@pytest.mark.parametrize("name", UNSERVED)
def test_a_wait_that_cannot_end_is_an_error(name):
    with pytest.raises(uw.LaunchError, match=r"source\.cu:\d.*waits here(.|\n)*this_grid"):
        kernel(UNSERVED[name])[64, 32](np.zeros(1, np.float32), np.zeros(1, np.int32))


def test_a_long_wait_for_a_block_that_is_at_work_ends():
    run = kernel("""float v = y[blockIdx.x];
        if (blockIdx.x == 0) for (int k = 0; k < 30000000; ++k) v = sinf(v) + 1;
        while (atomicAdd(flag, 0) != blockIdx.x) {}
        y[blockIdx.x] = v + 1;
        __threadfence();
        atomicAdd(flag, 1);""")[512, 1]
    y, flag = np.zeros(512, np.float32), np.zeros(1, np.int32)
    run(y, flag)
    assert flag[0] == 512


ENDLESS = {
    "data": "float v = y[0]; while (v > 0.5f) v *= v; y[0] = v;",
    "in_another_worker": "float v = y[0]; while (v > 0.5f && blockIdx.x == 4000) v *= v; y[1 + blockIdx.x] = v;",
    "with_a_barrier": "float v = y[0]; while (__syncthreads_or(v > 0.5f)) v *= v; y[0] = v;",
    "counted": """float v = y[0];
        for (int j = 0; j < *flag; ++j) for (int k = 0; k < *flag; ++k) v = sinf(v);
        y[0] = v;""",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_a_loop(name):
    run, y = kernel(ENDLESS[name])[4096, 32], np.zeros(4097, np.float32)
    run(y, np.int32([0]))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            run(y + 1, np.int32([2**31 - 1]))
    finally:
        signal.signal(signal.SIGINT, handler)
