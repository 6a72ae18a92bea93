#pragma once

// What a survey finds of a summarised row. Every function here is called by a whole block. Each
// part that only some calls need is a function of its own: jumping over code costs a miss in the
// instruction cache.

#include "ops/sampler/cuda/choose.cuh"
#include "ops/sampler/cuda/kept.cuh"
#include "ops/sampler/cuda/sort.cuh"

namespace logitkit::cuda {

using sampling::Finding;

/// Writes the top tokens, which are among the shortlist's `listed` keys or, if that is -1, yet to
/// be found. It ends with a barrier.
template <class Reader>
__device__ __noinline__ void write_top(int listed, float max, Softmax softmax) {
  const sampling::TopList top = shared().survey.top;
  const float score = shared().survey.given.score;
  if (listed < 0) {
    const TopK found = list_top<Reader>(top.count, max, false);
    listed = found.listed > kFinalistCount ? drop_under(found.floor, found.listed) : found.listed;
  }
  if (listed <= kFinalistCount) {
    const Ranked own = rank_own_key(shared().shortlist, listed);
    if (own.is_speaker && own.before < top.count) top.write(own.before, own.key, softmax, score);
    for_each_index(top.count - listed, [&](int item) { top.pad(listed + item); });
  } else {
    sort_shortlist(listed);
    for_each_index(top.count, [&](int item) {
      top.write(item, item < listed ? shared().shortlist[item] : 0, softmax, score);
    });
  }
  __syncthreads();
}

/// The softmax of the raw row, and its top tokens if `writes_top`. For those, the block's row and
/// summaries stand for the raw ones meanwhile.
template <class Reader>
__device__ __forceinline__ Softmax survey_raw_row(bool writes_top) {
  std::uint32_t greatest = 0;
  for_each_tile(
      [&](int tile) { greatest = greater(greatest, ordinal_of(shared().tiles[tile].extra)); });
  const float max = from_ordinal(block_max(greatest));
  const Weights weights = Weights::below(max, Weights::scale_for(1));
  const auto trade_maxima = [](int tile) {
    TileSummary& summary = shared().tiles[tile];
    const float own = summary.max;
    summary.max = summary.extra;
    summary.extra = own;
  };
  Mass mass = 0;
  for_each_tile([&](int tile) {
    mass += mass_of(shared().extra_sums[tile] * weights.weight(shared().tiles[tile].extra));
    if (writes_top) trade_maxima(tile);
  });
  Adjustments& adjustments = shared().survey.adjustments;
  if (thread_id() == 0 && writes_top) adjustments = Adjustments{}.swap_into(shared().row);
  const float total = weight_of(block_sum(mass));
  const Softmax softmax{weights, kLowestFiniteKey,
                        is_finite(max) ? total : sampling::not_a_number()};
  if (!writes_top) return softmax;
  write_top<Reader>(is_finite(max) ? -1 : 0, max, softmax);
  for_each_tile(trade_maxima);
  if (thread_id() == 0) adjustments.swap_into(shared().row);
  __syncthreads();
  return softmax;
}

/// The row has no entries and no filters.
inline __device__ __noinline__ Finding score_target(Softmax softmax) {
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
          .rank = block_sum(before) + 1,
          .entropy = softmax.entropy(block_sum(surprise))};
}

/// A token's value after stage 6, or -inf if it is under `least`.
template <class Reader>
__device__ __forceinline__ float value_of_token(int token, float least) {
  const sampling::Row& row = shared().row;
  bool has_entry = row.entry_count > 0 && row.slot.is_marked(token);
  for (int index = 0; row.entry_count > 0 && index < shared().drafts.count; ++index) {
    has_entry |= draft_at(index) == token;
  }
  if (!has_entry) return row.allows(token) ? Reader::value(token) : -kInfinity;
  float value = -kInfinity;
  for_each_entry<Reader>(least, [&](float x, int other) { value = other == token ? x : value; });
  return block_max(value);
}

/// Weighs the position's draft, if it has one, and returns its key if it is accepted. Otherwise it
/// returns 0, and has made the row's draw a plain race among the residual, from the softmax's
/// floor.
template <class Reader>
__device__ __noinline__ Key weigh_draft(Softmax softmax) {
  sampling::Row& row = shared().row;
  SurveyState& survey = shared().survey;
  const int draft = survey.given.target;
  if (draft >= 0) {
    const float x = value_of_token<Reader>(draft, value_of(softmax.floor));
    if (sampling::Residual{softmax, survey.given.draft_probs}.accepts(draft, x, row.noise)) {
      return key_of(x, draft);
    }
  }
  __syncthreads();
  if (thread_id() == 0) {
    survey.races_residual = draft >= 0;
    survey.softmax = softmax;
    row.settings.filters.top_p = 1;
    row.settings.filters.needs_row_mass = false;
  }
  __syncthreads();
  return 0;
}

/// Stages 7 to 11, as far as the call needs them, given what `Summariser::join` found. It writes
/// the top tokens, and leaves the key of any token drawn in `winner`.
template <class Reader>
__device__ __forceinline__ Finding survey_row(const sampling::SurveyCall& call, Key best,
                                              Key& winner) {
  const sampling::Method& filters = shared().row.filters();
  const float max = value_of(best);
  TopK top_k;
  KeptList found{{kLowestFiniteKey, mass_of(1)}, 1};
  if (filters.greedy) {
    found.kept.floor = winner = call_out_of_line([best] { return list_first<Reader>(best); });
  } else {
    if (filters.top_k > 0) top_k = list_top<Reader>(filters.top_k, max, true);
    if (call.needs_softmax()) {
      found = call_out_of_line([=] { return find_kept<Reader, LoneBlock>(max, top_k, [] {}); });
    }
  }
  const Softmax softmax{Weights::below(max, filters.scale), found.kept.floor,
                        total_weight(found.kept)};
  Finding finding;
  if (call.goal == sampling::Goal::kScore) finding = score_target(softmax);
  if (call.wants_processed_top()) write_top<Reader>(found.listed, max, softmax);
  if (call.goal != sampling::Goal::kDraw) return finding;
  if (call.weighs_drafts && !filters.greedy) {
    winner = weigh_draft<Reader>(softmax);
    top_k.floor = softmax.floor;
  }
  if (winner == 0) winner = draw_from_top_k<Reader, Reader::kIsRoomy>(max, top_k);
  finding.token = token_of(winner);
  if (call.needs_softmax()) finding.logprob = softmax.logprob(value_of(winner));
  return finding;
}

}  // namespace logitkit::cuda
