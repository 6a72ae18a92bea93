#pragma once

// Reductions over the members of a team, who are not neighbours in a sweep across.

#include "cuda/block.cuh"
#include "ops/reduce/cuda/tiling.h"

namespace logitkit::cuda {

/// The threads of a warp whose numbers differ only in `bits` bits, from `first_bit` up.
struct WarpTeam {
  int first_bit;
  int bits;

  /// Every member gets the results. The whole warp makes the call.
  template <class T, int kCount, class Op>
  __device__ __forceinline__ void reduce(T (&values)[kCount], Op op) const {
    if (first_bit == 0 && bits >= kWarpBits) {
      warp_reduce<kWholeWarps>(values, op);
      return;
    }
#pragma unroll 1
    for (int bit = first_bit; bit < lesser(first_bit + bits, kWarpBits); ++bit) {
      detail::butterfly(values, 1 << bit, op);
    }
  }
};

/// The same in a block, all of which makes the calls.
struct Team : WarpTeam {
  [[nodiscard]] __device__ __forceinline__ int warps() const {
    return 1 << greater(first_bit + bits - kWarpBits, 0);
  }

  /// The thread in this one's lane of the team's first warp.
  [[nodiscard]] __device__ __forceinline__ int first_peer() const {
    return (warp_id() & -warps()) * kWarpSize + lane_id();
  }

  template <class T, int kCount, class Op>
  __device__ __forceinline__ void reduce(T (&values)[kCount], Op op) const {
    WarpTeam::reduce(values, op);
    if (__builtin_expect(warps() == 1, kCount == 1)) return;
    auto* const partials = static_cast<T*>(storage<kCount>());
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      partials[item * kSweepThreads + thread_id()] = values[item];
    }
    __syncthreads();
    const T* const first = partials + first_peer();
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      values[item] = first[std::size_t{kSweepThreads} * item];
#pragma unroll
      for (int warp = 1; warp < kSweepThreads / kWarpSize; ++warp) {
        if (warp < warps()) {
          values[item] = op(values[item], first[item * kSweepThreads + warp * kWarpSize]);
        }
      }
    }
    __syncthreads();
  }

 private:
  template <int kCount>
  static __device__ __forceinline__ void* storage() {
    __shared__ std::uint64_t words[kCount * kSweepThreads];
    return words;
  }
};

/// Combines a thread's own values, as a tree.
template <int kCount, class Op>
__device__ __forceinline__ float fold(const float (&values)[kCount], Op op) {
  return detail::fold<kCount>(values, op);
}

}  // namespace logitkit::cuda
