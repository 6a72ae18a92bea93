#pragma once

// What follows a matrix product, as functors for host and device code. This header needs no other
// part of logitkit. `linear` computes with the very same definitions.

#include <cmath>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define LOGITKIT_FUNCTOR __host__ __device__ __forceinline__
#else
#define LOGITKIT_FUNCTOR inline __attribute__((always_inline))
#endif

namespace logitkit {

enum class Activation : std::uint8_t {
  kNone,
  kRelu,      ///< max(z, 0); NaN stays.
  kSilu,      ///< z / (1 + e^-z)
  kGeluTanh,  ///< z / 2 * (1 + tanh(sqrt(2 / pi) * (z + 0.044715 z^3)))
  kGelu,      ///< z / 2 * (1 + erf(z / sqrt(2)))
};

namespace epilogue {
namespace detail {

// With * and + and -, these are all that the formulas need. A vector type brings its own.

LOGITKIT_FUNCTOR float fused(float a, float b, float c) { return ::fmaf(a, b, c); }

LOGITKIT_FUNCTOR float magnitude(float x) { return ::fabsf(x); }

LOGITKIT_FUNCTOR float if_negative(float x, float then, float otherwise) {
  return x < 0 ? then : otherwise;
}

LOGITKIT_FUNCTOR float power_of_two(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return ::exp2f(x);
#endif
}

LOGITKIT_FUNCTOR float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

inline constexpr float kMinusLog2E = -1.44269504F;  // NOLINT(modernize-use-std-numbers): C++17.

/// z / (1 + 2^exponent). Unlike 1 + tanh, it keeps its relative accuracy where it is tiny.
template <class Real>
LOGITKIT_FUNCTOR Real gated(const Real& z, const Real& exponent) {
  return z * reciprocal(Real{1} + power_of_two(exponent));
}

/// The normal distribution's mass above `size`, which is not negative: e^(-size^2 / 2) t P(t), for
/// t = 1 / (1 + c size). P is fitted to a relative 1.3e-7, up to where the mass underflows.
template <class Real>
LOGITKIT_FUNCTOR Real normal_tail(const Real& size) {
  const Real t = reciprocal(fused(size, Real{0.3015625F}, Real{1}));
  Real sum = fused(Real{0.0360632464F}, t, Real{-0.156148419F});
  sum = fused(fused(sum, t, Real{0.200181738F}), t, Real{-0.0488971137F});
  sum = fused(fused(sum, t, Real{0.126247615F}), t, Real{0.101005495F});
  sum = fused(fused(sum, t, Real{0.121289849F}), t, Real{0.120257527F});
  return sum * t * power_of_two(size * size * Real{kMinusLog2E / 2});
}

}  // namespace detail

/// base + scale * term, with one rounding.
template <class Real>
LOGITKIT_FUNCTOR Real add_scaled(const Real& base, float scale, const Real& term) {
  using detail::fused;
  return fused(Real{scale}, term, base);
}

/// `Real` is float.
template <Activation kActivation, class Real>
LOGITKIT_FUNCTOR Real activate(const Real& z) {
  using detail::fused;
  using detail::if_negative;
  using detail::magnitude;
  if constexpr (kActivation == Activation::kRelu) {
    return if_negative(z, Real{0}, z);
  } else if constexpr (kActivation == Activation::kSilu) {
    return detail::gated(z, z * Real{detail::kMinusLog2E});
  } else if constexpr (kActivation == Activation::kGeluTanh) {
    constexpr float kSlope = 2 * 0.797884561F * detail::kMinusLog2E;  // With sqrt(2 / pi).
    return detail::gated(z, z * fused(z * z, Real{0.044715F * kSlope}, Real{kSlope}));
  } else if constexpr (kActivation == Activation::kGelu) {
    const Real tail = detail::normal_tail(magnitude(z));
    return z * if_negative(z, tail, Real{1} - tail);
  } else {
    return z;
  }
}

/// act(alpha * sum + bias).
template <Activation kActivation>
struct WithBias {
  float alpha = 1;

  [[nodiscard]] LOGITKIT_FUNCTOR bool reads_source() const { return true; }

  LOGITKIT_FUNCTOR float operator()(float sum, float bias) const {
    return activate<kActivation>(add_scaled(bias, alpha, sum));
  }
};

/// act(alpha * sum + beta * c).
template <Activation kActivation>
struct WithScaledSource {
  float alpha = 1;
  float beta = 0;

  /// If false, `c` need not be loaded: it is ignored, even if it is NaN.
  [[nodiscard]] LOGITKIT_FUNCTOR bool reads_source() const { return beta != 0; }

  LOGITKIT_FUNCTOR float operator()(float sum, float c = 0) const {
    const float z = add_scaled(0.0F, alpha, sum);
    return activate<kActivation>(reads_source() ? add_scaled(z, beta, c) : z);
  }
};

using Bias = WithBias<Activation::kNone>;
using BiasRelu = WithBias<Activation::kRelu>;
using BiasSilu = WithBias<Activation::kSilu>;
using BiasGelu = WithBias<Activation::kGeluTanh>;
using Default = WithScaledSource<Activation::kNone>;
using DefaultRelu = WithScaledSource<Activation::kRelu>;
using DefaultSilu = WithScaledSource<Activation::kSilu>;
using DefaultGelu = WithScaledSource<Activation::kGeluTanh>;

/// What generic code needs to know of a tag.
template <class Tag>
struct Traits {
  static_assert(!std::is_same_v<Tag, Tag>,
                "unknown epilogue tag: use logitkit::epilogue::Bias, BiasRelu, BiasSilu, BiasGelu, "
                "Default, DefaultRelu, DefaultSilu or DefaultGelu");
};

template <class Tag>
struct Traits<const Tag> : Traits<Tag> {};

template <class Tag>
struct Traits<Tag&> : Traits<Tag> {};

template <Activation kOf>
struct Traits<WithBias<kOf>> {
  static constexpr Activation kActivation = kOf;
  static constexpr bool kHasBias = true;
};

template <Activation kOf>
struct Traits<WithScaledSource<kOf>> {
  static constexpr Activation kActivation = kOf;
  static constexpr bool kHasBias = false;
};

}  // namespace epilogue
}  // namespace logitkit
