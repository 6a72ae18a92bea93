#pragma once

// Stages 7 to 10 for a call that needs all that they keep, and not just a token.

#include "ops/sampler/cuda/nucleus_search.cuh"

namespace logitkit::cuda {

/// A greedy row's token. Its key is also left as the whole shortlist.
template <class Reader>
__device__ __forceinline__ Key list_first(Key best) {
  const Key first = first_key<Reader>(best);
  if (thread_id() == 0) shared().shortlist[0] = first;
  __syncthreads();
  return first;
}

/// For a row that is not greedy. If `shares_search`, all the blocks call this, but only the first
/// one's result counts. With no top-k, they call `on_peak()` if they expect to list the nucleus.
template <class Reader, class Team, class OnPeak>
__device__ __forceinline__ KeptList find_kept(float max, TopK top_k, OnPeak on_peak) {
  const sampling::Method& filters = shared().row.filters();
  const Weights weights = Weights::below(max, filters.scale);
  const Key by_min_p = min_p_floor(max, filters.temperature, filters.min_p);
  const Key floor = greater(top_k.floor, by_min_p);
  if (is_shortlisted(filters.top_k)) {
    return {ShortlistCut({~Key{0}, 0}, top_k.listed, floor, 0, top_k.floor, weights).run(),
            top_k.listed};
  }
  const Mass total = filters.top_k > 0
                         ? mass_from<Reader>(filters.top_p == 1 ? floor : top_k.floor, weights)
                         : whole_row_mass<Reader>(weights);
  if (filters.top_p == 1 && (filters.top_k > 0 || filters.min_p == 0)) return {{floor, total}, -1};
  const Mass limit =
      filters.top_p < 1 ? nucleus_limit(total, filters.top_p) : NucleusTask::kNoLimit;
  const bool is_peaked =
      NucleusSearch<Reader, Team>::start({weights, max, top_k.floor, by_min_p, total, limit});
  if (is_peaked && filters.top_k == 0) on_peak();
  if (is_peaked && Team::rank() != 0) return {};
  return NucleusSearch<Reader, Team>::run(is_peaked);
}

/// The first token's weight is 1, whatever the rounding of a sum.
__device__ __forceinline__ float total_weight(Kept kept) { return fmaxf(weight_of(kept.mass), 1); }

}  // namespace logitkit::cuda
