"""Our headers against NVIDIA's and PyTorch's: one source runs as nvcc's host program and as our kernel."""

import importlib.util
import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from kernels import needs_nvcc, only_kernel

import unweave as uw

HEADERS = Path(__file__).parents[3] / "src/frontend/headers"
TORCH = importlib.util.find_spec("torch")
ROUNDINGS = ("rn", "rz", "ru", "rd")
INTEGERS = {"short": "short", "ushort": "unsigned short", "int": "int", "uint": "unsigned", "ll": "long long"}
INTEGERS["ull"] = "unsigned long long"

PRELUDE = r"""
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math_constants.h>
#include <thrust/tuple.h>
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cuda/atomic>
#include <cuda/functional>
#include <cuda/std/array>
#include <cuda/std/limits>
#include <cuda/std/optional>
#if __has_include(<ATen/OpMathType.h>)
#include <ATen/OpMathType.h>
#endif
namespace cg = cooperative_groups;
struct alignas(32) Wide { float x[8]; };

#ifndef __UNWEAVE__
// Only a device has these.
template <class To, class From> To sameBits(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
#define __int_as_float sameBits<float, unsigned>
#define __longlong_as_double sameBits<double, unsigned long long>
#endif

// The bits of a NaN are not compared.
template <class T> __host__ __device__ long long seen(T x) {
  if constexpr (cuda::std::is_integral_v<T> || cuda::std::is_enum_v<T>) {
    return (long long)x;
  } else {
    double wide = sizeof x == 8 ? double(x) : double(float(x));
    long long bits = -1;
    if (wide == wide) memcpy(&bits, &wide, sizeof bits);
    return bits;
  }
}
template <class Tuple> __host__ __device__ long long placeOfFirst() {
  Tuple all;
  return (char*)&thrust::get<0>(all) - (char*)&all;
}
"""

MAIN = """
int main() {
  static double reals[COUNT];
  static long long integers[COUNT], out[ROWS * COUNT];
  if (!fread(reals, sizeof reals, 1, stdin) || !fread(integers, sizeof integers, 1, stdin)) return 1;
  for (int i = 0; i < COUNT; ++i) compute(reals[i], reals[COUNT - 1 - i], integers[i], out + ROWS * i);
  fwrite(out, sizeof out, 1, stdout);
}
"""


def storage_types():
    items = ("char", "__half", "float", "double", "float3", "float4", "Wide")
    for item, lanes in itertools.product(items, (1, 2, 3, 12, 20, 32)):
        yield from (f"cub::{name}<{item}, {lanes}>" for name in ("WarpReduce", "WarpScan"))
    shapes = [(1, 1), (7, 1), (32, 1), (40, 1), (16, 4), (100, 1), (128, 1), (32, 6), (1024, 1)]
    for item, (x, y) in itertools.product(items, shapes):
        for how in ("RAKING_COMMUTATIVE_ONLY", "RAKING", "WARP_REDUCTIONS"):
            yield f"cub::BlockReduce<{item}, {x}, cub::BLOCK_REDUCE_{how}, {y}>"
        for how in ("RAKING", "RAKING_MEMOIZE", "WARP_SCANS"):
            yield f"cub::BlockScan<{item}, {x}, cub::BLOCK_SCAN_{how}, {y}>"
    routes = ("DIRECT", "STRIPED", "VECTORIZE", "TRANSPOSE", "WARP_TRANSPOSE", "WARP_TRANSPOSE_TIMESLICED")
    tiles = [(7, 1, 3), (32, 1, 4), (16, 4, 8), (96, 1, 6)]
    for name, item, how, (x, y, count) in itertools.product(("Load", "Store"), items, routes, tiles):
        if x * y % 32 == 0 or not how.startswith("WARP"):
            yield f"cub::Block{name}<{item}, {x}, {count}, cub::BLOCK_{name.upper()}_{how}, {y}>"


