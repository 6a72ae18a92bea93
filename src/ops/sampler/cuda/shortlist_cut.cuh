#pragma once

// Finds where the nucleus ends among the keys of the shortlist, which are in no order.

#include <cub/warp/warp_scan.cuh>

#include "ops/sampler/cuda/select.cuh"
#include "ops/sampler/nucleus.h"

namespace logitkit::cuda {

using sampling::Kept;

/// Extends `above` by those of the shortlist's `count` keys, which come next, that are from `floor`
/// up and have less mass than `limit` before them. A `limit` of 0 stands for top-p's among the keys
/// from `top_k_floor` up.
class ShortlistCut {
 public:
  __device__ __forceinline__ ShortlistCut(Kept above, int count, Key floor, Mass limit,
                                          Key top_k_floor, Weights weights)
      : above_(above),
        count_(count),
        floor_(floor),
        limit_(limit),
        top_k_floor_(top_k_floor),
        weights_(weights) {}

  [[nodiscard]] __device__ __forceinline__ Kept run() const {
    return count_ <= kFinalistCount ? by_comparing() : by_narrowing(*this);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Key key_at(int index) const {
    return index < count_ ? shared().shortlist[index] : 0;
  }
  [[nodiscard]] __device__ __forceinline__ Mass mass_at(int index) const {
    return key_at(index) >= top_k_floor_ ? mass_of(weights_.weight(value_of(key_at(index)))) : 0;
  }
  [[nodiscard]] __device__ __forceinline__ Mass limit_for(Mass total) const {
    return limit_ != 0 ? limit_ : nucleus_limit(total, shared().row.filters().top_p);
  }

  /// Four threads add up the masses before each key.
  [[nodiscard]] __device__ __forceinline__ Kept by_comparing() const {
    Mass* const masses = shared().finalist_masses;
    if (thread_id() < count_) masses[thread_id()] = mass_at(thread_id());
    __syncthreads();
    const int index = thread_id() / 4;
    const Key own = key_at(index);
    Mass before = 0;
    Mass total = 0;
#pragma unroll 4
    for (int other = thread_id() % 4; other < (index < count_ ? count_ : 0); other += 4) {
      total += masses[other];
      before += shared().shortlist[other] > own ? masses[other] : 0;
    }
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2) {
      total += __shfl_xor_sync(kFullWarp, total, distance);
      before += __shfl_xor_sync(kFullWarp, before, distance);
    }
    const bool kept =
        thread_id() % 4 == 0 && own >= floor_ && above_.mass + before < limit_for(total);
    const Mass mass = block_sum(kept ? masses[index] : 0);
    return {lesser(above_.floor, ~block_max(kept ? ~own : 0)), above_.mass + mass};
  }

  struct MassBin {
    int index;    ///< -1 if the histogram holds too little.
    Mass before;  ///< All of it, in that case.
  };

  /// A histogram of masses, with a bin to a thread. Shared memory adds only words atomically, so a
  /// mass goes in as two halves, each with room for a full shortlist's carries.
  struct MassBins {
    static constexpr int kBits = 9;
    static constexpr int kLowBits = 20;
    static_assert(1 << kBits == kDrawThreads && kShortlistSize <= 1 << (31 - kLowBits));

    static __device__ __forceinline__ void add(Key bin, Mass mass) {
      atomicAdd(&shared().histogram[bin], static_cast<std::uint32_t>(mass >> kLowBits));
      atomicAdd(&shared().histogram[kDrawThreads + bin],
                static_cast<std::uint32_t>(mass) & ((1U << kLowBits) - 1));
    }

    /// The bin in which the running mass reaches `wanted`. Leaves the histogram zeroed.
    static __device__ __forceinline__ MassBin find(Mass wanted) {
      __syncthreads();
      std::uint32_t* const halves = shared().histogram + thread_id();
      const Mass own = (Mass{halves[0]} << kLowBits) + halves[kDrawThreads];
      halves[0] = halves[kDrawThreads] = 0;
      Mass* const warp_totals = shared().finalist_masses;
      const Mass warp_total = warp_sum(own);
      if (lane_id() == 0) warp_totals[warp_id()] = warp_total;
      __syncthreads();
      const Mass before = warp_sum(lane_id() < warp_id() ? warp_totals[lane_id()] : 0);
      MassBin found{.index = -1, .before = before + warp_total};
      bool speaks = thread_id() == kDrawThreads - 1 && found.before < wanted;
      if (before < wanted && before + warp_total >= wanted) {
        __shared__ cub::WarpScan<Mass>::TempStorage storage;
        cub::WarpScan<Mass>(storage).ExclusiveScan(own, found.before, before, Sum{});
        found.index = thread_id();
        speaks = found.before < wanted && found.before + own >= wanted;
      }
      return broadcast(speaks, found);
    }
  };

  /// Each round spreads the undecided keys over the bins, and leaves only those of the bin in which
  /// the limit is reached. The others become 0.
  static __device__ __noinline__ Kept by_narrowing(ShortlistCut cut) {
    constexpr int kEach = kShortlistSize / kDrawThreads;
    Key keys[kEach];
    Mass masses[kEach];
    Mass total = 0;
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      const int index = item * kDrawThreads + thread_id();
      keys[item] = cut.key_at(index) >= cut.floor_ ? cut.key_at(index) : 0;
      total += masses[item] = cut.mass_at(index);
    }
    const Mass limit = cut.limit_ != 0 ? cut.limit_ : cut.limit_for(block_sum(total));
    Kept kept = cut.above_;
#pragma unroll 1
    while (kept.mass < limit) {
      Key high = 0;
      Key low = ~Key{0};
#pragma unroll
      for (const Key key : keys) {
        high = greater(high, key);
        low = lesser(low, key - 1);  // 0 wraps around.
      }
      high = block_max(high);
      low = ~block_max(~low) + 1;
      if (high == 0) break;
      if (high == low) return {low, kept.mass + mass_of(cut.weights_.weight(value_of(low)))};
      const int shift = shift_into_bins(high - low, MassBins::kBits);
#pragma unroll
      for (int item = 0; item < kEach; ++item) {
        if (keys[item] != 0) MassBins::add((high - keys[item]) >> shift, masses[item]);
      }
      const MassBin bin = MassBins::find(limit - kept.mass);
      kept.mass += bin.before;
      if (bin.index < 0) return {low, kept.mass};
#pragma unroll
      for (Key& key : keys) key = (high - key) >> shift == static_cast<Key>(bin.index) ? key : 0;
    }
    return kept;
  }

  Kept above_;
  int count_;
  Key floor_;
  Mass limit_;
  Key top_k_floor_;
  Weights weights_;
};

}  // namespace logitkit::cuda
