#pragma once

// Calls that want more of a row than a token, and the rules that both back ends apply to them.

#include <cstdint>

#include "math/weights.h"
#include "ops/sampler/edit.h"
#include "ops/sampler/row.h"

namespace logitkit::sampling {

enum class Goal : std::uint8_t {
  kDraw,   ///< A token, with any logprobs.
  kKeep,   ///< What the filters keep.
  kBeam,   ///< The top tokens of a beam, with no filters.
  kScore,  ///< A target's logprob and rank, and the entropy.
};

/// What a row is summarised for, besides its own values.
enum class Extra : std::uint8_t { kNone, kRaw, kScore };

struct SurveyCall : NestedCall {
  Goal goal = Goal::kDraw;
  LogprobsMode logprobs_mode = LogprobsMode::kProcessed;
  int top_count = 0;
  Grid targets;  ///< For `kScore`.
  Grid scores;   ///< For `kBeam`: added to the top logprobs.
  Table draft_probs;
  Nesting draft_probs_nesting;
  /// Whether rows are a request's tokens in turn, which `verify` gathers. Until it has, a row that
  /// is not OK holds `failure_token`.
  bool verifies = false;
  bool weighs_drafts = false;  ///< Whether there are `draft_probs`, however few.
  Grid tokens, status, logprobs, top_tokens, top_logprobs, ranks, entropy;

  [[nodiscard]] LOGITKIT_RULE bool wants_logprobs() const {
    return logprobs.present() || top_count > 0;
  }
  [[nodiscard]] LOGITKIT_RULE Extra extra() const {
    if (goal == Goal::kScore) return Extra::kScore;
    return logprobs_mode == LogprobsMode::kRaw && wants_logprobs() ? Extra::kRaw : Extra::kNone;
  }
  [[nodiscard]] LOGITKIT_RULE bool wants_processed_top() const {
    return top_count > 0 && extra() != Extra::kRaw;
  }
  /// Whether a row needs the softmax of what its filters keep.
  [[nodiscard]] LOGITKIT_RULE bool needs_softmax() const {
    return goal != Goal::kDraw || weighs_drafts || (wants_logprobs() && extra() != Extra::kRaw);
  }
};

struct VerifyCall : SurveyCall {
  Column counts, request_status;
};

LOGITKIT_RULE int failure_token(Status status) { return -1 - static_cast<int>(status); }
LOGITKIT_RULE Status status_of_token(int token) {
  return token >= 0 ? Status::kOk : static_cast<Status>(-1 - token);
}

/// What a row is given besides its logits and settings.
struct Given {
  int target = -1;   ///< The token to score, or the draft to weigh.
  float score = 0;   ///< A beam's.
  Line draft_probs;  ///< If there is a draft to weigh.
};

/// Fills `given` with the draft at a row's position, if it has one. False if its q is bad.
LOGITKIT_RULE bool read_draft(const SurveyCall& call, const void* packed, Place place,
                              Given& given) {
  if (place.position == call.positions - 1) return true;
  const std::int64_t draft =
      call.drafts.line(place.request).unpacked(packed).integer(place.position);
  if (draft < 0 || draft >= call.vocab_size) return true;
  given.target = static_cast<int>(draft);
  given.draft_probs =
      call.draft_probs_nesting.line(call.draft_probs, place.row - place.request, nullptr);
  if (given.draft_probs.data == nullptr) return false;
  const float q = given.draft_probs.real(given.target);
  return q >= 0 && is_finite(q);
}

/// Has the one pass sum the row's weights, unless top-k will leave few to sum.
LOGITKIT_RULE void ask_for_softmax(Row& row) {
  Method& filters = row.settings.filters;
  filters.needs_row_mass = !filters.greedy && filters.top_k == 0;
}

/// Fits a row that has its settings to the call's goal, which may change its status.
LOGITKIT_RULE Given adapt(const SurveyCall& call, const void* packed, Place place, Row& row) {
  Given given;
  Method& filters = row.settings.filters;
  if (call.goal == Goal::kBeam || call.goal == Goal::kScore) {
    filters = Method::of({.temperature = filters.temperature == 0 ? 1 : filters.temperature});
  }
  if (call.needs_softmax()) ask_for_softmax(row);
  if (call.weighs_drafts) row.noise.seed = verifier_seed(row.noise.seed);
  if (call.goal == Goal::kScore) {
    const std::int64_t target = call.targets.outer.unpacked(packed).integer(place.request);
    if (!is_token_or_padding(target, call.vocab_size)) row.status = Status::kInvalidArgument;
    if (target == -1) row.status = Status::kSkipped;
    given.target = static_cast<int>(target);
  } else if (call.goal == Goal::kBeam && row.status == Status::kOk) {
    given.score = call.scores.line(place.request).unpacked(packed).real(place.position);
    if (!is_finite(given.score)) row.status = Status::kInvalidArgument;
    if (given.score == -kInfinity) row.status = Status::kNoCandidate;
  } else if (call.weighs_drafts && row.status == Status::kOk &&
             !read_draft(call, packed, place, given)) {
    row.status = Status::kInvalidArgument;
  }
  return given;
}

/// The row as raw logprobs see it.
LOGITKIT_RULE Row raw_row_of(Row row) {
  row.entry_count = 0;
  row.mask.data = row.bias.data = nullptr;
  row.settings.filters = Method::of({});
  row.settings.filters.needs_row_mass = true;
  return row;
}

/// The target's distribution p beside the drafter's q, at one position.
struct Residual {
  Softmax target;
  Line draft_probs;  ///< With no data, a race is among p itself.

