// Chains of dependent reductions, by logitkit and by CUB.

#include <cstdint>
#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <utility>

#include "bench/native/loop.h"
#include "logitkit/cuda/reduce.cuh"

namespace {

namespace lk = logitkit::cuda;

enum Kind : std::uint8_t { kWarpSum, kBlockSum, kAllSum, kAllTwoSums, kAllMax, kAllIntSum, kKinds };

template <int kThreads>
struct Ours {
  static __device__ float warp_sum(float x) { return lk::warp_reduce<kThreads>(x, lk::Sum{}); }
  static __device__ float block_sum(float x) { return lk::block_reduce<kThreads>(x, lk::Sum{}); }
  static __device__ float all_max(float x) { return lk::block_all_reduce<kThreads>(x, lk::Max{}); }
  template <class T>
  static __device__ T all_sum(T x) {
    return lk::block_all_reduce<kThreads>(x, lk::Sum{});
  }
  static __device__ float2 all_sums(float2 x) {
    float both[] = {x.x, x.y};
    lk::block_all_reduce<kThreads>(both, lk::Sum{});
    return {both[0], both[1]};
  }
};

/// With the one barrier that CUB asks for between calls, which also serves the broadcast.
template <int kThreads>
struct Cubs {
  static __device__ float warp_sum(float x) {
    __shared__ cub::WarpReduce<float>::TempStorage storage[kThreads / 32];
    return cub::WarpReduce<float>(storage[threadIdx.x / 32]).Sum(x);
  }
  static __device__ float block_sum(float x) {
    x = block(x, cuda::std::plus<>{});
    __syncthreads();
    return x;
  }
  static __device__ float all_max(float x) { return to_all(block(x, cuda::maximum<>{})); }
  template <class T>
  static __device__ T all_sum(T x) {
    return to_all(block(x, cuda::std::plus<>{}));
  }
  static __device__ float2 all_sums(float2 x) {
    return to_all(block(x, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; }));
  }

 private:
  template <class T, class Op>
  static __device__ T block(T x, Op op) {
    __shared__ typename cub::BlockReduce<T, kThreads>::TempStorage storage;
    return cub::BlockReduce<T, kThreads>(storage).Reduce(x, op);
  }
  template <class T>
  static __device__ T to_all(T x) {
    __shared__ T result;
    if (threadIdx.x == 0) result = x;
    __syncthreads();
    return result;
  }
};

/// Each round's result in the first thread is 1, and the next round's input hangs on it.
template <Kind kKind, class Library, int kThreads>
__global__ void __launch_bounds__(kThreads) chain(int rounds, float zero, float* out) {
  constexpr int kAddends = kKind == kWarpSum ? 32 : kThreads;
  constexpr float kShare = kKind == kAllMax ? 1 : 1.0F / kAddends;
  const float own = kShare + zero * static_cast<float>(threadIdx.x);
  float result = 0;
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    const float x = fmaf(result, zero, own);
    if constexpr (kKind == kWarpSum) {
      result = Library::warp_sum(x);
    } else if constexpr (kKind == kBlockSum) {
      result = Library::block_sum(x);
    } else if constexpr (kKind == kAllSum) {
      result = Library::all_sum(x);
    } else if constexpr (kKind == kAllTwoSums) {
      const float2 both = Library::all_sums({x, 2 * x});
      result = both.y - both.x;
    } else if constexpr (kKind == kAllMax) {
      result = Library::all_max(x);
    } else {
      result = __int_as_float(Library::all_sum(__float_as_int(x) >> 31) + __float_as_int(1));
    }
  }
  if (threadIdx.x == 0) out[blockIdx.x] = result;
}

template <int kThreads, int... kKind>
auto kernel_of(int kind, int contender, std::integer_sequence<int, kKind...> /*kinds*/) {
  void (*const kernels[][3])(int, float,
                             float*) = {{chain<Kind{kKind}, Cubs<kThreads>, kThreads>,
                                         chain<Kind{kKind}, Ours<lk::kAnyBlock>, kThreads>,
                                         chain<Kind{kKind}, Ours<kThreads>, kThreads>}...};
  return kernels[kind][contender];
}

}  // namespace

/// `threads` is 128, 256 or 1024. Writes 1 for each block, and returns a CUDA error code.
BENCH_EXPORT int bench_block_reduce(int kind, int contender, int threads, int blocks, int rounds,
                                    float* out, cudaStream_t stream) {
  constexpr auto kAll = std::make_integer_sequence<int, kKinds>{};
  auto kernel = kernel_of<1024>(kind, contender, kAll);
  if (threads == 128) kernel = kernel_of<128>(kind, contender, kAll);
  if (threads == 256) kernel = kernel_of<256>(kind, contender, kAll);
  kernel<<<blocks, threads, 0, stream>>>(rounds, 0, out);
  return cudaGetLastError();
}
