#pragma once

// From a token's value to its weight, its mass and its score in the race.

#include <cmath>
#include <cstdint>
#include <numbers>

#include "math/bits.h"
#include "math/exponential.h"
#include "math/noise.h"
#include "math/order.h"

namespace logitkit {

/// A sum of weights in fixed point, which no order of addition can change. The largest weight is
/// 2^40, so 2^20 tokens neither overflow nor lose more than 1e-6 of the sum.
using Mass = std::uint64_t;

LOGITKIT_RULE Mass mass_of(float weight) {
  return static_cast<Mass>(static_cast<std::int64_t>(weight * 0x1p40F));
}

LOGITKIT_RULE float weight_of(Mass mass) { return static_cast<float>(mass) * 0x1p-40F; }

/// Top-p keeps a token if the mass before it is under this. It is positive: the first always stays.
LOGITKIT_RULE Mass nucleus_limit(Mass total, float top_p) {
  return static_cast<Mass>(static_cast<double>(total) * static_cast<double>(top_p)) + 1;
}

/// More than all the rounding in any sum of a row's weights.
LOGITKIT_RULE Mass mass_margin(Mass total) { return total >> 15; }

/// Whether a token is in the nucleus, given only a lower bound on the mass after it. A yes agrees
/// with the exact sum.
LOGITKIT_RULE bool surely_in_nucleus(Mass after, Mass total, Mass limit) {
  return total + mass_margin(total) - after < limit;
}

/// Added to an upper bound on scores, since the logarithms are monotonic only to rounding.
inline constexpr float kScoreSlack = 1e-3F;

/// log2 of the weights exp((x - max) / T). Halving x and max first keeps their difference finite.
struct Weights {
  float half_max;
  float scale;  ///< Finite and normal, so that the product is never NaN.

  static LOGITKIT_RULE float scale_for(float temperature) {
    return greater(lesser(2 * kLog2E / temperature, kMaxFloat), kMinNormalFloat);
  }

  static LOGITKIT_RULE Weights below(float max, float scale) {
    return {.half_max = 0.5F * max, .scale = scale};
  }

  [[nodiscard]] LOGITKIT_RULE float log_weight(float x) const {
#ifdef __CUDA_ARCH__
    return __fmaf_rn(x, 0.5F, -half_max) * scale;
#else
    return (0.5F * x - half_max) * scale;
#endif
  }

  [[nodiscard]] LOGITKIT_RULE float weight(float x) const { return weight_from_log(log_weight(x)); }

  /// The token with the least time over weight, so the greatest score, wins.
  [[nodiscard]] LOGITKIT_RULE float score(float x, float time) const {
    return log_weight(x) - log2_of(time);
  }
};

/// The distribution over the tokens from `floor` up.
struct Softmax {
  Weights weights;
  Key floor;
  float total;  ///< Their weight, at least 1; NaN if the row has no softmax.

  [[nodiscard]] LOGITKIT_RULE float probability(float x) const {
    return weights.weight(x) * (1 / total);
  }

  /// Finite if `x` is.
  [[nodiscard]] LOGITKIT_RULE float logprob(float x) const {
    const float scaled = saturate(weights.log_weight(x) * std::numbers::ln2_v<float>);
    return x == -kInfinity ? x : scaled - ::logf(total);
  }

  /// `surprise` sums weight * -log2(weight).
  [[nodiscard]] LOGITKIT_RULE float entropy(Mass surprise) const {
    return ::logf(total) + weight_of(surprise) / total * std::numbers::ln2_v<float>;
  }
};

/// A weight's -log2, kept finite so that a weight of 0 can multiply it.
LOGITKIT_RULE float surprise_of(float log_weight) { return lesser(-log_weight, 200.0F); }

/// The best token of a race so far.
struct Leader {
  Key standing = 0;  ///< Its score and id, so that a tie goes to the lower id on every path.
  float value = 0;

  [[nodiscard]] LOGITKIT_RULE float score() const {
    return standing == 0 ? -kInfinity : value_of(standing);
  }
  [[nodiscard]] LOGITKIT_RULE Key key() const { return key_of(value, token_of(standing)); }

  LOGITKIT_RULE void challenge(float score, float x, int token) {
    const Key challenger = key_of(score, token);
    if (challenger > standing) *this = {.standing = challenger, .value = x};
  }
};

/// The floor that keeps the weights from about 2^`log_weight` up.
LOGITKIT_RULE Key floor_at_log_weight(Weights weights, float log_weight) {
  return floor_at(2 * (weights.half_max + log_weight / weights.scale));
}

/// Keeps the weights that are at least `min_p` times the largest.
LOGITKIT_RULE Key min_p_floor(float max, float temperature, float min_p) {
  if (min_p == 0) return kLowestFiniteKey;
  const float half_gap = 0.5F * temperature * ::logf(min_p);
  const float least = 2.0F * (0.5F * max + half_gap);
  // Where floats are coarse beside the gap, rounding down would admit a much lighter token.
  const bool rounded_down = 0.5F * least - 0.5F * max < half_gap;
  const Key floor = floor_at(least) + (rounded_down && is_finite(least) ? Key{1} << 32 : 0);
  return lesser(floor, floor_at(max));
}

}  // namespace logitkit
