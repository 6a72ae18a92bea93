#pragma once

// The nucleus of a row that is not shortlisted. It guesses a range of keys that holds the nucleus'
// end, and one pass lists the range and weighs all above it.

#include "ops/sampler/cuda/list_top.cuh"
#include "ops/sampler/cuda/nucleus_guess.cuh"
#include "ops/sampler/cuda/row_mass.cuh"

namespace logitkit::cuda {

/// What the filters keep, and how many keys the shortlist has, if they include all of that; else
/// -1.
struct KeptList {
  Kept kept;
  int listed;
};

template <class Reader>
__device__ __noinline__ Mass mass_from(Key floor, Weights weights) {
  return block_all_reduce(weigh<Reader, false>(weights, floor - 1, 0).before, Sum{});
}

struct NucleusTask {
  Weights weights;
  float max;
  Key top_k_floor;
  Key floor;   ///< Min-p's, which cuts no tie.
  Mass total;  ///< From top-k's floor up.
};

/// A team shares only the first pass over a flat row. The other blocks' results mean nothing.
template <class Reader, class Team>
class NucleusSearch : NucleusTask {
 public:
  __device__ __forceinline__ explicit NucleusSearch(NucleusTask task)
      : NucleusTask(task), limit_(nucleus_limit(total, shared().row.filters().top_p)) {}

  /// The guesses are the peak, a sample, and the whole row.
  [[nodiscard]] __device__ __forceinline__ KeptList run() const {
    constexpr int kPeak = 0;
    const bool is_flat = total >= mass_of(sampling::kPeakedWeight);
    if (!is_flat && Team::rank() != 0) return {};
    int blocks = is_flat && shared().survey.shares_search ? Team::size() : 1;
    int spacing = is_flat ? NucleusGuess<Reader>::sparsest_spacing() : kPeak;
    Listed listed{};
#pragma unroll 1
    while (true) {
      const KeyRange range = spacing == kPeak ? guess_peak() : guess_by_sample(*this, spacing);
      listed = list(range, blocks);
      if (blocks > 1) listed = pool(listed);
      if (Team::rank() != 0) return {};
      // The total is rounded otherwise than the sums here. Top-p allows for five times this.
      const Mass slack = spacing == kPeak ? 0 : total >> 19;
      if (listed.count <= kShortlistSize && listed.above.mass < limit_ + slack) {
        const Kept kept =
            ShortlistCut(listed.above, listed.count, floor, limit_, kLowestFiniteKey, weights)
                .run();
        if (kept.mass + slack >= limit_ || range.low <= floor) {
          return {kept, range.reaches_top() ? listed.count : -1};
        }
      }
      const bool is_crowded = spacing != kPeak && listed.count > 2 * kShortlistSize;
      if (spacing == 1 || is_crowded) break;
      spacing = spacing == kPeak ? NucleusGuess<Reader>::sparsest_spacing() : 1;
      blocks = 1;
    }
    const bool overshot = listed.above.mass >= limit_;
    return {count_onward(*this, overshot ? Kept{ceiling_at(max), 0} : listed.above,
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
    const Key low = lesser(floor_at(max), floor_at_log_weight(weights, kPeakLogWeight));
    return {greater(low, floor), ceiling_at(max), max};
  }

  static __device__ __noinline__ KeyRange guess_by_sample(NucleusSearch search, int spacing) {
    const float tail = weight_of(search.total - lesser(search.limit_, search.total));
    const KeyRange range =
        NucleusGuess<Reader>(search.weights, search.top_k_floor, tail, spacing).run(search.max);
    const Key low = greater(range.low, search.floor);
    return {low, greater(range.high, low - 1), search.max};
  }

  /// Each of the `blocks` opens the tiles that it summarised, which its L1 may still hold.
  [[nodiscard]] __device__ __forceinline__ Listed list(KeyRange range, int blocks) const {
    const KeyCollector collector(shared().shortlist, kShortlistSize);
    const Floor higher(range.high + 1);
    Mass mass = 0;
    int above = 0;
    const int tiles = queue_tiles([&](int tile) {
      return tile_ceiling(tile) >= range.low &&
             (tile / Reader::kBatch & (blocks - 1)) == Team::rank();
    });
    open_tiles<Reader>(tiles, [&](auto& batch) {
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
        for (int index = 0; index < kGroupSize; ++index) sum += weights.weight(values[index]);
        mass += mass_of(sum);
      }
    });
    if (Team::rank() == 0) {
      for_each_entry<Reader>(value_of(range.low), [&](float x, int token) {
        const Key key = key_of(x, token);
        if (key > range.high) mass += mass_of(weights.weight(x));
        range.sort(key, above, [&](Key inside) { collector.add(inside); });
      });
    }
    Listed listed{
        .above = {range.high + 1, 0}, .above_count = 0, .count = collector.finish_hits<Reader>()};
    __syncthreads();
    if (range.reaches_top()) return listed;
    listed.above.mass = block_all_reduce(mass, Sum{});
    listed.above_count = block_all_reduce(above, Sum{});
    return listed;
  }

  /// Adds the other blocks' lists to the first one's. They wait until it has read them.
  static __device__ __noinline__ Listed pool(Listed own) {
    __shared__ Listed offered;
    if (thread_id() == 0) offered = own;
    Team::arrive();
    Team::wait();
    if (Team::rank() != 0) {
      Team::arrive();
      Team::wait();
      return own;
    }
    const auto of_lane = [](const auto& field) {
      return lane_id() < Team::size() ? Team::read(field, lane_id()) : 0;
    };
    const int count = of_lane(offered.count);
    const Listed all{.above = {own.above.floor, warp_reduce(of_lane(offered.above.mass), Sum{})},
                     .above_count = warp_reduce(of_lane(offered.above_count), Sum{}),
                     .count = warp_reduce(count, Sum{})};
    const int block = warp_id() & (Team::size() - 1);
    Key* const to = shared().shortlist + warp_reduce(lane_id() < block ? count : 0, Sum{});
    const int end =
        block > 0 && all.count <= kShortlistSize ? __shfl_sync(kFullWarp, count, block) : 0;
    const int threads = kDrawThreads / Team::size();
#pragma unroll 1
    for (int index = warp_id() / Team::size() * kWarpSize + lane_id(); index < end;
         index += threads) {
      to[index] = Team::read(shared().shortlist[index], block);
    }
    __syncthreads();
    Team::arrive();
    return all;
  }

  /// For ties, and whatever else defeats the guesses. No later token outweighs the last one kept,
  /// which gives a number of further tokens that are surely kept too: Newton's method, from below.
  static __device__ __noinline__ Kept count_onward(NucleusSearch search, Kept kept, int count) {
    const auto vocab_size = static_cast<Mass>(shared().row.vocab_size);
#pragma unroll 1
    while (kept.mass < search.limit_ && kept.floor > search.floor) {
      const float last = fminf(value_of(kept.floor), search.max);
      const Mass each = greater<Mass>(mass_of(search.weights.weight(last)), 1);
      count =
          static_cast<int>(lesser(count + divide_up(search.limit_ - kept.mass, each), vocab_size));
      const bool takes_all = count == shared().row.vocab_size;
      kept.floor = greater(search.floor,
                           takes_all ? 0 : call_find_top_k<Reader>(count, search.max).floor);
      kept.mass = mass_from<Reader>(kept.floor, search.weights);
    }
    return kept;
  }

  Mass limit_;
};

template <class Reader, class Team>
__device__ __noinline__ KeptList search_nucleus(NucleusTask task) {
  return NucleusSearch<Reader, Team>(task).run();
}

}  // namespace logitkit::cuda
