#pragma once

// A layer norm that reduces two sums in one call.

#include <cstddef>

#include "logitkit/cuda/reduce.cuh"

/// Launch it with one block a row, of any number of threads.
static __global__ void layer_norm(const float* x, const float* gain, const float* bias, float* out,
                                  unsigned width, float epsilon) {
  x += std::size_t{blockIdx.x} * width;
  out += std::size_t{blockIdx.x} * width;
  // Moments about one of the row's own values stay accurate when its mean is far from 0.
  const float pivot = x[0];
  float sums[2] = {};
  for (unsigned column = threadIdx.x; column < width; column += blockDim.x) {
    const float gap = x[column] - pivot;
    sums[0] += gap;
    sums[1] += gap * gap;
  }
  logitkit::cuda::block_all_reduce(sums, logitkit::cuda::Sum{});

  const float mean = sums[0] / static_cast<float>(width);
  const float variance = fmaxf(sums[1] / static_cast<float>(width) - mean * mean, 0);
  const float scale = rsqrtf(variance + epsilon);
  for (unsigned column = threadIdx.x; column < width; column += blockDim.x) {
    out[column] = (x[column] - pivot - mean) * scale * gain[column] + bias[column];
  }
}
