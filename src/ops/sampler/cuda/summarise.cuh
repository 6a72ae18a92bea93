#pragma once

// The one pass over a row, shared by a cluster. It leaves the summaries of the tiles and of the
// entries in the shared memory of each block that finishes the row: usually the first alone.

#include "cuda/cluster.cuh"
#include "math/weights.h"
#include "ops/sampler/cuda/sources.cuh"

namespace logitkit::cuda {

/// `Team` is `Cluster` or `LoneBlock`.
template <class Reader, class Team>
class Summariser {
 public:
  /// Starts the first loads, which then overlap the reading of the row's other arguments.
  __device__ __forceinline__ Summariser(const sampling::Line& logits, int vocab_size)
      : tile_(team_warp() * kBatch) {
    if (logits.data == nullptr) vocab_size = 0;
    loads_.load_logits(logits, vocab_size, firsts());
    prefetch_next(logits, vocab_size);
  }

  /// Summarises the block's share. It needs the block's `row`.
  __device__ __forceinline__ void run() {
    const sampling::Row& row = shared().row;
    loads_.load_hiding(firsts());
    // The entries come first, while the loads above keep memory busy; after the pass, in a large
    // batch, their logits would have left the cache again.
#pragma unroll 1
    for (int chunk = team_warp(); chunk < row_chunks(); chunk += team_warps()) {
      summarise_chunk(chunk);
    }
    const bool sums = row.filters().needs_row_mass;
    const int tiles = row_tiles();
#pragma unroll 1
    while (tile_ < tiles) {
      bool is_done = false;  // NOLINT(misc-const-correctness): a survey sets it.
      Reader::transform(firsts(), loads_.groups, [&] {
        if constexpr (Reader::kSurveys) is_done = summarise_extra(tiles, sums);
      });
      if (!is_done) {
        loads_.hide();
        if (sums) {
          summarise_batch<true>(tiles);
        } else {
          summarise_batch<false>(tiles);
        }
      }
      tile_ += step();
      if (tile_ >= tiles) break;
      loads_.load(firsts());
      prefetch_next(row.logits, row.vocab_size);
    }
  }

  /// Waits for the other blocks. False in all but the first `finishers`, which are then done.
  static __device__ __forceinline__ bool meet(int finishers = 1) {
    Team::arrive();
    Team::wait();
    if (Team::rank() < finishers) return true;
    Team::arrive();  // Its shared memory must last until the first block has read it.
    Team::wait();
    return false;
  }

  /// In a block that finishes: gathers the others' shares, and lets them go. Returns a key that has
  /// the greatest value. In a greedy row it lies in the first token's tile, unless that has an
  /// entry.
  static __device__ __forceinline__ Key join() {
    const Key own = collect();
    const Key best = shared().row.filters().greedy
                         ? block_max(own)
                         : Key{block_max(static_cast<std::uint32_t>(own >> 32))} << 32;
    Team::arrive();
    return best;
  }

 private:
  static constexpr int kBatch = Reader::kBatch;
  static constexpr float kSumUnit =
      0x1p23F;  // A tile's 256 weights then fit a word, for redux.sync.

  /// Another block that finishes may be reading this one's own share.
  template <class T>
  static __device__ __forceinline__ void keep(T& variable, T value, int owner) {
    if (!Reader::kKeeps || owner != Team::rank()) variable = value;
  }

