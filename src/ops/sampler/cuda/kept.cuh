#pragma once

// Stages 9 and 10 for a call that needs all that they keep, and not just a token.

#include <cub/block/block_scan.cuh>

#include "ops/sampler/cuda/row_mass.cuh"
#include "ops/sampler/cuda/sort.cuh"
#include "ops/sampler/cuda/top_k.cuh"
#include "ops/sampler/nucleus.h"

namespace logitkit::cuda {

using sampling::Kept;

/// A survey has several uses for these, and one copy of each.
template <class Reader>
__device__ __noinline__ TopK call_find_top_k(int k, float max) {
  return find_top_k<Reader>(k, max);
}

template <class Reader>
__device__ __noinline__ Mass mass_from(Key floor, Weights weights) {
  return block_all_reduce(weigh<Reader, false>(weights, floor - 1, 0).before, Sum{});
}

/// Sorts the shortlist's `count` keys, which come next after `above`, and extends that by those
/// from `floor` up while the mass before them is under `limit`. A `limit` of 0 stands for top-p's
/// among the keys from `top_k_floor` up.
inline __device__ __noinline__ Kept extend_by_shortlist(Kept above, int count, Key floor,
                                                        Mass limit, Key top_k_floor,
                                                        Weights weights) {
  constexpr int kEach = kShortlistSize / kDrawThreads;
  using Scan = cub::BlockScan<Mass, kDrawThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  sort_shortlist(count);
  const auto key_at = [&](int index) { return index < count ? shared().shortlist[index] : 0; };
  const auto mass_at = [&](int index) {
    return key_at(index) >= top_k_floor ? mass_of(weights.weight(value_of(key_at(index)))) : 0;
  };
  const int first = thread_id() * kEach;
  Mass masses[kEach];
  Mass through = 0;
#pragma unroll
  for (int item = 0; item < kEach; ++item) through += masses[item] = mass_at(first + item);
  Mass total = 0;
  Scan(storage).ExclusiveSum(through, through, total);
  through += above.mass;
  if (limit == 0) limit = nucleus_limit(total, shared().row.filters().top_p);
  const auto keeps = [&](int index, Mass before) {
    return key_at(index) >= floor && before < limit;
  };
  bool has_last = thread_id() == 0 && !keeps(0, through);
#pragma unroll
  for (int item = 0; item < kEach; ++item) {
    const bool kept = keeps(first + item, through);
    through += masses[item];
    if (!kept || keeps(first + item + 1, through)) continue;
    has_last = true;
    above = {key_at(first + item), through};
  }
  return broadcast(has_last, above);
}

/// The nucleus of a row that is not shortlisted. It guesses a range of keys that holds the nucleus'
/// end, and one pass lists the range and weighs all above it.
template <class Reader>
class NucleusSearch {
 public:
  /// No token under `floor`, which cuts no tie, is kept. `total` is what `limit` is a part of.
  __device__ __forceinline__ NucleusSearch(Weights weights, float max, Key floor, Mass total,
                                           Mass limit)
      : weights_(weights), max_(max), floor_(floor), total_(total), limit_(limit) {}

  [[nodiscard]] __device__ __forceinline__ Kept run() const {
    // The guess by histogram is rounded, and may miss by a hair. Top-p allows for five times this.
    const Mass slack = total_ >> 19;
    Listed listed{};
#pragma unroll 1
    for (bool by_histogram = total_ >= mass_of(kPeakedWeight);; by_histogram = true) {
      const KeyRange range = by_histogram ? guess_by_histogram() : guess_peak();
      listed = list(range);
      if (listed.count <= kShortlistSize && listed.above.mass < limit_ + slack) {
        const Kept kept = extend_by_shortlist(listed.above, listed.count, floor_, limit_,
                                              kLowestFiniteKey, weights_);
        if (kept.mass + (by_histogram ? slack : 0) >= limit_ || range.low <= floor_) return kept;
      }
      if (by_histogram) break;
    }
    const bool overshot = listed.above.mass >= limit_;
    return count_onward(overshot ? Kept{ceiling_at(max_), 0} : listed.above, overshot ? 0 : listed.above_count);
  }

 private:
  static constexpr float kPeakedWeight = 8;  // In all, with the first token's as 1.
  static constexpr float kPeakLogWeight = -11;

  struct Listed {
    Kept above;
    int above_count;
    int count;  ///< Over the shortlist's size if they did not fit.
  };

  [[nodiscard]] __device__ __forceinline__ KeyRange guess_peak() const {
    const Key low = lesser(floor_at(max_), floor_at_log_weight(weights_, kPeakLogWeight));
    return {greater(low, floor_), ceiling_at(max_), max_};
  }

