"""What uw.check says of the masks of warp collectives, the scopes of atomics, and what CUB leaves undefined."""

import numpy as np
import pytest
from kernels import raises, zeros

import unweave as uw

X = np.linspace(1, 2, 256, dtype=np.float32)


def kernel(body, backend=None):
    """The body starts on line 1."""
    includes = "#include <cub/cub.cuh>\n#include <cuda/atomic>\n" * ("cub::" in body or "cuda::" in body)
    head = "__global__ void k(const float* x, float* y, int* flag) { int t = threadIdx.x; float v = x[t];"
    return uw.compile(f"{includes}#line 1\n{head} {body} }}", backend=backend).k


def findings(body, threads=64, blocks=1, wrt=None):
    return uw.check(kernel(body)[blocks, threads], (X, zeros(256), np.zeros(1, np.int32)), wrt)


def found(body, **options):
    return [(finding.kind, *finding.lines) for finding in findings(body, **options)]


@pytest.mark.parametrize(
    "body",
    [
        "if (t >= 16) return; v += __shfl_xor_sync(~0u, v, 8); __syncthreads(); y[t] = v;",
        "if (t < 16) y[t] = __shfl_xor_sync(~0u, v, 8);",
        "if (t < 16) y[t] = __shfl_xor_sync(~0u, v, 8); else if (t < 32) y[t] = __shfl_xor_sync(~0u << 16, v, 4);",
        "unsigned m = __ballot_sync(~0u, t < 40); if (t < 40) v = __shfl_sync(m, v, 0); __syncthreads(); y[t] = v;",
        "y[t] = __shfl_xor_sync(t & 16 ? 0xffff0000 : 0xffff, v, 1); __syncwarp();",
        "if (t < 32 || v > 0) v = __shfl_xor_sync(~0u, v, 1); __syncthreads(); y[t] = v;",
    ],
)
def test_masks_that_match_are_clean(body):
    assert found(body, wrt=["x"]) == []


@pytest.mark.parametrize(
    ("body", "lines", "phrase"),
    [
        ("y[t] = __shfl_sync(0xffff, v, 0);", [1], "lane 16 of its warp, which its mask 0xffff does not name"),
        ("if (t < 16) __syncwarp();\n__syncthreads();", [1, 2], "(16,0,0), which goes to a barrier of the block"),
        ("if (t < 16) flag[0] = __any_sync(~0u, 1);\n__syncthreads_or(1);", [1, 2], "goes to a barrier"),
        ("if (t < 2) y[t] = __any_sync(t ? 3 : 1, 1);", [1], "mask 0x3 for thread (0,0,0), which uses the mask 0x1"),
        ("if (t < 2) __syncwarp(7);\nelse if (t == 2) __syncwarp(6);", [1, 2], "uses the mask 0x6"),
        ("if (t < 16) y[t] = __shfl_xor_sync(~0u, v, 1);\n__syncwarp();", [1, 2], "another kind of collective"),
    ],
)
def test_masks_that_do_not_match_are_found(body, lines, phrase):
    (finding,) = findings(body)
    assert (finding.kind, finding.lines) == ("mask-mismatch", lines)
    assert phrase in finding.message


@pytest.mark.parametrize(
    "body",
    [
        "if (t % 32 < 16) y[t] = __shfl_xor_sync(~0u, v, 16); else\ny[t] = -__shfl_xor_sync(~0u, 2 * v, 16);",
        "if (t % 2) { __syncwarp(); y[t] = 1; } else { y[t] = 2;\n__syncwarp(); }",
        "for (int i = 0; i < 2; ++i) if (i == t % 2)\ny[t] = __ballot_sync(~0u, v > 1);",
    ],
)
def test_collectives_that_would_meet_across_branches_are_an_error_and_no_finding(body):
    with raises(uw.LaunchError, "would meet lanes", "move the collective out of the branch"):
        findings(body)
    with raises(uw.LaunchError, "would meet lanes"):
        kernel(body, "interpreter")[1, 64](X, zeros(256), None)


def test_a_lane_may_shuffle_a_variable_that_it_has_not_set(backend):
    y = zeros(32)
    kernel("float u; if (t == 3) u = y[t] = v; y[t] = __shfl_sync(~0u, u, 3);", backend)[1, 32](X, y, None)
    assert (y == X[3]).all()


@pytest.mark.parametrize(
    "statement",
    [
        "atomicAdd_block(y, v);",
        "atomicCAS_block(flag, t, t + 1);",
        "blockIdx.x ? atomicMax(flag, t) : atomicSub_block(flag, 1);",
        "cuda::atomic_ref<float, cuda::thread_scope_block>(*y).fetch_add(v);",
        "blockIdx.x ? cuda::atomic_ref<int, cuda::thread_scope_block>(*flag).load() : atomicAdd(flag, 1);",
        'asm volatile("red.relaxed.cta.global.add.f32 [%0], %1;" :: "l"(y), "f"(v));',
    ],
)
def test_an_atomic_of_block_scope_races_only_between_blocks(statement):
    assert found(statement) == []
    (finding,) = findings(statement, blocks=2)
    assert finding.kind == "grid-race"
    assert "atomic only within its block" in str(finding)