  /// Copies in the other blocks' shares. Returns this thread's part of the greatest key, for which
  /// a tile stands as its first id.
  static __device__ __forceinline__ Key collect() {
    const sampling::Row& row = shared().row;
    // All remote loads go out before the first is used.
    constexpr int kPerThread = kCachedEntries / kDrawThreads;
    const int cached_count = lesser(row.entry_count, kCachedEntries);
    Adjusted cached[kPerThread];
#pragma unroll
    for (int item = 0; item < kPerThread; ++item) {
      const int index = thread_id() + item * kDrawThreads;
      cached[item] = {.value = -kInfinity, .token = 0};
      if (index < cached_count) {
        cached[item] = Team::read(shared().cached[index], block_that_took(index >> 6));
      }
    }
    static_assert(kChunkSize == 1 << 6);
    Key best = 0;
    for_each_tile([&](int tile) {
      TileSummary& summary = shared().tiles[tile];
      const int owner = block_that_took(static_cast<int>(static_cast<unsigned>(tile) / kBatch));
      const float max = Team::read(summary.max, owner);
      if (row.filters().needs_row_mass) keep(summary.sum, Team::read(summary.sum, owner), owner);
      if (Reader::kSurveys && shared().survey.extra != sampling::Extra::kNone) {
        const float extra = Team::read(summary.extra, owner);
        keep(shared().extra_sums[tile], Team::read(shared().extra_sums[tile], owner), owner);
        keep(summary.extra, extra, owner);
      }
      keep(summary.max, max, owner);
      best = greater(best, key_of(max, tile * kTileSize));
    });
    if (cached_count == 0) return best;
#pragma unroll
    for (int item = 0; item < kPerThread; ++item) {
      const int index = thread_id() + item * kDrawThreads;
      keep(shared().cached[index], cached[item], block_that_took(index >> 6));
      best = greater(best, key_of(cached[item].value, cached[item].token));
    }
    if (has_chunk_top(thread_id())) {
      float& top = shared().chunk_tops[thread_id()];
      float& sum = shared().chunk_sums[thread_id()];
      const int owner = block_that_took(thread_id());
      keep(top, Team::read(top, owner), owner);
      if (row.filters().needs_row_mass) keep(sum, Team::read(sum, owner), owner);
      best = greater(best, key_of(top, row.vocab_size - 1));
    }
    return best;
  }

  /// Warp w of W takes the batches of tiles, and the chunks of entries, w, w + W, ... Neighbouring
  /// warps are in different blocks, so that a short row still spreads evenly.
  static __device__ __forceinline__ int team_warp() {
    return warp_id() * Team::size() + Team::rank();
  }
  static __device__ __forceinline__ int team_warps() { return Team::size() * kDrawWarps; }
  static __device__ __forceinline__ int block_that_took(int share) {
    return share & (Team::size() - 1);
  }
  static __device__ __forceinline__ int step() { return team_warps() * kBatch; }

  /// Blocks in a cluster have a multiprocessor each, and so too few loads in flight to fill the
  /// bus.
  __device__ __forceinline__ void prefetch_next(const sampling::Line& logits,
                                                int vocab_size) const {
    if (Team::size() > 1 && lane_id() == 0) {
      prefetch_tiles(logits, vocab_size, tile_ + step(), kBatch);
    }
  }

  [[nodiscard]] __device__ __forceinline__ auto firsts() const {
    return [first = first_token_of_lane(tile_)](int item) { return first + item * kTileSize; };
  }

  static __device__ __forceinline__ Weights weights_below(float max, float scale) {
    return Weights::below(fmaxf(max, -kMaxFloat), scale);
  }

  static __device__ __forceinline__ void summarise_chunk(int chunk) {
    const ChunkValues values = read_chunk<Reader>(chunk);
    float& kept_top = shared().chunk_tops[chunk % kChunkTops];
    float& kept_sum = shared().chunk_sums[chunk % kChunkTops];
    if (chunk < kCachedChunks) {
      shared().cached[chunk * kChunkSize + lane_id()] = values.items[0];
      shared().cached[chunk * kChunkSize + lane_id() + kWarpSize] = values.items[1];
      if (lane_id() == 0) {
        kept_top = -kInfinity;
        kept_sum = 0;
      }
      return;
    }
    // Lane 0 brings in the earlier chunks that share this one's summary.
    const bool merges = chunk >= kChunkTops && lane_id() == 0;
    const float earlier = merges ? kept_top : -kInfinity;
    const float top =
        warp_max(max_or_nan(earlier, max_or_nan(values.items[0].value, values.items[1].value)));
    if (lane_id() == 0) kept_top = top;
    if (!shared().row.filters().needs_row_mass) return;
    const Weights weights = weights_below(top, shared().row.filters().scale);
    float sum = merges ? kept_sum * weights.weight(earlier) : 0;
    for (const Adjusted adjusted : values.items) sum += weights.weight(adjusted.value);
    sum = warp_sum(sum);
    if (lane_id() == 0) kept_sum = sum;
  }

  /// The sum of `term(x)`, from 0 to 1, over a tile, in units of 1 / `kSumUnit`.
  template <class Term>
  static __device__ __forceinline__ std::uint32_t sum_tile(const typename Reader::Group& values,
                                                           Term term) {
    float sum = term(values[0]);
#pragma unroll
    for (int index = 1; index < kGroupSize; ++index) sum += term(values[index]);
    return warp_sum(__float2uint_rn(sum * kSumUnit));
  }