def other_types():
    scalars = "char uchar short ushort int uint long ulong longlong ulonglong float double"
    yield from (f"{scalar}{count}" for scalar in scalars.split() for count in "1234")
    yield from (f"{half}{form}" for half in ("__half", "__nv_bfloat16") for form in ("", "2", "_raw", "2_raw"))
    yield from ("dim3", "cudaError_t", "cudaStream_t", "cudaEvent_t", "cudaTextureObject_t", "cuda::atomic_ref<int>")
    yield from (f"cg::{group}" for group in ("thread_group", "thread_block", "grid_group", "coalesced_group"))
    yield from ("cg::thread_block_tile<8>", "cg::thread_block_tile<32, cg::thread_block>")
    yield from ("cub::KeyValuePair<char, double>", "cuda::std::array<short, 3>", "cuda::std::optional<double>")
    yield from ("thrust::tuple<char, double, char, int>", "cuda::std::pair<char, int>")
    calls = ("pow(1.f, 2)", "sqrt(2)", "min(1.f, 2.)", "isnan(1.f)", "rsqrt(1.f)", "j0(1.f)")
    yield from (f"decltype({call})" for call in calls)
    if TORCH:
        yield from ("at::Half", "at::BFloat16", "at::opmath_type<at::Half>", "at::opmath_type<short>")


def constants():
    """Every name of ours that the toolkit still has."""
    api = (HEADERS / "unweave/runtime_api.h").read_text()
    declarations = re.findall(r"^(?:enum \w+ \{.*?\}|constexpr \w+ cuda.*?);", api, re.M | re.S)
    yield from re.findall(r"(?<!enum )\bcuda\w+", "".join(declarations))
    for header in ("math_constants.h", "cuda_fp16.h", "cuda_bf16.h"):
        yield from re.findall(r"#define (CUDART_(?!TWO_TO_22_F)\w+)", (HEADERS / header).read_text())
    yield from re.findall(r"#define ((?:M|FP)_\w+)", (HEADERS / "unweave/math/macros.h").read_text())
    yield from (f"cuda::{name}" for name in re.findall(r"\b(?:thread_scope|memory_order)_\w+", enums_of_libcu()))
    yield from ("placeOfFirst<thrust::tuple<float, float>>()", "placeOfFirst<cuda::std::tuple<char, double, int>>()")
    limits = [f"cuda::std::numeric_limits<{half}>" for half in ("__half", "__nv_bfloat16", "float")]
    limits += [f"std::numeric_limits<at::{half}>" for half in ("Half", "BFloat16") if TORCH]
    members = "max() lowest() min() denorm_min() epsilon() infinity() digits max_exponent min_exponent is_signed"
    yield from (f"{limit}::{member}" for limit in limits for member in members.split())


def enums_of_libcu():
    return "".join(re.findall(r"^enum .*?\};", (HEADERS / "unweave/cuda_std.h").read_text(), re.M | re.S))


def functions():
    """Of the doubles x and y, and the integer n."""
    yield from (f"cuda::{name}<{kind}>()(x, y)" for name in ("minimum", "maximum") for kind in ("", "float"))
    yield "cuda::minimum<>()(x, double(NAN))"
    for name, half in (("half", "__half"), ("bfloat16", "__nv_bfloat16")):
        a, b = f"{half}(float(x))", f"{half}(float(y))"
        yield from (f"__double2{name}(x)", f"{half}(n)", f"{half}(int(n))", f"{half}((unsigned long long)n)")
        yield from (f"__float2{name}_{mode}(x)" for mode in ROUNDINGS)
        yield from (f"__{name}2{integer}_rz({a})" for integer in [*INTEGERS, "char", "uchar"])
        yield from (f"({integer})({a})" for integer in ["signed char", "unsigned char", "short", "unsigned short"])
        # The toolkit has the other roundings of an integer to bfloat16 only on a device.
        for (short, integer), mode in itertools.product(INTEGERS.items(), ROUNDINGS if name == "half" else ["rn"]):
            yield f"__{short}2{name}_{mode}(({integer})n)"
        operations = "add sub mul div add_sat mul_sat max_nan min_nan eq ne neu lt ltu ge geu"
        yield from (f"__h{operation}({a}, {b})" for operation in operations.split())
        yield from (f"__h{operation}({a})" for operation in ("neg", "abs", "isinf", "isnan"))
    for half in ("at::Half", "at::BFloat16") if TORCH else ():
        yield from (f"{half}(x) {symbol} {other}" for symbol in "+/<" for other in (f"{half}(y)", "y", "int(n)"))


