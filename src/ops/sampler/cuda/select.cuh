#pragma once

// Finds the k-th key of a source: histograms narrow a bracket around it until the bracket's keys
// fit in shared memory. Counts decide everything, so the order of the atomics decides nothing.

#include <cub/warp/warp_scan.cuh>

#include "ops/sampler/cuda/sources.cuh"

namespace logitkit::cuda {

/// A range of keys that holds the k-th, if the source has so many.
struct Bracket {
  Key low;
  Key high;
  int inside;   ///< About how many keys lie in it.
  int through;  ///< About how many lie in or above it.
  bool fresh;   ///< Whether it has yet to be narrowed.
};

struct Bin {
  int index;  ///< -1 if the histogram holds fewer than k.
  int count;
  int through;
};

/// The bin in which the histogram's running count reaches k. Leaves the histogram zeroed.
__device__ __forceinline__ Bin find_bin(int k) {
  __shared__ int warp_totals[kDrawWarps];
  __syncthreads();
  uint4& own = reinterpret_cast<uint4*>(shared().histogram)[thread_id()];
  const uint4 loaded = own;
  own = {};
  const int counts[] = {static_cast<int>(loaded.x), static_cast<int>(loaded.y),
                        static_cast<int>(loaded.z), static_cast<int>(loaded.w)};
  const int own_total = counts[0] + counts[1] + counts[2] + counts[3];
  const int warp_total = warp_sum(own_total);
  if (lane_id() == 0) warp_totals[warp_id()] = warp_total;
  __syncthreads();
  const int before = warp_sum(lane_id() < warp_id() ? warp_totals[lane_id()] : 0);
  Bin found{.index = -1, .count = 0, .through = before + warp_total};
  // Only the warp in which the count reaches k has to scan.
  if (before < k && before + warp_total >= k) {
    __shared__ cub::WarpScan<int>::TempStorage storage;
    int through = 0;
    cub::WarpScan<int>(storage).ExclusiveSum(own_total, through);
    through += before;
#pragma unroll
    for (int item = 0; item < 4; ++item) {
      const bool reaches = through < k && through + counts[item] >= k;
      through += counts[item];
      if (reaches) {
        found = {.index = 4 * thread_id() + item, .count = counts[item], .through = through};
      }
    }
  }
  const bool falls_short = thread_id() == kDrawThreads - 1 && before + warp_total < k;
  return broadcast(found.index >= 0 || falls_short, found);
}

/// The first narrowing, whose bins go by the float bits of 1 + (max - x): fine near the greatest
/// value at any offset, and unmoved by outliers such as a mask of -1e30.
class DistanceBins {
 public:
  /// Values under `low` share one bin, which costs less than a branch around each.
  __device__ __forceinline__ DistanceBins(float max, Key low)
      : max_(max), low_(low), last_(lesser<std::uint32_t>(bin_of(value_of(low)) + 1, kBins - 1)) {}

  __device__ __forceinline__ void count(float x) const {
    atomicAdd(&shared().histogram[lesser(bin_of(x), last_)], 1U);
  }

  /// Multiplies each count by `factor(x)`, for an x no greater than any value in its bin.
  template <class Factor>
  __device__ __forceinline__ void scale_counts(Factor factor) const {
    __syncthreads();
    const auto last = static_cast<int>(last_);
    for_each_index(last + 1, [&](int bin) {
      std::uint32_t& count = shared().histogram[bin];
      const float least = bin == last ? -kInfinity : lower_end(bin);
      count = __float2uint_rz(static_cast<float>(count) * factor(least));
    });
  }

  /// The ends allow for the rounding in `count`, so the bracket may hold a little more than the
  /// bin.
  [[nodiscard]] __device__ __forceinline__ Bracket find(int k) const {
    const Bin bin = find_bin(k);
    Bracket bracket{.low = low_, .high = low_, .inside = 0, .through = bin.through, .fresh = false};
    if (bin.index < 0 || bin.index > bin_of(value_of(low_))) return bracket;
    bracket.inside = bin.count;
    const float near = edge(bin.index);
    bracket.high = ceiling_at(fminf(max_, max_ - (near - 1.0F - near * 0x1p-22F)));
    if (bin.index < kBins - 1) {
      bracket.low = greater(low_, floor_at(lower_end(bin.index)));
    }
    return bracket;
  }

