#pragma once

// Sorts the shortlist.

#include "ops/sampler/cuda/select.cuh"

namespace logitkit::cuda {

/// Puts the first `count` keys, which are distinct, best first. It ends with a barrier.
inline __device__ __noinline__ void sort_shortlist(int count) {
  Key* const keys = shared().shortlist;
  if (count <= kFinalistCount) {
    const Ranked own = rank_own_key(keys, count);
    __syncthreads();
    if (own.is_speaker) keys[own.before] = own.key;
    __syncthreads();
    return;
  }
  // A bitonic network whose every exchange puts the greater key first, so it needs no padding.
  const auto exchange = [&](int distance, int partner_bits) {
    for_each_index(kShortlistSize / 2, [&](int pair) {
      const int low = 2 * pair - (pair & (distance - 1));
      const int high = low ^ partner_bits;
      if (high >= count) return;
      const Key first = keys[low];
      const Key second = keys[high];
      keys[low] = greater(first, second);
      keys[high] = lesser(first, second);
    });
    __syncthreads();
  };
#pragma unroll 1
  for (int run = 1; run < count; run *= 2) {
#pragma unroll 1
    for (int distance = run; distance > 0; distance /= 2) {
      exchange(distance, distance == run ? 2 * run - 1 : distance);
    }
  }
}

}  // namespace logitkit::cuda