def arguments():
    rng = np.random.default_rng(0)
    edges = [0.5, 1.5, 2.5, 127.5, 128, 255.5, 300, 32768, 40000, 65504, 65519, 65520, 2.0**31, 2.0**32, 2.0**63]
    edges += [2.0**64, 3.39e38, 1e300, 2.0**-25, 2.0**-24, 1e-40, 1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40]
    sizes = np.array([*edges, np.inf, np.nan, *2 ** rng.uniform(-26, 18, 39)])
    near_ties = [(1 << top) + (1 << top - digits) + 1 for top in (14, 30, 55, 62) for digits in (8, 11)]
    whole = np.array([0, 65519, 65520, 2**63 - 1, *near_ties, *rng.integers(2**63, size=52) >> np.arange(52)])
    return rng.permutation([*sizes, *-sizes]), np.array([*whole, *-whole])


@needs_nvcc
def test_sizes_constants_and_values_are_those_of_the_real_headers(tmp_path):
    types = [*(f"{name}::TempStorage" for name in storage_types()), *other_types()]
    layouts = [f"{query}({name})" for name in types for query in ("sizeof", "alignof")]
    values = [*constants(), *functions()]
    rows, (reals, integers) = [*values, *layouts], arguments()
    source = f"""{PRELUDE}
    constexpr int ROWS = {len(rows)}, COUNT = {len(reals)};
    __host__ __device__ void compute(double x, double y, long long n, long long* out) {{
      {" ".join(f"*out++ = seen({value});" for value in values)}
      constexpr int layouts[] = {{{", ".join(layouts)}}};
      for (int layout : layouts) *out++ = layout;
    }}"""
    (tmp_path / "real.cu").write_text(source.replace("__host__ __device__", "") + MAIN)
    includes = [f"-I{Path(TORCH.origin).with_name('include')}"] if TORCH else []
    command = [
        "nvcc",
        "-std=c++20",
        "-w",
        "-D__CUDA_NO_HALF_OPERATORS__",
        *includes,
        tmp_path / "real.cu",
        "-o",
        tmp_path / "real",
    ]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[:5000]
    done = subprocess.run(
        tmp_path / "real", input=reals.tobytes() + integers.tobytes(), capture_output=True, check=True
    )
    expected = np.frombuffer(done.stdout, np.int64).reshape(len(reals), len(rows))

    source += """__global__ void k(const double* reals, const long long* integers, long long* out) {
      int i = threadIdx.x;
      compute(reals[i], reals[COUNT - 1 - i], integers[i], out + ROWS * i);
    }"""
    ours = np.zeros_like(expected)
    uw.compile(source, backend="interpreter").k[1, len(reals)](reals, integers, ours)
    differences = {
        rows[row]: f"{ours[i, row]:#x}, not {expected[i, row]:#x}, at x={reals[i]} y={reals[~i]} n={integers[i]}"
        for i, row in np.argwhere(ours != expected)
    }
    assert not differences, "\n".join(f"{row}: {difference}" for row, difference in differences.items())


NAN, LEAST = float("nan"), -(2**63)


@pytest.mark.parametrize("is_constant", [False, True])
def test_conversions_to_integers_are_those_of_a_gpu(is_constant, backend):
    """The values are from the PTX manual's rules for cvt, and from the cvt that nvcc chooses."""
    cases = [
        ("(int)float(@)", NAN, 0),
        ("(int)double(@)", NAN, -(2**31)),
        ("__double2uint_rn(@)", NAN, 2**31),
        ("(long long)float(@)", NAN, LEAST),
        ("__float2ull_rd(@)", NAN, LEAST),
        ("llroundf(@)", NAN, LEAST),
        ("(long long)__half(@)", NAN, LEAST),
        ("__bfloat162ull_ru(@)", NAN, LEAST),
        ("viaPtx(@)", NAN, LEAST),
        ("viaPtx(@)", -2.5, -2),
        ("(int)float(@)", 1e20, 2**31 - 1),
        ("(unsigned)float(@)", -3, 0),
        ("(unsigned char)float(@)", 300, 44),
        ("(short)double(@)", 40000, 40000 - 2**16),
        ("(short)__half(@)", 40000, 2**15 - 1),
        ("__half2ushort_rn(@)", -3, 0),
    ]
    spelled = [repr(x).replace("nan", "double(NAN)") if is_constant else f"x[{i}]" for i, (_, x, _) in enumerate(cases)]
    body = "".join(f"y[{i}] = {case.replace('@', spelled[i])};" for i, (case, _, _) in enumerate(cases))
    source = f"""#include <cuda_bf16.h>
    __device__ long viaPtx(float x) {{ long y; asm("cvt.rzi.s64.f32 %0, %1;" : "=l"(y) : "f"(x)); return y; }}
    __global__ void k(const double* x, long long* y) {{ {body} }}"""
    y = np.ones(len(cases), np.int64)
    only_kernel(source, backend)[1, 1](np.array([x for _, x, _ in cases], float), y)
    assert y.tolist() == [expected for _, _, expected in cases]


