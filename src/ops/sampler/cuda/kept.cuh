#pragma once

// Stages 9 and 10 for a call that needs all that they keep, and not just a token.

#include "ops/sampler/cuda/nucleus_search.cuh"

namespace logitkit::cuda {

/// For a row that is not greedy.
template <class Reader, class Team>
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
  const KeptList found = search_nucleus<Reader, Team>({weights, max, top_k.floor, by_min_p, total});
  return found.kept.floor >= top_k.floor ? found : KeptList{{top_k.floor, total}, -1};
}

}  // namespace logitkit::cuda
