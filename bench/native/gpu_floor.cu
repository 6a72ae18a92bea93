// The GPU's floors: a plain read, a plain copy, and a launch that does nothing.

#include <cuda_runtime.h>

#include <cstddef>

#include "bench/native/loop.h"

namespace {

constexpr unsigned kThreads = 256;
// Below this many vectors the GPU is not full, and more blocks beat more loads a thread.
constexpr std::size_t kWideFrom = std::size_t{1} << 18;

__device__ unsigned sink;

template <unsigned kLoads>
__global__ __launch_bounds__(kThreads) void read_kernel(const uint4* data, std::size_t count) {
  const std::size_t first = std::size_t{blockIdx.x} * kLoads * kThreads + threadIdx.x;
  uint4 loaded[kLoads];
#pragma unroll
  for (unsigned i = 0; i < kLoads; ++i) {
    const std::size_t index = first + std::size_t{i} * kThreads;
    loaded[i] = index < count ? __ldg(data + index) : uint4{};
  }
  unsigned folded = 0;
#pragma unroll
  for (const uint4& v : loaded) folded ^= v.x ^ v.y ^ v.z ^ v.w;
  // A store that almost never happens keeps the loads from being optimised away.
  if (folded == 0x9E3779B9U) *static_cast<volatile unsigned*>(&sink) = folded;
}

__global__ __launch_bounds__(kThreads) void copy_kernel(const uint4* from, uint4* to,
                                                        std::size_t count) {
  const std::size_t index = std::size_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index < count) to[index] = from[index];
}

__global__ void empty_kernel() {}

template <unsigned kLoads>
void launch_read(const uint4* data, std::size_t count, cudaStream_t stream) {
  constexpr unsigned kPerBlock = kLoads * kThreads;
  const auto blocks = static_cast<unsigned>((count + kPerBlock - 1) / kPerBlock);
  read_kernel<kLoads><<<blocks, kThreads, 0, stream>>>(data, count);
}

}  // namespace

/// Reads the whole 16-byte vectors of an aligned array. Returns a CUDA error code.
BENCH_EXPORT int bench_read(const uint4* data, std::size_t bytes, cudaStream_t stream) {
  const std::size_t count = bytes / sizeof(uint4);
  (count < kWideFrom ? launch_read<1> : launch_read<4>)(data, count, stream);
  return cudaGetLastError();
}

/// The same for a copy.
BENCH_EXPORT int bench_copy(const uint4* from, uint4* to, std::size_t bytes, cudaStream_t stream) {
  const std::size_t count = bytes / sizeof(uint4);
  const auto blocks = static_cast<unsigned>((count + kThreads - 1) / kThreads);
  copy_kernel<<<blocks, kThreads, 0, stream>>>(from, to, count);
  return cudaGetLastError();
}

/// Launches an empty kernel `count` times. Returns a CUDA error code.
BENCH_EXPORT int bench_launch_empty(int count, cudaStream_t stream) {
  for (int i = 0; i < count; ++i) empty_kernel<<<1, 32, 0, stream>>>();
  return cudaGetLastError();
}
