// Filters through tiles of shared memory, spelled in many ways. Each reads `planes` images of `height` x `width` from
// x, takes zeros beyond their borders, and runs in blocks of T x T on a grid that covers one image.
#ifndef R
#define R 2
#endif
constexpr int T = 16, K = 2 * R + 1, S = T + 2 * R;

#define FILTER(name) \
  __global__ void name(const float* __restrict__ x, const float* __restrict__ w, float* y, int planes, int height, int width)
#define TX ((int)threadIdx.x)
#define TY ((int)threadIdx.y)
#define LEFT ((int)blockIdx.x * T)
#define TOP ((int)blockIdx.y * T)
#define IS_INSIDE(r, c) ((r) >= 0 && (r) < height && (c) >= 0 && (c) < width)
#define AT(p, r, c) (((p) * height + (r)) * width + (c))
#define READ(p, r, c) (IS_INSIDE(TOP + (r) - R, LEFT + (c) - R) ? x[AT(p, TOP + (r) - R, LEFT + (c) - R)] : 0.0f)
#define WRITE(p, value) \
  if (IS_INSIDE(TOP + TY, LEFT + TX)) y[AT(p, TOP + TY, LEFT + TX)] = value
#define EACH_CELL(r, c) \
  for (int e = TY * T + TX; e < S * S; e += T * T) \
    if (int r = e / S, c = e % S; true)

FILTER(separable) {
  __shared__ float tile[S][S], rows[S][T];
  for (int r = TY; r < S; r += T)
    for (int c = TX; c < S; c += T) tile[r][c] = READ(0, r, c);
  __syncthreads();
  for (int r = TY; r < S; r += T) {
    float sum = 0;
#pragma unroll
    for (int k = 0; k < K; ++k) sum += w[k] * tile[r][TX + k];
    rows[r][TX] = sum;
  }
  __syncthreads();
  if (!IS_INSIDE(TOP + TY, LEFT + TX)) return;
  float sum = 0;
#pragma unroll
  for (int k = 0; k < K; ++k) sum += w[K + k] * rows[TY + k][TX];
  WRITE(0, sum);
}

// One dynamic array holds both tiles, and the loops over the taps stay loops.
FILTER(separable_carved) {
  extern __shared__ float memory[];
  int side = blockDim.x + 2 * R;
  float *tile = memory, *rows = memory + side * side;
  for (int e = TY * blockDim.x + TX; e < side * side; e += blockDim.x * blockDim.y) tile[e] = READ(0, e / side, e % side);
  __syncthreads();
  for (int r = TY; r < side; r += blockDim.y) {
    float sum = 0;
#pragma unroll 1
    for (int k = -R; k <= R; ++k) sum += w[k + R] * tile[r * side + TX + R + k];
    rows[r * T + TX] = sum;
  }
  __syncthreads();
  float sum = 0;
#pragma unroll 1
  for (int k = K - 1; k >= 0; --k) sum += rows[(TY + k) * T + TX] * w[K + k];
  WRITE(0, sum);
}

// The weights are in shared memory too, and the rows of the tile are padded.
FILTER(square) {
  __shared__ float tile[S][S + 1], weights[K * K];
  if (TY * T + TX < K * K) weights[TY * T + TX] = w[TY * T + TX];
  EACH_CELL(r, c) {
    if (IS_INSIDE(TOP + r - R, LEFT + c - R))
      tile[r][c] = x[AT(0, TOP + r - R, LEFT + c - R)];
    else
      tile[r][c] = 0;
  }
  __syncthreads();
  if (IS_INSIDE(TOP + TY, LEFT + TX)) {
    float sum = 0;
    for (int i = 0; i < K; ++i)
      for (int j = 0; j < K; ++j) sum += weights[i * K + j] * tile[TY + i][TX + j];
    WRITE(0, sum);
  }
}

// Four overlapping loads fill the tile, so several threads store to one cell.
FILTER(square_corners) {
  __shared__ float tile[S][S];
  tile[TY][TX] = READ(0, TY, TX);
  tile[TY][TX + 2 * R] = READ(0, TY, TX + 2 * R);
  tile[TY + 2 * R][TX] = READ(0, TY + 2 * R, TX);
  tile[TY + 2 * R][TX + 2 * R] = READ(0, TY + 2 * R, TX + 2 * R);
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < K * K; ++k) sum += w[k] * tile[TY + k / K][TX + k % K];
  WRITE(0, sum);
}