 private:
  static constexpr std::uint32_t kOne = 0x3F800000U;
  static constexpr int kShift = 15;  // 256 bins an octave.

  [[nodiscard]] __device__ __forceinline__ std::uint32_t bin_of(float x) const {
    return (__float_as_uint(max_ - x + 1.0F) >> kShift) - (kOne >> kShift);
  }

  static __device__ __forceinline__ float edge(int bin) {
    return __uint_as_float(kOne + (static_cast<std::uint32_t>(bin) << kShift));
  }

  [[nodiscard]] __device__ __forceinline__ float lower_end(int bin) const {
    return max_ - (edge(bin + 1) - 1.0F);
  }

  float max_;
  Key low_;
  std::uint32_t last_;
};

/// Ties leave most of a bracket empty. Shrinking it to its keys lets a narrowing go to their ids.
__device__ __forceinline__ void tighten(ShortlistSource source, Bracket& bracket, float max) {
  Key top = 0;
  Key bottom = ~Key{0};
  int above = 0;
  source.for_each_key({bracket.low, bracket.high, max}, above, [&](Key key) {
    top = greater(top, key);
    bottom = lesser(bottom, key);
  });
  bracket.high = block_max(top);
  bracket.low = ~block_max(~bottom);
}

/// The least shift that leaves no more than `bits` of a distance up to `span`.
__device__ __forceinline__ int shift_into_bins(Key span, int bits) {
  return greater(0, 64 - __clzll(static_cast<long long>(span)) - bits);
}

/// A narrowing whose bins divide the bracket's keys evenly. Its counts are exact.
template <class Source>
__device__ __forceinline__ Bracket narrow_evenly(const Source& source, Bracket bracket, int k,
                                                 float max) {
  constexpr int kBinBits = 11;
  static_assert(1 << kBinBits == kBins);
  int above = 0;
  const int shift = shift_into_bins(bracket.high - bracket.low, kBinBits);
  source.for_each_key({bracket.low, bracket.high, max}, above, [&](Key key) {
    atomicAdd(&shared().histogram[(bracket.high - key) >> shift], 1U);
  });
  above = bracket.fresh ? 0 : block_sum(above);
  const Bin bin = find_bin(k - above);
  bracket.inside = bin.count;
  bracket.through = above + bin.through;
  bracket.fresh = false;
  bracket.high =
      bin.index < 0 ? bracket.low : bracket.high - (static_cast<Key>(bin.index) << shift);
  bracket.low = bracket.high - lesser(bracket.high - bracket.low, (Key{1} << shift) - 1);
  return bracket;
}

template <class Reader>
__device__ __forceinline__ Bracket narrow(RowSource<Reader> row, Bracket bracket, int k,
                                          float max) {
  if (!bracket.fresh) return narrow_evenly(row, bracket, k, max);
  const DistanceBins bins(max, bracket.low);
  row.for_each_value(bracket.low, [&](float x) { bins.count(x); });
  return bins.find(k);
}

__device__ __forceinline__ Bracket narrow(ShortlistSource shortlist, Bracket bracket, int k,
                                          float max) {
  if (!bracket.fresh) tighten(shortlist, bracket, max);
  return narrow_evenly(shortlist, bracket, k, max);
}

/// The value that at least half of `value_at(0)` to `value_at(size - 1)` share with the middle one,
/// or -inf.
template <class ValueAt>
__device__ __forceinline__ float common_value(int size, ValueAt value_at) {
  const float value = value_at(size / 2);
  int alike = 0;
  for_each_index(size, [&](int index) { alike += static_cast<int>(value_at(index) == value); });
  return 2 * block_sum(alike) >= size ? value : -kInfinity;
}

/// If the row's k-th token has `value`, narrows the bracket to a few ids and returns true. Counting
/// bits, it need not load each key.
template <class Reader>
__device__ __forceinline__ bool narrow_to_ties(RowSource<Reader> row, float value, int k,
                                               Bracket& bracket) {
  constexpr int kIdsPerBin = kMaxVocabSize / kBins;
  static_assert(kIdsPerBin % kTileSize == 0);
  if (value == -kInfinity) return false;
  const int above = row.count_ties(value, bracket.low, [](unsigned token, int count) {
    atomicAdd(&shared().histogram[token / kIdsPerBin], count);
  });
  const Bin bin = find_bin(greater(k - above, 1));
  if (above >= k || bin.index < 0) return false;
  bracket = {.low = greater(bracket.low, key_of(value, (bin.index + 1) * kIdsPerBin - 1)),
             .high = key_of(value, bin.index * kIdsPerBin),
             .inside = bin.count,
             .through = above + bin.through,
             .fresh = false};
  return true;
}

/// All of a source's keys from `low` to `high`.
struct Gathered {
  Key low;
  Key high;
  int count;
  int above;  ///< How many more it has above `high`.
};

/// Narrows `bracket` until it fits in `to`, and gathers it there, with all above it if they fit
/// too.
template <class Source>
__device__ __forceinline__ Gathered isolate(const Source& source, Bracket bracket, int k, float max,
                                            Key* to, int capacity) {
#pragma unroll 1
  while (true) {
    // A narrowed row that is still too full probably has ties, which a gather will show.
    if (bracket.inside <= capacity || (Source::kIsRow && !bracket.fresh)) {
      const KeyRange range{bracket.low,
                           bracket.through <= capacity ? ceiling_at(max) : bracket.high, max};
      int above = 0;
      const int count = source.gather(range, above, KeyCollector(to, capacity));
      if (count <= capacity) {
        return {range.low, range.high, count, range.reaches_top() ? 0 : block_sum(above)};
      }
      if constexpr (Source::kIsRow) {
        const float tie = common_value(capacity, [&](int index) { return value_of(to[index]); });
        if (narrow_to_ties(source, tie, k, bracket)) continue;
      }
    }
    bracket = narrow(source, bracket, k, max);
  }
}

struct Ranked {
  Key key;
  int before;       ///< How many keys are greater.
  bool is_speaker;  ///< True in one thread a key.
};

/// Four threads count the keys before each of up to `kFinalistCount`.
__device__ __forceinline__ Ranked rank_own_key(const Key* keys, int count) {
  const int index = thread_id() / 4;
  const Key own = index < count ? keys[index] : 0;
  int before = 0;
  if (index < count) {
#pragma unroll 4
    for (int other = thread_id() % 4; other < count; other += 4) {
      before += static_cast<int>(keys[other] > own);
    }
  }
  before += __shfl_xor_sync(kFullWarp, before, 1);
  before += __shfl_xor_sync(kFullWarp, before, 2);
  return {own, before, index < count && thread_id() % 4 == 0};
}

__device__ __forceinline__ Key kth_by_rank(const Key* keys, int count, int k) {
  const Ranked own = rank_own_key(keys, count);
  return broadcast(own.is_speaker && own.before == k - 1, own.key);
}

/// The k-th key of a source, whose `listed` keys are on the shortlist; `listed.low` if there are no
/// more than k.
__device__ __forceinline__ Key kth_in_shortlist(Gathered listed, int k, float max) {
  int count = listed.count;
  k -= listed.above;
  if (count <= k) return listed.low;
  const Key* keys = shared().shortlist;
  if (count > kFinalistCount) {
    const Bracket all{
        .low = listed.low, .high = listed.high, .inside = count, .through = count, .fresh = true};
    const Gathered finalists =
        isolate(ShortlistSource{count}, all, k, max, shared().finalists, kFinalistCount);
    keys = shared().finalists;
    count = finalists.count;
    k -= finalists.above;
  }
  return kth_by_rank(keys, count, k);
}

}  // namespace logitkit::cuda
