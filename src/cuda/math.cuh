#pragma once

// Transcendental functions on a thread's floats.

#include "math/exponential.h"

namespace logitkit::cuda {

/// e^x, within 3e-7 + 7e-8 |x|. It takes a quarter of the instructions of `expf`.
__device__ __forceinline__ float quick_exp(float x) { return weight_from_log(x * kLog2E); }

/// Replaces each x by cap * tanh(x / cap), within 4 ulp.
template <Infinities kInfinities, int kCount>
__device__ __forceinline__ void softcap(float (&values)[kCount], float cap) {
  constexpr TanhSeries kSeries;
  const float inverse = __frcp_rn(cap);
  float largest = 0;
#pragma unroll
  for (const float x : values) largest = fmaxf(largest, fabsf(x));
  const auto near = [&](float x) {
    const float ratio = x * inverse;
    float factor = kSeries.terms[0];
#pragma unroll
    for (int term = 1; term < 8; ++term) factor = fmaf(factor, ratio * ratio, kSeries.terms[term]);
    return x * factor;
  };
  if (largest * inverse < 1) {  // As most logits are.
#pragma unroll
    for (float& x : values) x = near(x);
    return;
  }
#pragma unroll
  for (float& x : values) {
    const float ratio = fabsf(x * inverse);
    float deficit;
    asm("rcp.approx.ftz.f32 %0, %1;"
        : "=f"(deficit)
        : "f"(0.5F + weight_from_log(fmaf(ratio, 2 * kLog2E, -1))));
    const float capped = ratio < 1 ? near(x) : copysignf(fmaf(-cap, deficit, cap), x);
    x = kInfinities == Infinities::kStay && !is_finite(x) ? x : capped;
  }
}

}  // namespace logitkit::cuda
