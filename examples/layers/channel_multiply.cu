// out[n, c, p] = x[n, c, p] * scale[c], where p runs over a plane. Any launch shape will do.
__global__ void channel_multiply(const float* x, const float* scale, float* out, int samples, int channels, int plane) {
  size_t count = size_t(samples) * channels * plane, stride = size_t(gridDim.x) * blockDim.x;
  for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride)
    out[i] = x[i] * scale[i / plane % channels];
}
