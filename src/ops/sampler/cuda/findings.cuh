#pragma once

// What a survey finds of a summarised row. Every function here is called by the whole first block.

#include "ops/sampler/cuda/choose.cuh"
#include "ops/sampler/cuda/kept.cuh"
#include "ops/sampler/cuda/kernels.h"

namespace logitkit::cuda {

using sampling::Finding;
using sampling::SurveyCall;

/// Writes the top tokens from the first `listed` keys of the sorted shortlist.
inline __device__ __noinline__ void write_top(const SurveyCall& call, sampling::Place place,
                                              int listed, Softmax softmax) {
  for_each_index(call.top_count, [&](int item) {
    sampling::write_top(call, place, item, item < listed ? shared().shortlist[item] : 0, softmax,
                        shared().survey.given.score);
  });
}

template <class Reader>
__device__ __forceinline__ void find_and_write_top(const SurveyCall& call, sampling::Place place,
                                                   float max, Softmax softmax) {
  const int listed = call_find_top_k<Reader>(call.top_count, max).listed;
  sort_shortlist(listed);
  write_top(call, place, listed, softmax);
  __syncthreads();
}

/// The softmax of the raw row. This writes its top tokens, for which the block's row and summaries
/// stand for the raw ones meanwhile.
template <class Reader>
__device__ __forceinline__ Softmax survey_raw_row(const SurveyCall& call, sampling::Place place) {
  std::uint32_t top = 0;
  for_each_tile([&](int tile) { top = greater(top, ordinal_of(shared().tiles[tile].extra)); });
  const float max = from_ordinal(block_all_reduce(top, Max{}));
  Softmax softmax{Weights::below(max, Weights::scale_for(1)), kLowestFiniteKey,
                  sampling::not_a_number()};
  if (!is_finite(max)) {
    write_top(call, place, 0, softmax);
    return softmax;
  }
  const auto trade_maxima = [](int tile) {
    TileSummary& summary = shared().tiles[tile];
    const float own = summary.max;
    summary.max = summary.extra;
    summary.extra = own;
  };
  sampling::Row& row = shared().row;
  Mass mass = 0;
  for_each_tile([&](int tile) {
    mass += mass_of(shared().extra_sums[tile] * softmax.weights.weight(shared().tiles[tile].extra));
    if (call.top_count > 0) trade_maxima(tile);
  });
  if (thread_id() == 0 && call.top_count > 0) shared().survey.adjustments.trade_with(row);
  softmax.total = weight_of(block_all_reduce(mass, Sum{}));
  if (call.top_count == 0) return softmax;
  find_and_write_top<Reader>(call, place, max, softmax);
  for_each_tile(trade_maxima);
  if (thread_id() == 0) shared().survey.adjustments.trade_with(row);
  __syncthreads();
  return softmax;
}

/// The row has no entries and no filters.
__device__ __forceinline__ Finding score_target(Softmax softmax) {
  Mass surprise = 0;
  int before = 0;
  for_each_tile([&](int tile) {
    const TileSummary summary = shared().tiles[tile];
    const float log_weight = softmax.weights.log_weight(summary.max);
    surprise += mass_of(weight_from_log(log_weight) *
                        (summary.sum * surprise_of(log_weight) + shared().extra_sums[tile]));
    before += static_cast<int>(summary.extra);
  });
  return {.logprob = softmax.logprob(value_of(shared().survey.target)),
          .rank = block_all_reduce(before, Sum{}) + 1,
          .entropy = softmax.entropy(block_all_reduce(surprise, Sum{}))};
}

/// A token's value after stage 6, or -inf if it is under `least`.
template <class Reader>
__device__ __noinline__ float value_of_token(int token, float least) {
  const sampling::Row& row = shared().row;
  bool has_entry = row.entry_count > 0 && row.slot.is_marked(token);
  for (int index = 0; row.entry_count > 0 && index < shared().drafts.count; ++index) {
    has_entry |= draft_at(index) == token;
  }
  if (!has_entry) return row.allows(token) ? Reader::value(token) : -kInfinity;
  float value = -kInfinity;
  for_each_entry<Reader>(least, [&](float x, int other) { value = other == token ? x : value; });
  return from_ordinal(block_all_reduce(ordinal_of(value), Max{}));
}

/// Weighs the position's draft, if it has one, and returns its key if it is accepted. Otherwise it
/// returns 0, and has made the row's draw a plain race among the residual, from the softmax's
/// floor.
template <class Reader>
__device__ __forceinline__ Key weigh_draft(const sampling::Residual& residual) {
  sampling::Row& row = shared().row;
  if (const int draft = shared().survey.given.target; draft >= 0) {
    const float x = value_of_token<Reader>(draft, value_of(residual.target.floor));
    if (residual.accepts(draft, x, row.noise)) return key_of(x, draft);
  }
  __syncthreads();
  if (thread_id() == 0) {
    shared().survey.residual = residual;
    row.settings.filters.top_p = 1;
    row.settings.filters.needs_row_mass = false;
  }
  __syncthreads();
  return 0;
}

__device__ __forceinline__ void write_kept(KeptRows kept, std::int64_t row, Softmax softmax) {
  if (thread_id() == 0) kept[row].softmax = softmax;
  for_each_index(round_up(row_tiles(), kWarpSize), [&](int tile) {
    const unsigned bits =
        __ballot_sync(kFullWarp, tile < row_tiles() && tile_ceiling(tile) >= softmax.floor);
    if (lane_id() == 0) kept.tiles(row)[tile / kWarpSize] = bits;
  });
}

/// Stages 7 to 11, as far as the call needs them, given what `Summariser::join` found. It writes
/// the top tokens, and leaves the key of any token drawn in `winner`.
template <class Reader>
__device__ __forceinline__ Finding survey_row(const SurveyCall& call, sampling::Place place,
                                              KeptRows kept_rows, Key best, Key& winner) {
  const sampling::Method& filters = shared().row.filters();
  const float max = value_of(best);
  Softmax softmax{Weights::below(max, filters.scale), kLowestFiniteKey, 1};
  TopK top_k;
  if (filters.greedy) {
    softmax.floor = winner = first_key<Reader>(best);
    for_each_index(call.wants_processed_top() ? call.top_count : 0, [&](int item) {
      sampling::write_top(call, place, item, item == 0 ? winner : 0, softmax, 0);
    });
  } else {
    if (filters.top_k > 0) top_k = call_find_top_k<Reader>(filters.top_k, max);
    if (call.needs_softmax()) {
      const Kept kept = find_kept<Reader>(max, top_k);
      softmax.floor = kept.floor;
      softmax.total = fmaxf(weight_of(kept.mass), 1);
    }
  }
  Finding found;
  if (call.goal == sampling::Goal::kScore) found = score_target(softmax);
  if (call.goal == sampling::Goal::kKeep) write_kept(kept_rows, place.row, softmax);
  if (call.wants_processed_top() && is_shortlisted(filters.top_k) && !filters.greedy) {
    write_top(call, place, top_k.listed, softmax);
  } else if (call.wants_processed_top() && !filters.greedy) {
    find_and_write_top<Reader>(call, place, max, softmax);
  }
  if (call.goal != sampling::Goal::kDraw) return found;

  if (call.weighs_drafts) {
    sampling::Residual residual{.target = softmax, .draft_probs = {}};
    if (const int draft = shared().survey.given.target; draft >= 0) {
      residual = sampling::Residual::at(call, place, softmax);
      if (!residual.can_weigh(draft)) return {.status = Status::kInvalidArgument};
    }
    if (!filters.greedy) winner = weigh_draft<Reader>(residual);
    top_k.floor = softmax.floor;
  }
  if (winner == 0) winner = draw_after_top_k<Reader>(max, top_k);
  found.token = token_of(winner);
  if (call.needs_softmax()) found.logprob = softmax.logprob(value_of(winner));
  return found;
}

}  // namespace logitkit::cuda
