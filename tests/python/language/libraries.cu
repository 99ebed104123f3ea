// The kernels of test_libraries.py. Each reads 80 floats and writes up to 80.
#include <ATen/AccumulateType.h>
#include <ATen/cuda/detail/KernelUtils.h>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <thrust/tuple.h>
#include <torch/extension.h>
#include <ATen/cuda/Atomic.cuh>

#include <cub/cub.cuh>
#include <cuda/atomic>
#include <cuda/std/array>
#include <cuda/std/cmath>
#include <cuda/std/optional>
#include <cuda/std/tuple>

namespace cg = cooperative_groups;

#define KERNEL(name) __global__ void name(const float* x, float* y)
#define I threadIdx.x

torch::Tensor host_code(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda());
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "name", [&] { x.data_ptr<scalar_t>(); });
  return x;
}

KERNEL(hints) {
  if (I >= 20) return;
  float4 v = __ldcs(reinterpret_cast<const float4*>(x) + I);
  __stcg(reinterpret_cast<float2*>(y) + 2 * I, make_float2(v.x * __ldg(x), v.y * __ldlu(x + 1)));
  __stwt(y + 4 * I + 2, v.z);
  __stcs(y + 4 * I + 3, v.w);
}

KERNEL(algorithms) {
  float a = x[I], b = x[79 - I];
  if (a > b) std::swap(a, b);
  y[I] =
      std::clamp(b - 2 * a, -1.f, 0.5f) + std::max({a, 0.9f, b / 2}) * std::min(a, std::numeric_limits<float>::max());
}

KERNEL(containers) {
  cuda::std::array<float, 3> powers;
  powers.fill(x[I]);
  for (size_t i = 1; i < powers.size(); ++i) powers[i] *= powers.at(i - 1);
  float square, cube;
  cuda::std::tie(square, cube) = cuda::std::make_pair(powers[1], powers.back());
  auto [root, count] = cuda::std::tuple<float, int>(cuda::std::sqrt(cube), cuda::ceil_div(7, 2));
  cuda::std::optional<float> extra = cuda::std::nullopt;
  if (I % 2) extra = square;
  if (extra) extra = extra.value();
  y[I] = count * root + extra.value_or(0) * cuda::std::is_floating_point_v<decltype(root)>;
}

KERNEL(warp_reduce) {
  __shared__ cub::WarpReduce<float, 16>::TempStorage storage[5];
  float sum = cub::WarpReduce<float, 16>(storage[I / 16]).Sum(x[I]);
  float most = cub::WarpReduce<float, 16>(storage[I / 16]).Reduce(x[I], cub::Max(), 11);
  if (I % 16 == 0) y[I / 16] = sum * most;
}

KERNEL(warp_scan) {
  if (I >= 20) return;
  __shared__ cub::WarpScan<float, 20>::TempStorage storage;
  cub::WarpScan<float, 20> scan(storage);
  float total;
  scan.InclusiveSum(x[I], y[I], total);
  scan.ExclusiveScan(x[I], y[20 + I], 2.f, [](float a, float b) { return a * b; });
  y[40 + I] = total * scan.Broadcast(x[I], 3);
}

KERNEL(thrust_tuples) {
  float low, high;
  thrust::tie(low, high) = thrust::make_pair(x[I], x[79 - I]);
  if (thrust::greater<float>()(low, high)) thrust::swap(low, high);
  thrust::tuple<float, float2> both = thrust::make_tuple(low, make_float2(0, high));
  y[I] = thrust::get<0>(both) / thrust::get<1>(both).y;
}