  /// `x` is the draft's value.
  [[nodiscard]] LOGITKIT_RULE bool accepts(int draft, float x, Noise noise) const {
    const float p = key_of(x, draft) >= target.floor ? target.probability(x) : 0;
    return uniform(noise.words(NoiseUse::kAcceptance, 0).x) * draft_probs.real(draft) < p;
  }

  /// What turns a token's score in a race among p into its score among max(p - q, 0). It is never
  /// positive, so every bound on scores holds. Nor is it -inf: if no token has p > q, all get the
  /// same, and the race is among p.
  [[nodiscard]] LOGITKIT_RULE float handicap(float x, int token) const {
    const float q = draft_probs.data != nullptr ? draft_probs.real(token) : 0;
    return q > 0 ? log2_of(greater(1 - q / target.probability(x), 0x1p-100F)) : 0;
  }
};

/// What a survey found of one row.
struct Finding {
  Status status = Status::kOk;
  int token = -1;
  float logprob = -kInfinity;
  int rank = 0;
  float entropy = 0;
};

LOGITKIT_RULE float not_a_number() { return reinterpret<float>(0x7FC00000U); }

/// Writes all of a row but its top tokens.
LOGITKIT_RULE void write_finding(const SurveyCall& call, Place place, Finding found) {
  if (found.status != Status::kOk) {
    found = {.status = found.status, .token = call.verifies ? failure_token(found.status) : -1};
    if (call.goal == Goal::kScore) {
      found.logprob = found.entropy = found.status == Status::kSkipped ? 0 : not_a_number();
    }
  }
  call.tokens.line(place.request).write(place.position, found.token);
  call.status.line(place.request).write(place.position, static_cast<int>(found.status));
  call.logprobs.line(place.request).write_real(place.position, found.logprob);
  if (call.goal != Goal::kScore) return;
  call.ranks.outer.write(place.request, found.rank);
  call.entropy.outer.write_real(place.request, found.entropy);
}

/// Where a row's top tokens go.
struct TopList {
  Column tokens, logprobs;
  int count;

  static LOGITKIT_RULE TopList of(const SurveyCall& call, Place place) {
    return {call.top_tokens.line(place.request, place.position),
            call.top_logprobs.line(place.request, place.position), call.top_count};
  }

  LOGITKIT_RULE void pad(int item) const {
    tokens.write(item, -1);
    logprobs.write_real(item, -kInfinity);
  }

  /// Writes the token that has `key`, or padding if the softmax leaves it out.
  LOGITKIT_RULE void write(int item, Key key, const Softmax& softmax, float score) const {
    const bool kept = key >= softmax.floor;
    tokens.write(item, kept ? token_of(key) : -1);
    logprobs.write_real(item, kept ? saturate(score + softmax.logprob(value_of(key))) : -kInfinity);
  }
};

/// Writes a row that has no token. Threads may share that: one takes every `step`-th item from
/// `first`.
LOGITKIT_RULE void write_empty(const SurveyCall& call, Place place, Status status, int first = 0,
                               int step = 1) {
  if (first == 0) write_finding(call, place, {.status = status});
  for (int item = first; item < call.top_count; item += step) TopList::of(call, place).pad(item);
}

}  // namespace logitkit::sampling
