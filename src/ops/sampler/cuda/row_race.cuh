#pragma once

// The race over a whole row.

#include "ops/sampler/cuda/shortlist.cuh"

namespace logitkit::cuda {

/// What `RowRace` needs of the noise. It needs nothing of the logits, so it can fill a wait.
__device__ __forceinline__ void bound_tile_times() {
  for_each_tile(
      [](int tile) { shared().tiles[tile].log_time = shared().row.noise.log_time_bound(tile); });
}

/// The tokens from `floor` up, in the tiles from `begin` to `end`, that could score `bar`.
struct Sweep {
  Weights weights;
  float bar;
  Key floor;
  int begin;
  int end;

  /// The least value that could, with a time of 2^`log_time`.
  [[nodiscard]] __device__ __forceinline__ float least_at(float log_time) const {
    const float half_gap = (bar - kScoreSlack + log_time) * shared().row.filters().inverse_scale;
    return fmaxf(2 * (weights.half_max + half_gap), value_of(floor));
  }
  [[nodiscard]] __device__ __forceinline__ float least_in(int tile) const {
    return least_at(shared().tiles[tile].log_time);
  }
  /// This compares scores, since among coarse floats `least_in` can round down to a tie.
  [[nodiscard]] __device__ __forceinline__ bool admits(float x, int tile) const {
    const float bound = weights.log_weight(x) - shared().tiles[tile].log_time + kScoreSlack;
    return tile >= begin && tile < end && bound >= bar;
  }
  [[nodiscard]] __device__ __forceinline__ bool opens(int tile) const {
    return admits(shared().tiles[tile].max, tile) && tile_ceiling(tile) >= floor;
  }
};

/// A token's score is bounded by its value and its tile's time. A race shortlists the tokens whose
/// bound reaches a bar; if the best of them scores at least the bar, it has won.
template <class Reader>
class RowRace {
 public:
  __device__ __forceinline__ explicit RowRace(Weights weights)
      : weights_(weights), shortlist_(weights) {}

  /// Tells it about how much the runners weigh together, which spares it a guess.
  __device__ __forceinline__ void expect_weight(float total) {
    bar_ = log2_of(fmaxf(total, 1)) + kPeakedBar;
    bar_is_estimated_ = true;
  }

  /// If too many tokens reach the bar, it sweeps the row in windows of tiles that fit. A later
  /// race, on a higher floor, often finds its winner on the shortlist already.
  [[nodiscard]] __device__ __forceinline__ Key race(Key floor) {
    Leader leader;
    int swept = listed_whole_row_ ? kMaxTiles : 0;
    int window = kMaxTiles;
#pragma unroll 1
    while (true) {
      if (swept < row_tiles()) {
        bar_ = fmaxf(bar_, leader.score());
        const Sweep sweep{weights_, bar_, floor, swept, swept + window};
        const int queued = queue_tiles([&](int tile) { return sweep.opens(tile); });
        const int few = greater(lesser(kFewTiles, row_tiles() * 3 / 4), kSureTiles);
        if (!bar_is_estimated_ && queued > few) {
          bar_is_estimated_ = true;
          bar_ = fmaxf(bar_, estimate_bar());
          continue;
        }
        const int count = gather(sweep, queued);
        shortlist_.enter(lesser(count, kShortlistSize), floor);
        listed_whole_row_ = count <= kShortlistSize && window == kMaxTiles;
        if (count <= kShortlistSize) {
          swept += window;
        } else {
          window = greater(lesser(window, row_tiles()) / 2, kSureTiles);
        }
      }
      const Leader listed = shortlist_.leader(floor);
      if (listed.standing > leader.standing) leader = listed;
      if (swept < row_tiles()) continue;
      if (leader.score() >= bar_) return leader.key();
      bar_ = Reader::kSurveys && bar_ < kLowestBar ? -kInfinity : bar_ - 2;
      swept = 0;
      window = kMaxTiles;
    }
  }

 private:
  // The first bar decides only the speed. The winner scores about log2 of the row's total weight.
  // It starts as a peaked row's, and is estimated if that would open more than a few tiles.
  static constexpr float kPeakedBar = -1.75F;
  /// Only a race among a residual that is all but empty gets so far. One more sweep then ends it.
  static constexpr float kLowestBar = -12;
  static constexpr int kFewTiles = 96;
  static constexpr int kSureTiles = kShortlistSize / kTileSize;  // So many always fit.

  /// If the summaries weigh S, a typical row weighs from S to S * S / 2, and a uniform one 256 * S.
  /// The winner usually reaches a quarter of that, and only hundreds of bounds do.
  [[nodiscard]] __device__ __forceinline__ float estimate_bar() const {
    constexpr float kUnit = 1 << 16;
    float sum = 0;
    for_each_summary([&](float x) { sum += weights_.weight(x); });
    const auto summaries = block_sum(static_cast<std::uint32_t>(sum * kUnit));
    const float weight = static_cast<float>(summaries) / kUnit;
    const float evenness = fminf(weight / static_cast<float>(row_tiles()), 1);
    return log2_of(weight * fmaxf(weight / 2, kTileSize * evenness * evenness)) - 2;
  }

  /// At most log2 of the time of any token in the row.
  static __device__ __forceinline__ float earliest_log_time() {
    float negated = -kInfinity;
    for_each_tile([&](int tile) { negated = fmaxf(negated, -shared().tiles[tile].log_time); });
    return -block_max(negated);
  }

  /// Shortlists the sweep's tokens, and perhaps some tied just under its floor. Returns how many.
  static __device__ __forceinline__ int gather(const Sweep& sweep, int queued) {
    const KeyCollector collector(shared().shortlist, kShortlistSize);
    open_tiles_while<Reader>(queued, [&](const auto& batch) {
      return collector.add_hits(batch, batch.loads.bits_from([&](int item) {
        return sweep.least_in(lesser(tile_of(batch.firsts[item]), row_tiles() - 1));
      }));
    });
    if (shared().row.entry_count > 0) {
      const float least =
          has_uncached_entries() ? sweep.least_at(earliest_log_time()) : value_of(sweep.floor);
      for_each_entry<Reader>(least, [&](float x, int token) {
        const Key key = key_of(x, token);
        if (key >= sweep.floor && sweep.admits(x, tile_of(token))) collector.add(key);
      });
    }
    return collector.finish_hits<Reader>();
  }

  Weights weights_;
  ShortlistCandidates<Reader> shortlist_;
  float bar_ = kPeakedBar;
  bool bar_is_estimated_ = false;
  /// Whether the shortlist has every token that could reach the bar.
  bool listed_whole_row_ = false;
};

}  // namespace logitkit::cuda
