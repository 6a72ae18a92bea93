#pragma once

// What both back ends know of the exponential, and of the tanh that is built on it.

#include <cmath>
#include <numbers>

#include "math/bits.h"

namespace logitkit {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

/// 2 to a power. On a GPU, results under 2^-126 are 0.
LOGITKIT_RULE float weight_from_log(float log_weight) {
#ifdef __CUDA_ARCH__
  float weight;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weight) : "f"(log_weight));
  return weight;
#else
  return ::exp2f(log_weight);
#endif
}

/// What cap * tanh(x / cap) makes of an infinite x.
enum class Infinities : std::uint8_t { kSaturate, kStay };

/// With r = x / cap, the softcap is x * P(r^2) while r^2 is under 1, and else cap - cap / (1/2 +
/// 2^(2 |r| log2(e) - 1)). Each form shrinks the rounding errors of r, which cap * tanh(r) would
/// pass on whole. These are the terms of P, highest first; it is within 6e-9 of tanh(r) / r.
struct TanhSeries {
  float terms[8] = {-0.00035844653F, 0.00230134698F, -0.00794608425F, 0.0214866437F,
                    -0.0538797975F,  0.133323446F,   -0.333332956F,   1.0F};
};

}  // namespace logitkit