def run(body, block, size=128):
    """The body has the thread's number in its block as t, and writes y."""
    source = f"""#include <cooperative_groups.h>
    #include <thrust/tuple.h>
    #include <cub/cub.cuh>
    namespace cg = cooperative_groups;
    __global__ void k(const unsigned* x, unsigned* y) {{
      unsigned t = cg::this_thread_block().thread_rank();
      auto mix = [](unsigned a, unsigned b) {{ return 3 * a + 5 * b; }};
      {body}
    }}"""
    launch, x, y = only_kernel(source)[1, block], np.arange(size, dtype=np.uint32), np.zeros(size, np.uint32)
    assert not uw.check(launch, (x, y))
    launch(x, y)
    return y


def mix(a, b):
    """It shows the order of its operands, and how they are grouped."""
    return 3 * a + 5 * b


def scanned(values):
    values, distance = values.copy(), 1
    while distance < len(values):
        values[distance:] = mix(values[distance:], values[:-distance])
        distance *= 2
    return values


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("group", ["cg::coalesced_threads()", "cg::tiled_partition<32>(cg::this_thread_block())"])
def test_groups_combine_in_nvidias_order(group, step):
    if step != 1 and "tiled" in group:
        group = f"cg::binary_partition({group}, t % 3 == 0)"
    results = "y[t] = cg::inclusive_scan(g, t, mix), y[32 + t] = cg::exclusive_scan(g, t, mix);"
    leave = f"if (t % {step}) return;"
    body = f"auto g = {group}; {leave}" if "tiled" in group else f"{leave} auto g = {group};"
    y = run(f"{body} {results} y[64 + t] = cg::reduce(g, t, mix);", 32).reshape(4, 32)[:, ::step]
    lanes = butterfly = np.arange(0, 32, step)
    for distance in (16, 8, 4, 2, 1) if step == 1 else ():
        butterfly = mix(butterfly, butterfly[lanes ^ distance])
    assert y[0].tolist() == scanned(lanes).tolist()
    assert y[1].tolist() == [0, *scanned(lanes)[:-1]]
    assert (y[2] == (butterfly if step == 1 else scanned(lanes)[-1])).all()