@pytest.mark.parametrize(
    ("fence", "reaches_the_grid"),
    [
        ("__threadfence_block()", False),
        ('asm volatile("membar.cta;")', False),
        ('asm volatile("fence.acq_rel.gpu;")', True),
        ("__threadfence_block(); __threadfence_system()", True),
    ],
)
def test_a_fence_orders_the_threads_of_its_scope(fence, reaches_the_grid):
    locked = f"if (t % 32 == 0) {{ while (atomicCAS(flag, 0, 1)) {{}}\n*y += v; {fence}; atomicExch(flag, 0); }}"
    assert found(locked) == []
    across = findings(locked, blocks=2)
    assert [finding.kind for finding in across] == ["grid-race"] * (not reaches_the_grid)
    assert all("this fence orders only the threads of one block" in str(finding) for finding in across)


def collective(name):
    return f"using C = cub::{name}; __shared__ C::TempStorage s;"


LOAD = "BlockLoad<float, 64, 2, cub::BLOCK_LOAD_%s>"
STORE = "BlockStore<float, 64, 2, cub::BLOCK_STORE_%s>"


@pytest.mark.parametrize(
    ("name", "call", "is_defined"),
    [
        ("BlockReduce<float, 64>", "v = C(s).Sum(v);", "t == 0"),
        ("BlockReduce<__half, 64>", "v = C(s).Sum(v);", "t == 0"),
        ("BlockReduce<cub::KeyValuePair<int, float>, 64>", "v = C(s).Reduce({t, v}, cub::ArgMax()).value;", "t == 0"),
        ("WarpReduce<double, 8>", "v = C(s).Sum(v);", "t % 8 == 0"),
        ("WarpScan<float>", "C(s).ExclusiveScan(v, v, cub::Max());", "t % 32 != 0"),
        ("BlockScan<float, 64>", "C(s).ExclusiveScan(v, v, cub::Max());", "t != 0"),
        (LOAD % "DIRECT", "float a[2]; C(s).Load(x, a, 99); v = a[1];", "t < 49"),
        (
            LOAD % "STRIPED",
            "float a[2]; for (int n = 128; n > *flag; n -= 100) C(s).Load(x, a, n); v = a[0];",
            "t < 28",
        ),
        (LOAD % "WARP_TRANSPOSE", "float a[2] = {v, v}; C(s).Load(x, a, 99); v = a[1];", "t < 49"),
        (STORE % "TRANSPOSE", "float a[2] = {v, v}; C(s).Store(y + 64, a); v = a[1];", "t > 64"),
    ],
)
def test_what_cub_leaves_undefined_may_only_be_discarded(name, call, is_defined):
    assert found(f"{collective(name)} {call} if ({is_defined}) y[t] = v;", wrt=["x"]) == []
    (finding,) = findings(f"{collective(name)} {call}\ny[t] = 2 * v;")
    assert (finding.kind, finding.lines) == ("undefined-result", [1])
    assert "the value matters here" in str(finding)


@pytest.mark.parametrize("how", ["DIRECT", "TRANSPOSE", "WARP_TRANSPOSE", "WARP_TRANSPOSE_TIMESLICED"])
def test_items_that_were_set_alike_outlast_a_partial_load(how):
    assert found(f"{collective(LOAD % how)} float a[2] = {{x[0], x[0]}}; C(s).Load(x, a, 99); y[t] = a[1];") == []


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("BlockReduce<float, 64>", "v = C(s).Sum(x[t + i]); if (t == 0) y[i] = v;"),
        ("BlockScan<float, 64>", "C(s).InclusiveSum(x[t + i], y[t]);"),
        (LOAD % "TRANSPOSE", "float a[2]; C(s).Load(x + i, a); y[t] += a[0];"),
        (STORE % "WARP_TRANSPOSE", "float a[2] = {x[i], v}; C(s).Store(y + 128 * i, a);"),
    ],
)
def test_storage_needs_a_barrier_before_it_is_used_again(name, call):
    twice = f"{collective(name)} for (int i = 0; i < 2; ++i) {{ {call} %s }}"
    assert found(twice % "__syncthreads();") == []
    assert found(twice % "") == [("shared-race", 1)]


def test_a_wait_for_a_later_block_is_an_error_even_if_it_counts_its_tries():
    wait = "if (blockIdx.x) *flag = 1; else while (!*(volatile int*)flag) ++v; y[t] = v;"
    with raises(uw.LaunchError, "this loop never ends"):
        findings(wait, threads=1, blocks=2)
    assert found("int tries = 0; while (!*(volatile int*)flag && ++tries < 9) ++v; y[t] = v;") == []