  [[nodiscard]] __device__ __forceinline__ KeyRange guess_by_histogram() const {
    const float unit = 0x1p30F / weight_of(total_);
    // All the tokens under this weigh less than what the nucleus leaves out.
    const float least =
        weight_of(total_ - lesser(limit_, total_)) / static_cast<float>(shared().row.vocab_size);
    const Key low =
        greater(floor_, lesser(floor_at(max_), floor_at_log_weight(weights_, log2_of(least))));
    const DistanceBins bins(max_, low);
    RowSource<Reader>::for_each_value(low, [&](float x) {
      if (x >= value_of(low)) bins.add(x, __float2uint_rn(weights_.weight(x) * unit));
    });
    const Bracket bracket = bins.find(greater(static_cast<int>(weight_of(limit_) * unit), 1));
    return {bracket.low, greater(bracket.low, bracket.high), max_};
  }

  [[nodiscard]] __device__ __forceinline__ Listed list(KeyRange range) const {
    const KeyCollector collector(shared().shortlist, kShortlistSize);
    const Floor higher(range.high + 1);
    Mass mass = 0;
    int above = 0;
    open_tiles<Reader>(queue_tiles_from(range.low), [&](auto& batch) {
      const unsigned over =
          range.reaches_top() ? 0 : batch.loads.bits_kept(higher, batch.first_of());
      above += __popc(over);
      collector.add_hits(batch, batch.loads.bits_kept(Floor(range.low), batch.first_of()) & ~over);
      if (range.reaches_top()) return;
#pragma unroll
      for (int item = 0; item < Reader::kOpenBatch; ++item) {
        auto& values = batch.loads.groups[item];
        values.hide(~over >> (item * kGroupSize));
        float sum = 0;
#pragma unroll
        for (int index = 0; index < kGroupSize; ++index) sum += weights_.weight(values[index]);
        mass += mass_of(sum);
      }
    });
    for_each_entry<Reader>(value_of(range.low), [&](float x, int token) {
      const Key key = key_of(x, token);
      if (key > range.high) mass += mass_of(weights_.weight(x));
      range.sort(key, above, [&](Key inside) { collector.add(inside); });
    });
    Listed listed{
        .above = {range.high + 1, 0}, .above_count = 0, .count = collector.finish_hits<Reader>()};
    __syncthreads();
    if (range.reaches_top()) return listed;
    listed.above.mass = block_all_reduce(mass, Sum{});
    listed.above_count = block_all_reduce(above, Sum{});
    return listed;
  }

  /// For ties, and whatever else defeats the guesses. No later token outweighs the last one kept,
  /// which gives a number of further tokens that are surely kept too: Newton's method, from below.
  [[nodiscard]] __device__ __forceinline__ Kept count_onward(Kept kept, int count) const {
#pragma unroll 1
    while (kept.mass < limit_ && kept.floor > floor_) {
      const Mass each =
          greater<Mass>(mass_of(weights_.weight(fminf(value_of(kept.floor), max_))), 1);
      const auto vocab_size = static_cast<Mass>(shared().row.vocab_size);
      count = static_cast<int>(lesser(count + divide_up(limit_ - kept.mass, each), vocab_size));
      const bool takes_all = count == shared().row.vocab_size;
      kept.floor = takes_all ? floor_ : greater(floor_, call_find_top_k<Reader>(count, max_).floor);
      kept.mass = mass_from<Reader>(kept.floor, weights_);
    }
    return kept;
  }

  Weights weights_;
  float max_;
  Key floor_;
  Mass total_;
  Mass limit_;
};

template <class Reader>
__device__ __noinline__ Kept search_nucleus(Weights weights, float max, Key floor, Mass total,
                                            Mass limit) {
  return NucleusSearch<Reader>(weights, max, floor, total, limit).run();
}

/// For a row that is not greedy. If top-k is shortlisted, that is left sorted.
template <class Reader>
__device__ __forceinline__ Kept find_kept(float max, TopK top_k) {
  const sampling::Method& filters = shared().row.filters();
  const Weights weights = Weights::below(max, filters.scale);
  const Key by_min_p = min_p_floor(max, filters.temperature, filters.min_p);
  const Key floor = greater(top_k.floor, by_min_p);
  if (is_shortlisted(filters.top_k)) {
    return extend_by_shortlist({}, top_k.listed, floor, 0, top_k.floor, weights);
  }
  if (filters.top_p == 1 && floor != kLowestFiniteKey)
    return {floor, mass_from<Reader>(floor, weights)};
  const Mass total = top_k.floor == kLowestFiniteKey && filters.top_k == 0
                         ? whole_row_mass<Reader>(weights)
                         : mass_from<Reader>(top_k.floor, weights);
  if (filters.top_p == 1) return {floor, total};
  const Kept kept =
      search_nucleus<Reader>(weights, max, by_min_p, total, nucleus_limit(total, filters.top_p));
  return kept.floor >= top_k.floor ? kept : Kept{top_k.floor, total};
}

}  // namespace logitkit::cuda