  /// Lane i has the summary of the batch's i-th tile.
  struct LaneSummary {
    float max = 0;
    float sum = 0;
  };

  /// Sums are of the weights that `scale` gives. It calls `visit(item, max)` on each tile.
  template <bool kSums, class Visit>
  __device__ __forceinline__ LaneSummary summarise_each(float scale, Visit visit) const {
    float own_max = 0;
    std::uint32_t own_sum = 0;
#pragma unroll
    for (int item = 0; item < kBatch; ++item) {
      const auto& values = loads_.groups[item];
      const float max = warp_max(values.max());
      if (lane_id() == item) own_max = max;
      if constexpr (kSums) {
        const Weights weights = weights_below(max, scale);
        const std::uint32_t sum = sum_tile(values, [&](float x) { return weights.weight(x); });
        if (lane_id() == item) own_sum = sum;
      }
      visit(item, max);
    }
    return {own_max, static_cast<float>(own_sum) * (1 / kSumUnit)};
  }

  [[nodiscard]] __device__ __forceinline__ bool has_tile(int tiles) const {
    return lane_id() < kBatch && tile_ + lane_id() < tiles;
  }

  template <bool kSums>
  __device__ __forceinline__ void summarise_batch(int tiles) const {
    const LaneSummary own = summarise_each<kSums>(shared().row.filters().scale, [](int, float) {});
    if (!has_tile(tiles)) return;
    TileSummary& summary = shared().tiles[tile_ + lane_id()];
    summary.max = own.max;
    if constexpr (kSums) summary.sum = own.sum;
  }

  /// The groups hold raw values. True if this gives the row's own summaries too.
  __device__ __forceinline__ bool summarise_extra(int tiles, bool sums) const {
    if (shared().survey.extra == sampling::Extra::kRaw) {
      return summarise_raw(tiles, !sums && shared().row.bias.data == nullptr);
    }
    if (shared().survey.extra == sampling::Extra::kNone) return false;
    summarise_for_score(tiles);
    return true;
  }

  /// A tile's own greatest value is usually the raw one, so only the others hide their tokens.
  __device__ __forceinline__ bool summarise_raw(int tiles, bool finds_own) const {
    unsigned may_differ = 0;
    const LaneSummary raw = summarise_each<true>(Weights::scale_for(1), [&](int item, float max) {
      const bool is_at_risk =
          (loads_.hidden(item) & 0xFFU) != 0 && !(loads_.groups[item].max() < max);
      may_differ |= static_cast<unsigned>(is_at_risk) << item;
    });
    float own_max = raw.max;
    may_differ = finds_own ? __reduce_or_sync(kFullWarp, may_differ) : 0;
#pragma unroll
    for (int item = 0; item < kBatch; ++item) {
      if ((may_differ >> item & 1U) == 0) continue;
      auto values = loads_.groups[item];
      values.hide(loads_.hidden(item));
      const float max = warp_max(values.max());
      if (lane_id() == item) own_max = max;
    }
    if (has_tile(tiles)) {
      shared().tiles[tile_ + lane_id()].max = own_max;
      shared().tiles[tile_ + lane_id()].extra = raw.max;
      shared().extra_sums[tile_ + lane_id()] = raw.sum;
    }
    return finds_own;
  }

  __device__ __forceinline__ void summarise_for_score(int tiles) const {
    const float scale = shared().row.filters().scale;
    const int before =
        warp_sum(__popc(loads_.bits_kept(Floor(shared().survey.target + 1), firsts())));
    std::uint32_t own_surprise = 0;
    const LaneSummary own = summarise_each<true>(scale, [&](int item, float max) {
      const Weights weights = weights_below(max, scale);
      const std::uint32_t surprise = sum_tile(loads_.groups[item], [&](float x) {
        return weights.weight(x) * surprise_of(weights.log_weight(x));
      });
      if (lane_id() == item) own_surprise = surprise;
    });
    if (!has_tile(tiles)) return;
    TileSummary& summary = shared().tiles[tile_ + lane_id()];
    summary.max = own.max;
    summary.sum = own.sum;
    summary.extra = lane_id() == 0 ? static_cast<float>(before) : 0;
    shared().extra_sums[tile_ + lane_id()] = static_cast<float>(own_surprise) * (1 / kSumUnit);
  }

  int tile_;
  TileLoads<Reader, kBatch> loads_;
};

}  // namespace logitkit::cuda
