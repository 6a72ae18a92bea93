#pragma once

// The nucleus of a row that is not shortlisted. It guesses a band of keys that holds the nucleus'
// end, lists it, and cuts the list. Exact sums check each guess.

#include "ops/sampler/cuda/band.cuh"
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
  return block_sum(weigh<Reader, false>(weights, floor - 1, 0).before);
}

struct NucleusTask {
  static constexpr Mass kNoLimit = Mass{1} << 62;  ///< For min-p alone.

  Weights weights;
  float max;
  Key top_k_floor;
  Key floor;   ///< Min-p's, which cuts no tie.
  Mass total;  ///< From top-k's floor up.
  Mass limit;

  /// The weight that top-p leaves out.
  [[nodiscard]] __device__ __forceinline__ float tail() const {
    return weight_of(total - lesser(limit, total));
  }

  /// The heaviest tokens, which in most rows are few, and hold the whole nucleus.
  [[nodiscard]] __device__ __forceinline__ KeyRange peak() const {
    constexpr float kLeastLogWeight = -11;
    const Key low = lesser(floor_at(max), floor_at_log_weight(weights, kLeastLogWeight));
    return {greater(low, floor), ceiling_at(max), max};
  }
};

/// Whether all the blocks of a team take part in a search. They do if it has no top-k to narrow it,
/// and share only the first pass over a flat row.
template <class Team>
__device__ __forceinline__ bool shares_search() {
  const sampling::Method& filters = shared().row.filters();
  return Team::size() > 1 && filters.needs_row_mass && (filters.top_p < 1 || filters.min_p > 0);
}

template <class Reader, class Team>
class NucleusSearch {
 public:
  /// Returns whether the peak seems to fit the shortlist, and to hold the nucleus. The tiles that
  /// lie wholly under it tell how much it leaves out.
  static __device__ __forceinline__ bool start(const NucleusTask& given) {
    constexpr float kLeastShareUnder = 1.0F / 16;  // The peak then has three tokens a tile.
    constexpr float kMostOfTail = 0.75F;
    constexpr int kCountShift = 50;  // Above all the mass that is under the peak.
    if (thread_id() == 0) task() = given;
    const Key low = given.peak().low;
    Mass both = 0;
    for_each_tile([&](int tile) {
      const TileSummary& summary = shared().tiles[tile];
      if (tile_ceiling(tile) >= low) return;
      both += Mass{1} << kCountShift;
      if (low != given.floor && shared().row.filters().needs_row_mass) {
        both += mass_of(summary.sum * given.weights.weight(summary.max));
      }
    });
    both = block_sum(both);
    const float share = __fdividef(static_cast<float>(static_cast<int>(both >> kCountShift)),
                                   static_cast<float>(row_tiles()));
    const float under = weight_of(both & ((Mass{1} << kCountShift) - 1));
    return share >= kLeastShareUnder && under <= kMostOfTail * given.tail() * share;
  }

  static __device__ __forceinline__ KeptList run(bool is_peaked) {
    const KeptList found = search(is_peaked);
    if (found.kept.floor >= task().top_k_floor) return found;
    return {{task().top_k_floor, task().total}, -1};
  }

 private:
  static constexpr int kPeak = 0;  // In place of a sample's spacing.

  /// In registers it would spill, and a pass over the row pushes spills out of the cache.
  static __device__ __forceinline__ NucleusTask& task() {
    __shared__ NucleusTask task;
    return task;
  }

  /// The guesses are the peak, a sample, and a sample that is the whole row.
  static __device__ __forceinline__ KeptList search(bool is_peaked) {
    int blocks = !is_peaked && shares_search<Team>() ? Team::size() : 1;
    int spacing = is_peaked ? kPeak : NucleusGuess<Reader>::sparsest_spacing();
#pragma unroll 1
    while (true) {
      const KeyRange range = guess(spacing);
      Band band = list_band<Reader, Team>(task().weights, range, blocks);
      if (blocks > 1) band = pool_bands<Team>(band);
      if (Team::rank() != 0) return {};
      if (KeptList found; cut(range, band, spacing == kPeak, found)) return found;
      const bool is_crowded = spacing != kPeak && band.count > 2 * kShortlistSize;
      if (spacing == 1 || is_crowded) return {count_onward(band.above, band.above_count), -1};
      spacing = spacing == kPeak ? NucleusGuess<Reader>::sparsest_spacing() : 1;
      blocks = 1;
    }
  }

  /// False unless the band holds the end.
  static __device__ __forceinline__ bool cut(KeyRange range, Band band, bool is_peak,
                                             KeptList& found) {
    // The total is rounded otherwise than the sums here. Top-p allows for five times this.
    const Mass slack = is_peak ? 0 : task().total >> 19;
    if (band.count > kShortlistSize || band.above.mass >= task().limit + slack) return false;
    found.kept = ShortlistCut(band.above, band.count, task().floor, task().limit, kLowestFiniteKey,
                              task().weights)
                     .run();
    found.listed = range.reaches_top() ? band.count : -1;
    return found.kept.mass + slack >= task().limit || range.low <= task().floor;
  }

  /// The range is empty if min-p cuts sooner.
  static __device__ __forceinline__ KeyRange guess(int spacing) {
    if (spacing == kPeak) return task().peak();
    KeyRange range{0, 0, task().max};
    if (task().limit != NucleusTask::kNoLimit) {
      const float least = value_of(task().top_k_floor);
      range = NucleusGuess<Reader>(task().weights, least, task().tail(), spacing).run(task().max);
    }
    range.low = greater(range.low, task().floor);
    range.high = greater(range.high, range.low - 1);
    return range;
  }

  /// For ties, and whatever else defeats the guesses. No later token outweighs the last one kept,
  /// which gives a number of further tokens that are surely kept too: Newton's method, from below.
  static __device__ __noinline__ Kept count_onward(Kept kept, int count) {
    const NucleusTask& given = task();
    if (kept.mass >= given.limit) {
      kept = {ceiling_at(given.max), 0};
      count = 0;
    }
#pragma unroll 1
    while (kept.mass < given.limit && kept.floor > given.floor) {
      const float last = fminf(value_of(kept.floor), given.max);
      const Mass each = greater<Mass>(mass_of(given.weights.weight(last)), 1);
      const auto vocab_size = static_cast<Mass>(shared().row.vocab_size);
      count =
          static_cast<int>(lesser(count + divide_up(given.limit - kept.mass, each), vocab_size));
      const bool takes_all = count == shared().row.vocab_size;
      kept.floor =
          greater(given.floor, takes_all ? 0 : call_find_top_k<Reader>(count, given.max).floor);
      kept.mass = mass_from<Reader>(kept.floor, given.weights);
    }
    return kept;
  }
};

}  // namespace logitkit::cuda
