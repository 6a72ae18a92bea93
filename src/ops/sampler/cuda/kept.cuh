#pragma once

// Stages 9 and 10 for a call that needs all that they keep, and not just a token.

#include <cub/block/block_scan.cuh>

#include "ops/sampler/cuda/list_top.cuh"
#include "ops/sampler/cuda/row_mass.cuh"
#include "ops/sampler/cuda/sort.cuh"
#include "ops/sampler/nucleus.h"

namespace logitkit::cuda {

using sampling::Kept;

template <class Reader>
__device__ __noinline__ Mass mass_from(Key floor, Weights weights) {
  return block_all_reduce(weigh<Reader, false>(weights, floor - 1, 0).before, Sum{});
}

/// Extends `above` by those of the shortlist's `count` keys, which come next, that are from `floor`
/// up and have less mass than `limit` before them. A `limit` of 0 stands for top-p's among the keys
/// from `top_k_floor` up. Only a long list is sorted.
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
    return count_ <= kFinalistCount ? by_comparing() : by_sorting(*this);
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
    const Mass mass = block_all_reduce(kept ? masses[index] : 0, Sum{});
    return {lesser(above_.floor, ~block_all_reduce(kept ? ~own : 0, Max{})), above_.mass + mass};
  }

  static __device__ __noinline__ Kept by_sorting(ShortlistCut cut) {
    constexpr int kEach = kShortlistSize / kDrawThreads;
    using Scan = cub::BlockScan<Mass, kDrawThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    sort_shortlist(cut.count_);
    const int first = thread_id() * kEach;
    Mass masses[kEach];
    Mass before = 0;
#pragma unroll
    for (int item = 0; item < kEach; ++item) before += masses[item] = cut.mass_at(first + item);
    Mass total = 0;
    Scan(*reinterpret_cast<Scan::TempStorage*>(shared().finalist_masses))
        .ExclusiveSum(before, before, total);
    const Mass limit = cut.limit_for(total);
    Kept own{cut.above_.floor, 0};
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      const Key key = cut.key_at(first + item);
      if (key >= cut.floor_ && cut.above_.mass + before < limit) {
        own = {key, own.mass + masses[item]};
      }
      before += masses[item];
    }
    return {~block_all_reduce(~own.floor, Max{}),
            cut.above_.mass + block_all_reduce(own.mass, Sum{})};
  }

  Kept above_;
  int count_;
  Key floor_;
  Mass limit_;
  Key top_k_floor_;
  Weights weights_;
};

/// What the filters keep, and how many keys the shortlist has, if they include all of that; else
/// -1.
struct KeptList {
  Kept kept;
  int listed;
};

/// The nucleus of a row that is not shortlisted. It guesses a range of keys that holds the nucleus'
/// end, and one pass lists the range and weighs all above it.
template <class Reader>
class NucleusSearch {
 public:
  /// No token under `floor`, which cuts no tie, is kept. `total` is what `limit` is a part of.
  __device__ __forceinline__ NucleusSearch(Weights weights, float max, Key floor, Mass total,
                                           Mass limit)
      : weights_(weights), max_(max), floor_(floor), total_(total), limit_(limit) {}

  [[nodiscard]] __device__ __forceinline__ KeptList run() const {
    // The guess by histogram is rounded, and may miss by a hair. Top-p allows for five times this.
    const Mass slack = total_ >> 19;
    Listed listed{};
#pragma unroll 1
    for (bool by_histogram = total_ >= mass_of(sampling::kPeakedWeight);; by_histogram = true) {
      const KeyRange range = by_histogram ? guess_by_histogram() : guess_peak();
      listed = list(range);
      if (listed.count <= kShortlistSize && listed.above.mass < limit_ + slack) {
        const Kept kept =
            ShortlistCut(listed.above, listed.count, floor_, limit_, kLowestFiniteKey, weights_)
                .run();
        if (kept.mass + (by_histogram ? slack : 0) >= limit_ || range.low <= floor_) {
          return {kept, range.reaches_top() ? listed.count : -1};
        }
      }
      if (by_histogram) break;
    }
    const bool overshot = listed.above.mass >= limit_;
    return {count_onward(overshot ? Kept{ceiling_at(max_), 0} : listed.above,
                         overshot ? 0 : listed.above_count),
            -1};
  }

 private:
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
__device__ __noinline__ KeptList search_nucleus(Weights weights, float max, Key floor, Mass total,
                                                Mass limit) {
  return NucleusSearch<Reader>(weights, max, floor, total, limit).run();
}

/// For a row that is not greedy.
template <class Reader>
__device__ __noinline__ KeptList find_kept(float max, TopK top_k) {
  const sampling::Method& filters = shared().row.filters();
  const Weights weights = Weights::below(max, filters.scale);
  const Key by_min_p = min_p_floor(max, filters.temperature, filters.min_p);
  const Key floor = greater(top_k.floor, by_min_p);
  if (is_shortlisted(filters.top_k)) {
    return {ShortlistCut({~Key{0}, 0}, top_k.listed, floor, 0, top_k.floor, weights).run(),
            top_k.listed};
  }
  const bool cuts_by_floor = filters.top_k > 0 || (filters.top_p == 1 && filters.min_p > 0);
  const Mass total = cuts_by_floor
                         ? mass_from<Reader>(filters.top_p == 1 ? floor : top_k.floor, weights)
                         : whole_row_mass<Reader>(weights);
  if (filters.top_p == 1) return {{floor, total}, -1};
  const KeptList found =
      search_nucleus<Reader>(weights, max, by_min_p, total, nucleus_limit(total, filters.top_p));
  return found.kept.floor >= top_k.floor ? found : KeptList{{top_k.floor, total}, -1};
}

}  // namespace logitkit::cuda
