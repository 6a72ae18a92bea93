#pragma once

// The first k tokens, for a survey. It has several uses for them, and one copy of the code.

#include "ops/sampler/cuda/top_k.cuh"

namespace logitkit::cuda {

template <class Reader>
__device__ __noinline__ TopK call_find_top_k(int k, float max) {
  return find_top_k<Reader>(k, max);
}

inline __device__ __noinline__ Key call_kth_in_shortlist(Gathered listed, int k, float max) {
  return kth_in_shortlist(listed, k, max);
}

/// The greatest of every `kDrawThreads`-th summary from `first`.
__device__ __forceinline__ float greatest_from(int first) {
  float top = -kInfinity;
#pragma unroll 1
  for (int tile = first; tile < row_tiles(); tile += kDrawThreads) {
    top = fmaxf(top, shared().tiles[tile].max);
  }
#pragma unroll
  for (int index = 0; index < kCachedEntries; index += kDrawThreads) {
    if (first + index < shared().row.entry_count) {
      top = fmaxf(top, shared().cached[first + index].value);
    }
  }
  return top;
}

// Floors that keep at least k tokens, with no histogram. The summaries are dealt into piles, and
// the greatest of each is the value of a token of its own. Neighbours go to different piles, since
// likely tokens often have close ids.

/// With a pile to a warp.
__device__ __forceinline__ Key floor_from_few_piles(int k) {
  __shared__ std::uint32_t tops[kDrawWarps];
  const std::uint32_t own = warp_max(ordinal_of(greatest_from(lane_id() * kDrawWarps + warp_id())));
  if (lane_id() == 0) tops[warp_id()] = own;
  __syncthreads();
  const std::uint32_t top = tops[lane_id() % kDrawWarps];
  int reached = 0;
#pragma unroll
  for (const std::uint32_t other : tops) reached += static_cast<int>(other >= top);
  return floor_at(from_ordinal(warp_max(reached >= k ? top : 0)));
}

/// With a pile to four threads.
__device__ __forceinline__ Key floor_from_piles(int k) {
  constexpr int kPiles = kDrawThreads / 4;
  auto* const tops = reinterpret_cast<float*>(shared().shortlist);
  const int pile = thread_id() / 4;
  float top = greatest_from(thread_id() % 4 * kPiles + pile);
  top = fmaxf(top, __shfl_xor_sync(kFullWarp, top, 1));
  top = fmaxf(top, __shfl_xor_sync(kFullWarp, top, 2));
  if (thread_id() % 4 == 0) tops[pile] = top;
  __syncthreads();
  int reached = 0;
#pragma unroll 4
  for (int vector = thread_id() % 4; vector < kPiles / 4; vector += 4) {
    const float4 others = reinterpret_cast<const float4*>(tops)[vector];
    const float each[] = {others.x, others.y, others.z, others.w};
#pragma unroll
    for (const float other : each) reached += static_cast<int>(other >= top);
  }
  reached += __shfl_xor_sync(kFullWarp, reached, 1);
  reached += __shfl_xor_sync(kFullWarp, reached, 2);
  return floor_at(block_max(reached >= k ? top : -kInfinity));
}

/// As `find_top_k`, but quicker for a small k. Unless `is_exact`, the floor may keep more.
template <class Reader>
__device__ __noinline__ TopK list_top(int k, float max, bool is_exact) {
  constexpr int kTiny = 10;
  constexpr int kSmall = 64;
  if (k <= kSmall && 2 * k <= row_tiles()) {
    const KeyRange range{k <= kTiny ? floor_from_few_piles(k) : floor_from_piles(k),
                         ceiling_at(max), max};
    int above = 0;
    const int count =
        RowSource<Reader>::gather(range, above, KeyCollector(shared().shortlist, kShortlistSize));
    if (count <= k || (!is_exact && count <= kFinalistCount)) return {range.low, count};
    if (count <= kFinalistCount) return {kth_by_rank(shared().shortlist, count, k), count};
    if (count <= kShortlistSize) {
      return {call_kth_in_shortlist({range.low, range.high, count, 0}, k, max), count};
    }
  }
  return call_find_top_k<Reader>(k, max);
}

}  // namespace logitkit::cuda
