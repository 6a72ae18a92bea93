#pragma once

// A layer norm that reduces two sums in one call.

#include <cstddef>

#include "logitkit/cuda/reduce.cuh"

/// Launch it with one block a row, of any number of threads.
template <class T>
__global__ void layer_norm(const T* x, const T* gain, const T* bias, T* out, unsigned width,
                           float epsilon) {
  const T* const row = x + std::size_t{blockIdx.x} * width;
  // Moments about one of the row's own values stay accurate when its mean is far from 0.
  const auto pivot = static_cast<float>(row[0]);
  float sums[2] = {};
  for (unsigned column = threadIdx.x; column < width; column += blockDim.x) {
    const float gap = static_cast<float>(row[column]) - pivot;
    sums[0] += gap;
    sums[1] += gap * gap;
  }
  logitkit::cuda::block_all_reduce(sums, logitkit::cuda::Sum{});

  const float mean = sums[0] / static_cast<float>(width);
  const float variance = fmaxf(sums[1] / static_cast<float>(width) - mean * mean, 0);
  const float scale = rsqrtf(variance + epsilon);
  for (unsigned column = threadIdx.x; column < width; column += blockDim.x) {
    const float normal = (static_cast<float>(row[column]) - pivot - mean) * scale;
    out[std::size_t{blockIdx.x} * width + column] = static_cast<T>(
        normal * static_cast<float>(gain[column]) + static_cast<float>(bias[column]));
  }
}