KERNEL(overlaid_storage) {
  using Pair = cub::KeyValuePair<int, float>;
  __shared__ union {
    cub::BlockReduce<float, 80>::TempStorage floats;
    cub::BlockScan<int, 80>::TempStorage integers;
    cub::BlockReduce<Pair, 80>::TempStorage pairs;
  } storage;
  float sum = cub::BlockReduce<float, 80>(storage.floats).Sum(x[I]);
  __syncthreads();
  int place;
  cub::BlockScan<int, 80>(storage.integers).ExclusiveSum(x[I] > 1, place);
  __syncthreads();
  Pair most = cub::BlockReduce<Pair, 80>(storage.pairs).Reduce(Pair(I, x[I]), cub::ArgMax());
  y[I] = I == 0 ? sum * most.key * most.value : x[I] * place;
}

KERNEL(block_reduce) {
  using Pair = cub::KeyValuePair<int, float>;
  __shared__ union {
    cub::BlockReduce<float, 80>::TempStorage floats;
    cub::BlockScan<float, 80>::TempStorage unused;
  } storage;
  __shared__ cub::BlockReduce<Pair, 80>::TempStorage pairs;
  float items[] = {x[I], x[I] * x[I]};
  float all = cub::BlockReduce<float, 80>(storage.floats).Sum(items);
  __syncthreads();
  float some = cub::BlockReduce<float, 80>(storage.floats).Reduce(x[I], cuda::std::plus<>{}, 37);
  __syncthreads();
  Pair most = cub::BlockReduce<Pair, 80>(pairs).Reduce(Pair(I, x[I]), cub::ArgMax());
  if (I == 0) y[0] = all, y[1] = some, y[2] = most.key * most.value;
}

KERNEL(block_scan) {
  __shared__ cub::BlockScan<float, 80>::TempStorage storage;
  float before, total;
  cub::BlockScan<float, 80>(storage).ExclusiveSum(x[I], before, total);
  y[I] = before / total;
}

// h = a h + b, as the composition of maps, which does not commute. The block goes over two tiles.
KERNEL(recurrence) {
  using Scan = cub::BlockScan<float2, 40, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  auto then = [](float2 f, float2 g) { return make_float2(f.x * g.x, g.x * f.y + g.y); };
  float2 carried = {1, 0};
  auto prefix = [&](float2 tile) {
    float2 before = carried;
    carried = then(carried, tile);
    return before;
  };
  for (int start = 0; start < 160; start += 80) {
    float items[2];
    cub::BlockLoad<float, 40, 2, cub::BLOCK_LOAD_WARP_TRANSPOSE>().Load(x, items, 75, 1.f);
    float2 maps[] = {{items[0] / 2, 1}, {items[1] / 2, 1}};
    Scan(storage).InclusiveScan(maps, maps, then, prefix);
    __syncthreads();
    float states[] = {maps[0].y, maps[1].y};
    if (start != 0) cub::BlockStore<float, 40, 2>().Store(y, states, 70);
  }
}

KERNEL(labels) {
  auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  cg::coalesced_group group = cg::labeled_partition(tile, I % 3);
  y[I] =
      cg::reduce(group, x[I], cg::plus<float>()) * cg::exclusive_scan(group, x[I]) + group.shfl(x[I], 1) * group.size();
}

KERNEL(coalesced) {
  if (I % 4 != 1) return;
  cg::coalesced_group group = cg::coalesced_threads();
  y[I] = group.shfl_down(x[I], 1) * group.thread_rank() + group.ballot(I % 8 == 1) +
         cg::invoke_one_broadcast(group, [&] { return x[I]; });
}

KERNEL(staged) {
  __shared__ float tile[80];
  cg::memcpy_async(cg::this_thread_block(), tile, x, sizeof tile);
  cg::wait(cg::this_thread_block());
  y[I] = tile[79 - I] * tile[I];
}

KERNEL(atomics) {
  CUDA_KERNEL_LOOP(i, 80) {
    CUDA_KERNEL_ASSERT(i < 80);
    at::acc_type<at::Half, true> square = x[i] * x[i];
    gpuAtomicAdd(y + i % 3, square);
    at::native::fastAtomicAdd(y, 3, 80, c10::cuda::compat::max(x[i], 1.f), true);
    cuda::atomic_ref<float, cuda::thread_scope_device>(y[4]).fetch_add(x[i], cuda::memory_order_relaxed);
  }
}
static_assert(std::is_same_v<at::acc_type<float, false>, double> && std::is_same_v<at::acc_type<int, true>, int64_t>);
static_assert(std::is_same_v<at::opmath_type<at::BFloat16>, float> && std::is_same_v<at::opmath_type<double>, double>);

