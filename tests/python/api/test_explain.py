from pathlib import Path

import numpy as np
from conformance import run as conformance
from kernels import floats, module, only_kernel, zeros

import unweave as uw

RECURRENCE = """__global__ void k(const float* x, const float* rate, float* y, int steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float state = x[i];
  for (int t = 0; t < steps; ++t)
    state = state > 0 ? sinf(state * *rate) : 1;
  y[i] = state;
}"""


def test_a_plain_run_and_that_nothing_runs():
    y = zeros(64)
    plan = uw.explain(module().scale[2, 32], (y + 1, 2, y, 64))
    (kernel,) = plan.kernels
    assert (kernel.name, kernel.shared_bytes, kernel.in_host_loop) == ("scale", 0, False)
    assert kernel.index_bits == 32 and kernel.tapes == kernel.gradients == []
    assert str(plan).startswith("kernel scale\n  index bits")
    assert not y.any()


def test_an_empty_grid_still_has_its_kernel():
    assert len(uw.explain(module().scale[0, 32], (zeros(0), 2, zeros(0), 0), wrt=["x"]).kernels) == 1


def test_tapes_and_accumulation():
    y = zeros(64)
    plan = uw.explain(only_kernel(RECURRENCE)[2, 32], (y + 1, floats(1), y, 10), wrt=["x", "rate"])
    (kernel,) = plan.kernels
    (tape,) = kernel.tapes
    assert "state" in [value.name for value in tape.values] and 4 <= tape.record_bytes <= 4 * len(tape.values)
    methods = {gradient.name: gradient.methods for gradient in kernel.gradients}
    assert methods["d_x"] == ["plain add"]
    assert methods["d_rate"][0].startswith("summed in a register, then ")
    assert "taped" in str(plan) and "d_rate" in str(plan)
    assert not y.any()


def test_a_scatter_is_no_plain_add():
    run = only_kernel(
        "__global__ void k(const float* x, const int* at, float* y) { y[threadIdx.x] = x[at[threadIdx.x]]; }"
    )
    (kernel,) = uw.explain(run[1, 32], (zeros(4), np.zeros(32, np.int32), zeros(32)), wrt=["x"]).kernels
    (gradient,) = kernel.gradients
    assert gradient.name == "d_x" and gradient.methods != ["plain add"]


def test_shared_bytes_count_static_dynamic_and_shadows():
    run = only_kernel("""__global__ void k(const float* x, float* y) {
      __shared__ float fixed[32];
      extern __shared__ float dynamic[];
      fixed[threadIdx.x] = dynamic[threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      y[threadIdx.x] = fixed[31 - threadIdx.x] * dynamic[31 - threadIdx.x];
    }""")[1, 32, 128]
    assert uw.explain(run, (zeros(32), zeros(32))).kernels[0].shared_bytes == 256
    assert 256 < uw.explain(run, (zeros(32), zeros(32)), wrt=["x"]).kernels[0].shared_bytes <= 512


def test_shared_arrays_that_a_barrier_separates_overlap():
    case = conformance.load_case(Path(conformance.__file__).parent / "cases/shared_disjoint_lifetimes.cu")
    (kernel,) = uw.explain(conformance.bind(case), case.arguments(np.random.default_rng(0))).kernels
    assert kernel.shared_bytes == 4 * 61  # the largest of the three
