"""What stands before the programs."""

PRELUDE = """#include <float.h>
#ifdef __CUDACC__
using single = float;
#else
using single = double;
#endif
"""

# Only for those that need them, since they slow the front end down. The emulator has no CUB and no scans of groups, so
# it gets naive ones here.
LIBRARIES = """#include <cooperative_groups.h>
#ifdef __CUDACC__
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/cub.cuh>
#else
namespace cooperative_groups {
template <class Tile, class T> T inclusive_scan(const Tile& tile, T v) {
  T sum = 0;
  for (int k = 0; k < tile.size(); ++k) sum += tile.shfl(v, k) * (k <= tile.thread_rank());
  return sum;
}
}
namespace cub {
using Sum = cooperative_groups::plus<double>;
using Min = cooperative_groups::less<double>;
using Max = cooperative_groups::greater<double>;
template <class T, int N> struct BlockReduce {
  struct TempStorage { T all[N]; }& storage;
  BlockReduce(TempStorage& storage) : storage(storage) {}
  template <class Op> T Reduce(T v, Op op, int valid = N) {
    storage.all[threadIdx.x] = v;
    __syncthreads();
    for (int k = 1; k < valid && threadIdx.x == 0; ++k) v = op(v, storage.all[k]);
    return v;
  }
  T Sum(T v, int valid = N) { return Reduce(v, cub::Sum(), valid); }
};
template <class T, int N> struct BlockScan {
  struct TempStorage { T all[N]; }& storage;
  BlockScan(TempStorage& storage) : storage(storage) {}
  void ExclusiveSum(T v, T& before) {
    storage.all[threadIdx.x] = v;
    __syncthreads();
    before = std::accumulate(storage.all, storage.all + threadIdx.x, T(0));
  }
  void InclusiveSum(T v, T& sum) { ExclusiveSum(v, sum), sum += v; }
};
}
#endif
namespace cg = cooperative_groups;
"""