def test_tiles_that_are_chosen_at_run_time_may_be_short():
    body = """cg::thread_group tile = cg::tiled_partition(cg::this_thread_block(), 16);
    y[t] = 100 * cg::tiled_partition(tile, 32).size() + tile.thread_rank();
    if (t % 2 == 0) y[64 + t] = cg::tiled_partition(cg::coalesced_threads(), 4).shfl(t, 0);"""
    y = run(body, 40)
    assert y[:40].tolist() == [100 * (16 if t < 32 else 8) + t % 16 for t in range(40)]
    assert y[64:104:2].tolist() == [t // 8 * 8 for t in range(0, 40, 2)]


@pytest.mark.parametrize("width", [16, 32, 64])
def test_cub_numbers_threads_by_the_shape_that_it_is_given(width):
    body = f"""using Scan = cub::BlockScan<unsigned, {width}>;
    using Reduce = cub::BlockReduce<unsigned, {width}>;
    __shared__ Scan::TempStorage scans[2];
    __shared__ Reduce::TempStorage sums[2];
    unsigned row = threadIdx.y, items[1];
    cub::BlockLoad<unsigned, {width}, 1>().Load(x + 64 * row, items);
    unsigned sum = Reduce(sums[row]).Sum(items);
    Scan(scans[row]).ExclusiveSum(items, items);
    if (threadIdx.x == 0) items[0] = sum;
    cub::BlockStore<unsigned, {width}, 1>().Store(y + 64 * row, items);"""
    rows = np.arange(128).reshape(2, 64)[:, :width]
    assert (run(body, (width, 2)).reshape(2, 64)[:, :width] == np.roll(rows.cumsum(1), 1, 1)).all()


@pytest.mark.parametrize("threads", [20, 32, 64])
def test_a_block_scan_takes_a_prefix_from_its_first_thread(threads):
    body = f"""auto prefix = [&](unsigned total) {{ return total + t; }};
    cub::BlockScan<unsigned, {threads}, cub::BLOCK_SCAN_WARP_SCANS>().InclusiveSum(t, y[t], prefix);"""
    sums = np.arange(threads).cumsum()
    assert (run(body, threads)[:threads] == sums + sums[-1]).all()


def test_a_tuple_lies_in_memory_in_order():
    body = """using Three = thrust::tuple<unsigned, unsigned, unsigned>;
    auto [a, b, c] = *reinterpret_cast<const Three*>(x + 1);
    Three all = cuda::std::tuple_cat(thrust::make_tuple(c), thrust::make_pair(a, b));
    thrust::tie(y[0], cuda::std::ignore, y[1]) = all;
    y[2] = cuda::std::apply(mix, cuda::std::tuple(a, b));
    y[3] = all > Three(3, 1, 1) && Three() == Three{0, 0, 0};
    y[4] = cuda::std::get<float>(cuda::std::tuple<int, float>(1, 7));"""
    assert run(body, 1)[:5].tolist() == [3, 2, 13, 1, 7]


@needs_nvcc
@pytest.mark.parametrize(
    "header",
    ["cooperative_groups.h", "cublas_v2.h", "cublasLt.h", "cusparse.h", "cudnn.h", "cuda_pipeline.h", "cuda_fp16.h"],
)
def test_headers_bring_in_the_integers_that_nvidias_do(header, tmp_path):
    source = f"#include <{header}>\n__global__ void k(uint32_t* y) {{ y[0] = uintptr_t(y) % 4 + UINT8_MAX; }}"
    (tmp_path / "real.cu").write_text(source)
    read = subprocess.run(["nvcc", "-M", tmp_path / "real.cu"], capture_output=True, text=True)
    if read.returncode:
        pytest.skip(f"{header} is not installed")
    y = np.zeros(1, np.uint32)
    if "/stdint.h" in read.stdout:
        uw.compile(source)["k"][1, 1](y)
        assert y[0] == 255
    else:
        with pytest.raises(uw.CompileError, match="uint32_t"):
            uw.compile(source)["k"]


@pytest.mark.parametrize("header", ["nvToolsExt.h", "nvtx3/nvToolsExt.h", "nvtx3/nvToolsExtCudaRt.h"])
def test_no_profiler_is_attached(header):
    run = uw.compile(f"""#include <cuda_profiler_api.h>
    #include <{header}>
    struct Range {{
      Range(const char* name) {{ nvtxRangePush(name); }}
      ~Range() {{ nvtxRangePop(); }}
    }};
    __global__ void twice(float* y) {{ y[0] *= 2; }}
    void run(float* y, int* results, cudaStream_t stream) {{
      Range range(__FUNCTION__);
      nvtxEventAttributes_t event = {{0}};
      event.version = NVTX_VERSION, event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
      event.colorType = NVTX_COLOR_ARGB, event.color = 0xff00ff00;
      event.messageType = NVTX_MESSAGE_TYPE_ASCII, event.message.ascii = "twice";
      nvtxNameCudaStreamA(stream, "main");
      nvtxMarkW(L"start");
      results[0] = cudaProfilerStart(), results[1] = nvtxRangePushEx(&event);
      twice<<<1, 1, 0, stream>>>(y);
      results[2] = nvtxRangePop(), results[3] = nvtxRangeStartA("rest"), results[4] = event.size;
    }}""").run
    y, results = np.ones(1, np.float32), np.ones(5, np.int32)
    assert uw.vjp(run, (y, results), ["y"])({"y": np.ones(1, np.float32)})["y"] == 2
    assert results.tolist() == [0, -2, -2, 0, 48]
