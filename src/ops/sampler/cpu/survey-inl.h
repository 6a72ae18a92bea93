// All that a survey finds of one row.
#if defined(LOGITKIT_SAMPLER_SURVEY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_SURVEY_INL_H_
#undef LOGITKIT_SAMPLER_SURVEY_INL_H_
#else
#define LOGITKIT_SAMPLER_SURVEY_INL_H_
#endif

#include <algorithm>
#include <array>
#include <functional>
#include "ops/sampler/cpu/candidates-inl.h"
#include "ops/sampler/cpu/kept-inl.h"
#include "ops/sampler/survey.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

class RowSurvey {
 public:
  RowSurvey(const sampling::SurveyCall& call, sampling::Place place, const sampling::Row& row,
            sampling::Given given, const SurveySpace& space)
      : call_(call), place_(place), row_(row), given_(given), space_(space), values_(row) {}

  /// Writes the top tokens, if the row is OK.
  sampling::Finding run() {
    if (call_.extra() != sampling::Extra::kRaw) {
      return finish(summarise(row_, values_, space_.main, call_.goal == sampling::Goal::kScore));
    }
    const sampling::Row raw_row = sampling::raw_row_of(row_);
    RowValues raw_values(raw_row);
    const auto [max, raw_max] =
        summarise_both(row_, values_, space_.main, raw_row, raw_values, space_.aside);
    Softmax raw{.weights = {}, .floor = ~Key{0}, .total = sampling::not_a_number()};
    Survivors all{.tiles = space_.aside.tiles(), .list = space_.aside.list(0)};
    if (is_finite(raw_max)) {
      Weigher weigher(raw_values, space_.aside, Weights::below(raw_max, raw_row.filters().scale));
      raw = {weigher.weights(), kLowestFiniteKey, weight_of(weigher.total(all))};
    } else {
      all.tiles.size = 0;
    }
    if (call_.top_count > 0) write_top(raw_values, all, raw);
    sampling::Finding found = finish(max);
    if (found.status == Status::kOk) {
      found.logprob = raw.logprob(raw_values.open(tile_of(found.token))[found.token % kTileSize]);
    }
    return found;
  }

 private:
  sampling::Finding finish(float max) {
    sampling::Finding found{.status = sampling::status_from_max(max)};
    if (found.status != Status::kOk) return found;
    const sampling::Method& filters = row_.filters();
    const Survivors survivors = find_survivors(row_, values_, space_.main, max);
    Weigher weigher(values_, space_.main, Weights::below(max, filters.scale));
    Softmax softmax{weigher.weights(), kLowestFiniteKey, 1};
    if (call_.needs_softmax()) {
      const sampling::Kept kept =
          find_kept(filters, max, values_, survivors, weigher, space_.aside);
      softmax = {weigher.weights(), kept.floor, weight_of(kept.mass)};
    }
    if (call_.wants_processed_top()) {
      std::copy_n(survivors.tiles.values, survivors.tiles.size, space_.aside.tiles().values);
      write_top(values_, survivors, softmax);
    }
    if (call_.goal == sampling::Goal::kScore) return score(survivors, softmax);
    if (call_.goal != sampling::Goal::kDraw) return found;

    const Key winner = call_.weighs_drafts
                           ? speculate(survivors, weigher, softmax)
                           : draw_survivor(row_, values_, space_.main, survivors, weigher, max);
    return {.token = token_of(winner), .logprob = softmax.logprob(value_of(winner))};
  }

  Key speculate(const Survivors& survivors, Weigher& weigher, const Softmax& softmax) {
    const sampling::Residual residual{softmax, given_.draft_probs};
    if (const int draft = given_.target; draft >= 0) {
      const float x = value_of_token(survivors, draft);
      if (residual.accepts(draft, x, row_.noise)) return key_of(x, draft);
    }
    return Candidates(row_, values_, space_.main, survivors, weigher, &residual)
        .race(softmax.floor);
  }

  /// -inf if the token is not among the survivors.
  float value_of_token(const Survivors& survivors, int token) {
    const TokenArray list = survivors.list;
    const int* const found = std::find(list.ids, list.ids + list.size, token);
    if (found != list.ids + list.size) return list.values[found - list.ids];
    return survivors.tiles.size > 0 ? values_.open(tile_of(token))[token % kTileSize] : -kInfinity;
  }

  /// The row has no entries and no filters.
  sampling::Finding score(const Survivors& all, const Softmax& softmax) {
    const float x = value_of_token(all, given_.target);
    const Floor before(key_of(x, given_.target) + 1);
    std::size_t count = 0;
    Mass surprise = 0;
    for (int tile = 0; tile < all.tiles.size; ++tile) {
      const float log_weight = softmax.weights.log_weight(all.tiles.values[tile]);
      surprise += mass_of(space_.main.tile_sums()[tile] * surprise_of(log_weight) +
                          weight_from_log(log_weight) * space_.main.spare()[tile]);
      if (!before.keeps(all.tiles.values[tile], tile * kTileSize)) continue;
      const float* opened = values_.open(tile);
      for (int offset = 0; offset < kTileSize; offset += kLanes) {
        count += hn::CountTrue(kFloats, kept_by(before, load(opened + offset),
                                                hn::Iota(kInts, tile * kTileSize + offset)));
      }
    }
    return {.logprob = softmax.logprob(x),
            .rank = static_cast<int>(count) + 1,
            .entropy = softmax.entropy(surprise)};
  }

  /// Any tiles of the survivors are also those of `aside`.
  void write_top(RowValues& values, const Survivors& survivors, const Softmax& softmax) const {
    TokenArray list = space_.aside.list(survivors.list.size);
    std::copy_n(survivors.list.values, list.size, list.values);
    std::copy_n(survivors.list.ids, list.size, list.ids);
    if (survivors.tiles.size > 0) {
      shortlist(call_.top_count, values, space_.aside, list);
    } else if (list.size > call_.top_count) {
      keep_first(call_.top_count, list, space_.aside.spare());
    }
    std::array<Key, kMaxTopTokens> keys;
    for (int index = 0; index < list.size; ++index) {
      keys[index] = key_of(list.values[index], list.ids[index]);
    }
    std::sort(keys.begin(), keys.begin() + list.size, std::greater<>());
    const auto top = sampling::TopList::of(call_, place_);
    for (int item = 0; item < top.count; ++item) {
      top.write(item, item < list.size ? keys[item] : 0, softmax, given_.score);
    }
  }

  const sampling::SurveyCall& call_;
  sampling::Place place_;
  const sampling::Row& row_;
  sampling::Given given_;
  const SurveySpace& space_;
  RowValues values_;
};

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