#define APPROXIMATE(name)                                    \
  __device__ float name##_ptx(float x) {                     \
    asm volatile(#name ".approx.ftz.f32 %0, %0;" : "+f"(x)); \
    return x;                                                \
  }
APPROXIMATE(ex2)
APPROXIMATE(lg2) APPROXIMATE(rcp) APPROXIMATE(rsqrt) APPROXIMATE(sqrt) APPROXIMATE(sin) APPROXIMATE(cos)

    KERNEL(ptx_maths) {
  float v = x[I], bent;
  asm("tanh.approx.f32 %0, %1;\n" : "=f"(bent) : "f"(v));
  y[I] = ex2_ptx(v) + 2 * lg2_ptx(v) + 3 * rcp_ptx(v) + 4 * rsqrt_ptx(v) + 5 * sqrt_ptx(v) + 6 * sin_ptx(v) +
         7 * cos_ptx(v) + 8 * bent;
}

KERNEL(ptx_memory) {
  if (I >= 39) return;
  float a, b;
  asm("ld.global.nc.L1::no_allocate.v2.f32 {%0, %1}, [%2+8];" : "=f"(a), "=f"(b) : "l"(x + 2 * I));
  asm volatile("{ .reg .f32 t;\n\tfma.rn.f32 t, %1, %2, 0f3F800000; st.global.cs.f32 [%0], t; }" ::"l"(y + I), "f"(a),
               "f"(b));
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(y + 79), "f"(a) : "memory");
}

__global__ void ptx_integers(const unsigned* x, unsigned* y) {
  unsigned a = x[0], b = x[1], c = x[2];
  y += 6 * I;
  asm("mov.u32 %0, %%laneid;" : "=r"(y[0]));
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(y[1]));
  asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(y[2]) : "r"(a), "r"(b), "r"(c), "n"(0xca));
  asm("prmt.b32 %0, %1, %2, 0x8f52;" : "=r"(y[3]) : "r"(a), "r"(b));
  asm("bfe.u32 %0, %1, 4, 12;" : "=r"(y[4]) : "r"(a));
  asm("cvt.rni.s32.f32 %0, %1;" : "=r"(y[5]) : "f"(I / 2.f));
}

__global__ void ptx_halves(const __half2* x, float* y) {
  unsigned bits;
  asm("ex2.approx.f16x2 %0, %1;" : "=r"(bits) : "r"(reinterpret_cast<const unsigned&>(x[I])));
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(y[2 * I]), "=f"(y[2 * I + 1])
      : "r"(bits));
}

template <class T>
__device__ void reduced(const T* x, T* y) {
  T v = x[I] * x[I] + 1;
  v /= T(2.f);
  gpuAtomicAdd(y + I, v > 0.75 ? T(std::exp(-v)) : std::max(v, std::numeric_limits<T>::lowest()));
}
__global__ void aten_half(const at::Half* x, at::Half* y) { reduced(x, y); }
__global__ void aten_bfloat16(const float* x, float* y) {
  at::BFloat16 in = x[I];
  y[I] = static_cast<__nv_bfloat16>(in * in);
}

__global__ void accessors(const torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits> x,
                          at::PackedTensorAccessor64<float, 1> w, at::PackedTensorAccessor32<float, 2> y) {
  if (I >= x.size(0)) return;
  auto row = x[I];
  for (int j = 0; j < row.size(0); ++j) y[I][j] = row[j] * row[j] * w[j];
}

__global__ void optional(cuda::std::optional<const float*> x, float* y) { *y = x ? **x * **x : 0; }