// A quarter of the threads compute four neighbouring outputs each.
FILTER(square_blocked) {
  __shared__ float tile[S][S];
  EACH_CELL(r, c) tile[r][c] = READ(0, r, c);
  __syncthreads();
  if (TX >= T / 4) return;
  float sums[4] = {};
#pragma unroll
  for (int k = 0; k < K * K; ++k)
#pragma unroll
    for (int o = 0; o < 4; ++o) sums[o] += w[k] * tile[TY + k / K][4 * TX + o + k % K];
#pragma unroll
  for (int o = 0; o < 4; ++o)
    if (IS_INSIDE(TOP + TY, LEFT + 4 * TX + o)) y[AT(0, TOP + TY, LEFT + 4 * TX + o)] = sums[o];
}

// The sum over the planes, each with weights of its own.
FILTER(summed_planes) {
  __shared__ float tile[S][S];
  float sum = 0;
  for (int p = 0; p < planes; ++p) {
    EACH_CELL(r, c) tile[r][c] = READ(p, r, c);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < K * K; ++k) sum += w[p * K * K + k] * tile[TY + k / K][TX + k % K];
    __syncthreads();
  }
  WRITE(0, sum);
}

// The same, but which cells are stored and which threads read them changes from plane to plane.
FILTER(summed_planes_by_turns) {
  __shared__ float tile[S][S];
  float sum = 0;
  for (int turn = 0; turn < 2 * planes; ++turn) {
    EACH_CELL(r, c) if (turn % 2 == 0) tile[r][c] = READ(turn / 2, r, c);
    __syncthreads();
    if ((TX + turn) % 2 == 0) {
#pragma unroll
      for (int k = 0; k < K * K; ++k) sum += w[turn / 2 * K * K + k] * tile[TY + k / K][TX + k % K];
    }
    __syncthreads();
  }
  WRITE(0, sum);
}

// The first plane times the second, and the square of the first, filtered along the rows. They share a cell.
FILTER(products_interleaved) {
  __shared__ float2 tile[S][S];
  EACH_CELL(r, c) tile[r][c] = make_float2(READ(0, r, c), READ(1, r, c));
  __syncthreads();
  float ab = 0, aa = 0;
#pragma unroll
  for (int k = 0; k < K; ++k) {
    float2 v = tile[TY + R][TX + k];
    ab += v.x * v.y * w[k];
    aa += v.x * v.x * w[k];
  }
  WRITE(0, ab);
  WRITE(1, aa);
}

FILTER(products_apart) {
  __shared__ float a[S * S], b[S * S];
  EACH_CELL(r, c) a[e] = READ(0, r, c), b[e] = READ(1, r, c);
  __syncthreads();
  if (!IS_INSIDE(TOP + TY, LEFT + TX)) return;
  float ab = 0, aa = 0;
  for (int k = 0; k < K; ++k) {
    int e = (TY + R) * S + TX + k;
    ab = fmaf(w[k], a[e] * b[e], ab);
    aa = fmaf(w[k], a[e] * a[e], aa);
  }
  WRITE(0, ab);
  WRITE(1, aa);
}

FILTER(products_in_turn) {
  __shared__ float tile[2][S][S];
  for (int p = 0; p < planes; ++p) {
    EACH_CELL(r, c) tile[0][r][c] = READ(0, r, c), tile[1][r][c] = READ(1 - p, r, c);
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int k = 0; k < K; ++k) sum += tile[0][TY + R][TX + k] * tile[1][TY + R][TX + k] * w[k];
    WRITE(p, sum);
    __syncthreads();
  }
}

// The square filter, with the tile laid out by columns.
FILTER(square_transposed) {
  __shared__ float tile[S][S + 1];
  EACH_CELL(r, c) tile[c][r] = READ(0, r, c);
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (int k = 0; k < K * K; ++k) sum += w[k] * tile[TX + k % K][TY + k / K];
  WRITE(0, sum);
}

// The square filter, with offsets that the compiler cannot know.
FILTER(square_indirect) {
  __shared__ float tile[S * S];
  EACH_CELL(r, c) tile[e] = READ(0, r, c);
  __syncthreads();
  float sum = 0;
  int pitch = planes > 0 ? S : 1;
#pragma unroll
  for (int k = 0; k < K * K; ++k) sum += w[k] * tile[(TY + k / K) * pitch + TX + k % K];
  WRITE(0, sum);
}
