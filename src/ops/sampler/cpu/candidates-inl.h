// The race and the test that `draw_from_nucleus` asks for.
#if defined(LOGITKIT_SAMPLER_CANDIDATES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_CANDIDATES_INL_H_
#undef LOGITKIT_SAMPLER_CANDIDATES_INL_H_
#else
#define LOGITKIT_SAMPLER_CANDIDATES_INL_H_
#endif

#include "math/noise.h"
#include "math/weights.h"
#include "ops/sampler/cpu/mass-inl.h"
#include "ops/sampler/nucleus.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

class Candidates {
 public:
  /// With a `residual`, it races among that.
  Candidates(const sampling::Row& row, RowValues& values, const Workspace& workspace,
             const Survivors& survivors, Weigher& weigher,
             const sampling::Residual* residual = nullptr)
      : values_(values),
        weigher_(weigher),
        residual_(residual),
        tiles_(survivors.tiles),
        list_(survivors.list),
        spare_(workspace.spare()),
        noise_(row.noise),
        weights_(weigher.weights()) {
    if (row.filters().top_p == 1) return;
    total_ = weigher.total(survivors);
    limit_ = nucleus_limit(total_, row.filters().top_p);
  }

  bool in_nucleus(Key key) {
    return surely_in_nucleus(weigher_.tiles_under(tiles_, value_of(key)), total_, limit_) ||
           weigher_.from({tiles_, list_}, Floor(key + 1), limit_) < limit_;
  }

  /// Each item's score is bounded by its value and its tile's time. Items are taken in bands of
  /// falling bounds, until the leader's score is above all that are left.
  Key race(Key floor) {
    keep_from(floor, list_);
    const Floor parts(floor);
    const int items = tiles_.size + list_.size;
    bound_scores(list_.values - tiles_.size, list_.ids - tiles_.size, items, parts, spare_);
    Leader leader;
    while (true) {
      const float top = max_of(spare_, items);
      if (top <= leader.score()) return leader.key();
      constexpr float kBand = 1.5F;
      const Floor band(floor_at(greater(top - kBand, leader.score())));
      for_each_kept({spare_, list_.ids - tiles_.size, items}, band, [&](int item) HWY_ATTR {
        if (spare_[item] >= leader.score()) race_item(item, parts, leader);
        spare_[item] = -kInfinity;
        return true;
      });
    }
  }

 private:
  HWY_INLINE void enter(float x, int token, float time, Leader& leader) const {
    const float handicap = residual_ != nullptr ? residual_->handicap(x, token) : 0;
    leader.challenge(weights_.score(x, time) + handicap, x, token);
  }

  /// A plain loop over the shared rules, which the compiler vectorises for each instruction set.
  HWY_NOINLINE void bound_scores(const float* HWY_RESTRICT values, const int* HWY_RESTRICT ids,
                                 int count, Floor floor, float* HWY_RESTRICT bounds) const {
    const Noise noise = noise_;
    const Weights weights = weights_;
    for (int index = 0; index < count; ++index) {
      const float bound = weights.log_weight(values[index]) -
                          noise.log_time_bound(tile_of(ids[index])) + kScoreSlack;
      bounds[index] = floor.keeps(values[index], ids[index]) ? bound : -kInfinity;
    }
  }

  void race_item(int item, Floor floor, Leader& leader) {
    if (item >= tiles_.size) {
      const float x = list_.values[item - tiles_.size];
      const int token = list_.ids[item - tiles_.size];
      enter(x, token, noise_.of_token(token), leader);
      return;
    }
    const float* opened = values_.open(item);
    const Earliest tile = noise_.of_tile(item);
    // Until there is a leader nothing can be ruled out, so the heaviest token goes first.
    if (leader.standing == 0) race_tokens(item, opened, tile, tiles_.values[item], floor, leader);
    race_tokens(item, opened, tile, greater(floor.value, least_to_beat(leader, tile.time)), floor,
                leader);
  }

  /// No token under this value beats `leader` with a time of `time` or later.
  [[nodiscard]] float least_to_beat(const Leader& leader, float time) const {
    const double log_weight = double{leader.score()} + log2_of(time) - kScoreSlack;
    const double least = 2 * (log_weight / weights_.scale + weights_.half_max);
    return static_cast<float>(greater<double>(lesser<double>(least, kMaxFloat), -kMaxFloat));
  }

  void race_tokens(int tile, const float* opened, Earliest earliest, float least, Floor floor,
                   Leader& leader) const {
    int known_group = -1;
    Earliest group{};
    float log_group_time = 0;
    for_each_from(opened, least, [&](int offset) HWY_ATTR {
      const int token = tile * kTileSize + offset;
      const float x = opened[offset];
      if (!floor.keeps(x, token)) return;
      if (group_of(token) != known_group) {
        known_group = group_of(token);
        group = noise_.of_group(known_group, earliest);
        log_group_time = log2_of(group.time);
      }
      if (weights_.log_weight(x) - log_group_time + kScoreSlack < leader.score()) return;
      enter(x, token, noise_.of_token(token, group), leader);
    });
  }

  RowValues& values_;
  Weigher& weigher_;
  const sampling::Residual* residual_;
  TokenArray tiles_;
  TokenArray list_;
  float* spare_;
  Noise noise_;
  Weights weights_;
  Mass total_ = 0;
  Mass limit_ = 0;
};

/// Stages 9 to 11. Returns the winner's key. It may drop tokens from the survivors' list.
inline Key draw_survivor(const sampling::Row& row, RowValues& values, const Workspace& workspace,
                         const Survivors& survivors, Weigher& weigher, float max) {
  if (row.filters().greedy) return survivors.floor;
  Candidates candidates(row, values, workspace, survivors, weigher);
  return sampling::draw_from_nucleus(candidates, row.filters(), max, kLowestFiniteKey);
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
