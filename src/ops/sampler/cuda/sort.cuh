#pragma once

// Shortens and sorts the shortlist.

#include "ops/sampler/cuda/select.cuh"

namespace logitkit::cuda {

/// Drops the shortlist's keys under `floor`, of its first `count`, and returns how many are left.
inline __device__ __noinline__ int drop_under(Key floor, int count) {
  constexpr int kEach = kShortlistSize / kDrawThreads;
  Key keys[kEach];
#pragma unroll
  for (int item = 0; item < kEach; ++item) {
    const int index = item * kDrawThreads + thread_id();
    keys[item] = index < count ? shared().shortlist[index] : 0;
  }
  __syncthreads();
  const KeyCollector collector(shared().shortlist, kShortlistSize);
#pragma unroll
  for (const Key key : keys) {
    if (key >= floor) collector.add(key);
  }
  return KeyCollector::finish();
}

/// Puts the first `count` keys, which are distinct, best first. It ends with a barrier.
inline __device__ __noinline__ void sort_shortlist(int count) {
  Key* const keys = shared().shortlist;
  // A bitonic network whose every exchange puts the greater key first, so it needs no padding.
  const auto exchange = [&](int distance, int partner_bits) {
    for_each_index(((count - 1) | (2 * distance - 1)) / 2 + 1, [&](int pair) {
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
