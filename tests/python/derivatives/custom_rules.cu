// Kernels for test_custom_rules.py. Each reads x[0] to x[2] and writes y[0] to y[2].
#include <cuda_fp16.h>
#include <unweave/rules.h>

__device__ float fast_rsqrt(float x) {
  UNWEAVE_DERIVATIVE(rsqrtf(x));
  return __int_as_float(0x5f3759df - (__float_as_int(x) >> 1));
}

template <class T>
__host__ __device__ T quantize(T x, T step) {
  UNWEAVE_DERIVATIVE(x);
  return step * T(rintf(x / step));
}

__device__ float nested(float a, float b) {
  UNWEAVE_DERIVATIVE(unweave::stop_gradient(b) * quantize(a, 0.5f) * a);
  return fast_rsqrt(a + b);
}

__global__ void scalars(const float* x, float* y) {
  y[0] = fast_rsqrt(x[0]) * x[1];
  y[1] = quantize<half>(x[1], 0.25f);
  y[2] = nested(x[0], x[2]);
}

struct Hit {
  float2 place;
  int cell;
  double weight;

  __device__ float smooth() const { return place.x * place.y; }
  __device__ float hard() const {
    UNWEAVE_DERIVATIVE(smooth());
    return place.x > place.y;
  }
};

__device__ Hit snap(float3 p) {
  UNWEAVE_DERIVATIVE(Hit{{p.x * p.y, p.y}, 0, p.z * p.z});
  return {{floorf(p.x), floorf(p.y)}, int(p.z) + 1, 2};
}

__global__ void structs(const float* x, float* y) {
  Hit hit = snap(make_float3(x[0], x[1], x[2]));
  y[0] = hit.hard();
  y[1] = hit.weight * x[hit.cell];
  y[2] = unweave::stop_gradient(hit).weight * x[0];
}

__device__ void squares(const float* from, float* to, float* unwanted) {
  for (int k = 0; k < 3; ++k) to[k] = from[k];
  for (int k = 0; k < 3; ++k) to[k] *= to[k];
  if (unwanted) *unwanted = from[0];
}

__device__ void roots(const float* from, float* to, float* unwanted) {
  UNWEAVE_DERIVATIVE(squares(from, to, unwanted));
  for (int k = 0; k < 3; ++k) to[k] = fast_rsqrt(from[k]);
  if (unwanted) *unwanted = 0;
}

__global__ void through_pointers(const float* x, float* y) { roots(x, y, x[0] > 0 ? nullptr : y); }

__device__ void triple(float& a) { a *= 3; }

__device__ void clamp_both(float& a, float2& b) {
  UNWEAVE_DERIVATIVE(triple(a));
  if (a > 1) a = 1;
  b = make_float2(fminf(b.x, 1), b.y);
}

__global__ void in_place(const float* x, float* y) {
  float2 rest = {x[1], x[2]};
  y[0] = x[0];
  clamp_both(y[0], rest);
  y[1] = rest.x;
  float small = x[2];
  clamp_both(small, rest);
  y[2] = small;
}

__global__ void scale(const float* x, float gain, float* y) { y[threadIdx.x] = gain * x[threadIdx.x]; }

void on_host(const float* x, float gain, float* y) { scale<<<1, 3>>>(x, quantize(gain * gain, 1.0f), y); }
