#pragma once

// Stages 9 to 11 of a summarised row.

#include "ops/sampler/cuda/row_candidates.cuh"
#include "ops/sampler/cuda/top_k.cuh"
#include "ops/sampler/nucleus.h"

namespace logitkit::cuda {

/// Whether a draw races over the row itself, for which it needs `bound_tile_times`.
__device__ __forceinline__ bool races_over_row() {
  const sampling::Method& filters = shared().row.filters();
  return !filters.greedy && !is_shortlisted(filters.top_k);
}

template <class Reader>
__device__ __forceinline__ Key draw_from_row(float max, Key top_k_floor) {
  const sampling::Method& filters = shared().row.filters();
  RowCandidates<Reader> candidates(Weights::below(max, filters.scale), max, top_k_floor);
  return sampling::draw_from_nucleus(candidates, filters, max, candidates.first_floor());
}

template <class Reader>
__device__ __forceinline__ Key draw_from_shortlist(float max, TopK top_k) {
  const sampling::Method& filters = shared().row.filters();
  ShortlistCandidates<Reader> candidates(Weights::below(max, filters.scale));
  candidates.enter(top_k.listed, top_k.floor);
  return sampling::draw_from_nucleus(candidates, filters, max, top_k.floor);
}

/// `kInline` is for the shortlist's race, which is the usual one.
template <class Reader, bool kInline>
__device__ __forceinline__ Key draw_from_top_k(float max, TopK top_k) {
  if (is_shortlisted(shared().row.filters().top_k)) {
    return inline_if<kInline>([=] { return draw_from_shortlist<Reader>(max, top_k); });
  }
  return call_out_of_line([max, floor = top_k.floor] { return draw_from_row<Reader>(max, floor); });
}

}  // namespace logitkit::cuda
