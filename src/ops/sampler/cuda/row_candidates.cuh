#pragma once

// The nucleus of a whole row, around the race over it.

#include "ops/sampler/cuda/row_mass.cuh"
#include "ops/sampler/cuda/row_race.cuh"
#include "ops/sampler/cuda/select.cuh"

namespace logitkit::cuda {

/// The tokens of the row from top-k's floor up.
template <class Reader>
class RowCandidates {
 public:
  __device__ __forceinline__ RowCandidates(Weights weights, float max, Key top_k_floor)
      : weights_(weights), race_(weights), top_k_floor_(top_k_floor), first_floor_(top_k_floor) {
    if (!shared().row.filters().needs_row_mass) return;
    row_mass_ = sum_summaries();
    const bool is_flat = row_mass_ >= mass_of(kFlatRowWeight);
    if (is_flat && shared().row.filters().top_p < kSmallNucleus) approach_nucleus(max);
  }

  /// A floor that keeps the whole nucleus.
  [[nodiscard]] __device__ __forceinline__ Key first_floor() const { return first_floor_; }

  [[nodiscard]] __device__ __forceinline__ Key race(Key floor) { return race_.race(floor); }

  [[nodiscard]] __device__ __forceinline__ bool in_nucleus(Key key) {
    const bool has_sums = shared().row.filters().needs_row_mass;
    if (has_sums) {
      if (surely_in_nucleus(summed_under(value_of(key)), row_mass_, limit())) return true;
    } else if (row_mass_ == 0) {
      const Weighing weighing = weigh<Reader, true>(weights_, key, top_k_floor_);
      row_mass_ = block_sum(weighing.total);
      return block_sum(weighing.before) < limit();
    }
    const Mass before = block_sum(weigh<Reader, false>(weights_, key, top_k_floor_).before);
    // The chunks' sums are rounded as the list's order has it, so they may not decide a close call.
    const bool is_close =
        greater(before, limit()) - lesser(before, limit()) <= mass_margin(row_mass_);
    if (is_close && has_sums && has_uncached_entries()) row_mass_ = sum_entry_by_entry();
    return before < limit();
  }

 private:
  static constexpr float kSmallNucleus = 0.75F;
  static constexpr float kFlatRowWeight = 32;  // In all, with the first token's as 1.

  /// A small nucleus in a flat row would take several races, of two passes each. One pass finds a
  /// floor close under it.
  __device__ __forceinline__ void approach_nucleus(float max) {
    const float row_weight = weight_of(row_mass_);
    const float enough = weight_of(limit() + mass_margin(row_mass_));
    race_.expect_weight(enough);

    // No histogram of values can split a tie, so there the weight becomes a count of tokens.
    const float tie = common_value(row_tiles(), [](int tile) { return shared().tiles[tile].max; });
    const float tokens = enough / weights_.weight(tie) + 1;
    Bracket bracket{.low = kLowestFiniteKey};
    if (tokens > static_cast<float>(shared().row.vocab_size) ||
        !narrow_to_ties(RowSource<Reader>{}, tie, static_cast<int>(tokens), bracket)) {
      const float unit = 0x1p30F / row_weight;
      const DistanceBins bins(max, kLowestFiniteKey);
      RowSource<Reader>::for_each_value(kLowestFiniteKey, [&](float x) { bins.count(x); });
      bins.scale_counts([&](float x) { return weights_.weight(x) * unit; });
      bracket = bins.find(static_cast<int>(enough * unit));
    }
    first_floor_ = bracket.low;
  }

  /// The row's mass. This turns the sums into weights relative to the greatest value.
  [[nodiscard]] __device__ __forceinline__ Mass sum_summaries() const {
    for_each_tile(
        [&](int tile) { shared().tiles[tile].sum *= weights_.weight(shared().tiles[tile].max); });
    if (has_chunk_top(thread_id())) {
      shared().chunk_sums[thread_id()] *= weights_.weight(shared().chunk_tops[thread_id()]);
    }
    return summed_under(kInfinity);
  }

  /// The mass of the summaries that lie wholly under `value`. A thread reads only its own share.
  [[nodiscard]] __device__ __forceinline__ Mass summed_under(float value) const {
    Mass mass = tiles_under(value);
    for_each_cached([&](int index) {
      const float x = shared().cached[index].value;
      if (x < value) mass += mass_of(weights_.weight(x));
    });
    if (has_chunk_top(thread_id()) && shared().chunk_tops[thread_id()] < value) {
      mass += mass_of(shared().chunk_sums[thread_id()]);
    }
    return block_sum(mass);
  }

  [[nodiscard]] __device__ __forceinline__ Mass sum_entry_by_entry() const {
    return block_sum(tiles_under(kInfinity) + entries_mass<Reader>(weights_));
  }

  /// This thread's share.
  static __device__ __forceinline__ Mass tiles_under(float value) {
    Mass mass = 0;
    for_each_tile([&](int tile) {
      if (shared().tiles[tile].max < value) mass += mass_of(shared().tiles[tile].sum);
    });
    return mass;
  }

  [[nodiscard]] __device__ __forceinline__ Mass limit() const {
    return nucleus_limit(row_mass_, shared().row.filters().top_p);
  }

  Weights weights_;
  RowRace<Reader> race_;
  Key top_k_floor_;
  Key first_floor_;
  Mass row_mass_ = 0;  // Of all that top-k kept; 0 until it is needed.
};

}  // namespace logitkit::cuda
