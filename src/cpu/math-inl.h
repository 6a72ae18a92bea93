// Transcendental functions on float vectors. Highway includes this once an instruction set.
#if defined(LOGITKIT_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_CPU_MATH_INL_H_
#undef LOGITKIT_CPU_MATH_INL_H_
#else
#define LOGITKIT_CPU_MATH_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>

#include "cpu/vector-inl.h"
#include "math/exponential.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

/// A number as two factors, so that a sum can fuse their multiplication.
struct Power {
  Floats fraction;
  Floats whole;

  [[nodiscard]] HWY_INLINE Floats value() const { return hn::Mul(fraction, whole); }
};

/// The polynomial with these terms, highest first.
template <std::size_t kCount>
HWY_INLINE Floats polynomial(Floats x, const float (&terms)[kCount]) {
  Floats sum = splat(terms[0]);
  HWY_UNROLL(8)
  for (std::size_t term = 1; term < kCount; ++term) sum = hn::MulAdd(sum, x, splat(terms[term]));
  return sum;
}

inline constexpr float kWholeRounder = 0x1.8p23F + 127;  // To integers, with the exponent's bias.
inline constexpr float kWholeExactSeries[] = {
    0.00138144742F, 0.0083687827F, 0.0416683927F, 0.166665196F, 0.49999994F, 1, 1};

HWY_INLINE Floats whole_power_at(Floats rounded) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, rounded)));
}

// Every exponential rounds its power of two to a step, by adding `kRounder`, which leaves the step
// in the low bits. `power_at` gives 2 to that step, and a series does the rest. The quick series is
// for 2^x, within 6e-7; the exact one is for e^x, within 5e-9.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
inline constexpr float kRounder = 0x1.8p19F;  // To sixteenths.
inline constexpr float kQuickSeries[] = {0.240234303F, 0.693187833F, 1};
inline constexpr float kExactSeries[] = {0.166667193F, 0.50001651F, 1, 1};

HWY_INLINE Floats power_at(Floats rounded) {
  // One register holds 2^(i / 16). The table's bits are less i << 19, which the exponent adds back.
  HWY_ALIGN static constexpr std::int32_t kSixteenths[] = {
      0x3F800000, 0x3F7DAAC3, 0x3F7B95C2, 0x3F79C3D3, 0x3F7837F0, 0x3F76F532,
      0x3F75FED7, 0x3F75583F, 0x3F7504F3, 0x3F7508A4, 0x3F75672A, 0x3F76248C,
      0x3F7744FD, 0x3F78CCDF, 0x3F7AC0C7, 0x3F7D257D};
  const Ints steps = hn::BitCast(kInts, rounded);
  // The instruction ignores an index's high bits, which Highway does not promise.
  const Ints root{_mm512_permutexvar_epi32(steps.raw, hn::Load(kInts, kSixteenths).raw)};
  return hn::BitCast(kFloats, hn::Add(root, hn::ShiftLeft<19>(steps)));
}
#else
inline constexpr float kRounder = kWholeRounder;
inline constexpr float kQuickSeries[] = {0.00132647273F, 0.00967151299F, 0.0555073358F,
                                         0.240222424F,   0.693147004F,   1};
inline constexpr const auto& kExactSeries = kWholeExactSeries;

HWY_INLINE Floats power_at(Floats rounded) { return whole_power_at(rounded); }
#endif

/// 2^x for x from -126 to 0, and exactly 1 at 0. Highway's own Exp takes over twice as long.
HWY_INLINE Power exp2_in_range(Floats x) {
  const Floats rounded = hn::Add(x, splat(kRounder));
  const Floats rest = hn::Sub(x, hn::Sub(rounded, splat(kRounder)));
  return {polynomial(rest, kQuickSeries), power_at(rounded)};
}

/// Weights stop at this power of two, which keeps sums clear of subnormals.
inline constexpr float kLeastExponent = -100;
inline constexpr float kLeastWeight = 0x1p-100F;

/// The greater of two numbers that are not positive. It compares their bits, on the ports that the
/// multiplications leave free.
HWY_INLINE Floats at_least(Floats x, float least) {
  const hn::RebindToUnsigned<FloatTag> words;
  return hn::BitCast(kFloats, hn::Min(hn::BitCast(words, x), hn::BitCast(words, splat(least))));
}

HWY_INLINE Floats exp2_of_nonpositive(Floats x) {
  return exp2_in_range(at_least(x, kLeastExponent)).value();
}

inline constexpr float kTanhSaturated = 10;  // tanh is 1 in f32 before this.

/// Below this, e^x is under 2^-126. Down to it, the step is no less than -126.
inline constexpr float kLeastLog = -87.35F;

/// e^x for x up to 0, within 2e-6. Results under 2^-126 are 0.
HWY_INLINE Floats exp_of_nonpositive(Floats x) {
  const Floats rounded = hn::MulAdd(x, splat(kLog2E), splat(kRounder));
  const Floats rest = hn::MulSub(x, splat(kLog2E), hn::Sub(rounded, splat(kRounder)));
  const Floats fraction = polynomial(rest, kQuickSeries);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Highway has no "not less", which spares a NaN and lets the multiplication do the zeroing.
  const __mmask16 stays = _mm512_cmp_ps_mask(x.raw, splat(kLeastLog).raw, _CMP_NLT_UQ);
  return Floats{_mm512_maskz_mul_ps(stays, fraction.raw, power_at(rounded).raw)};
#else
  return hn::IfThenZeroElse(hn::Lt(x, splat(kLeastLog)), hn::Mul(fraction, power_at(rounded)));
#endif
}

/// e^x / 2^`lowered`, within 2 ulp while that is a normal number. `lowered` is a whole number.
HWY_INLINE Power exact_exp(Floats x, Floats lowered) {
  // ln 2 in two parts, the first so short that its product with any step is exact.
  constexpr float kHigh = 0.693359375F;
  constexpr float kLow = -2.12194440e-4F;
  const Floats rounder = hn::Sub(splat(kRounder), lowered);
  const Floats rounded = hn::MulAdd(x, splat(kLog2E), rounder);
  const Floats step = hn::Sub(rounded, rounder);
  const Floats rest = hn::NegMulAdd(step, splat(kLow), hn::NegMulAdd(step, splat(kHigh), x));
  return {polynomial(rest, kExactSeries), power_at(rounded)};
}

/// e^x for any x, within 2 ulp. Results under 2^-126 are 0.
HWY_INLINE Floats exp(Floats x) {
  constexpr float kOverflowing = 88.9F;
  // The step may be 128, which no float holds, so large results are made as halves and doubled.
  const Lanes is_large = hn::Gt(x, splat(-kLeastLog));
  const Power power = exact_exp(at_most(x, kOverflowing), hn::IfThenElseZero(is_large, splat(1)));
  const Floats part = hn::IfThenZeroElse(hn::Lt(x, splat(kLeastLog)), power.value());
  return hn::IfThenElse(is_large, hn::Add(part, part), part);
}

/// The same in place. One branch spares the vectors the care for the ends of the range.
template <std::size_t kCount>
HWY_INLINE void exp(Floats (&values)[kCount]) {
  if (HWY_LIKELY(all_under(values, -kLeastLog,
                           [](Floats x) LOGITKIT_INLINE_LAMBDA { return hn::Abs(x); }))) {
    HWY_UNROLL(4)
    for (Floats& x : values) x = exact_exp(x, splat(0)).value();
  } else {
    HWY_UNROLL(4)
    for (Floats& x : values) x = exp(x);
  }
}

/// Within 3 ulp, as m / (m + 2) for m = e^(2x) - 1. A table's roots would be too coarse for m.
HWY_INLINE Floats tanh(Floats x) {
  // Of (e^(2r) - 1) / r.
  constexpr const auto& kOf = kWholeExactSeries;
  constexpr float kSeries[] = {64 * kOf[0], 32 * kOf[1], 16 * kOf[2], 8 * kOf[3], 4 * kOf[4], 2};
  const Floats size = at_most(hn::Abs(x), kTanhSaturated);
  const Floats rounded = hn::MulAdd(size, splat(-2 * kLog2E), splat(kWholeRounder));
  const Floats rest = hn::NegMulSub(hn::Sub(rounded, splat(kWholeRounder)),
                                    splat(std::numbers::ln2_v<float> / 2), size);
  const Floats whole = whole_power_at(rounded);
  const Floats less_one =
      hn::MulAdd(hn::Mul(rest, whole), polynomial(rest, kSeries), hn::Sub(whole, splat(1)));
  return hn::CopySign(hn::Div(less_one, hn::Add(less_one, splat(2))), x);
}

/// cap * tanh(x / cap), within 4 ulp.
class Softcap {
 public:
  explicit Softcap(float cap) : cap_(splat(cap)), inverse_(splat(1 / cap)) {}

  /// The vectors share one branch, which most logits take.
  template <Infinities kInfinities, std::size_t kCount>
  HWY_INLINE void apply(Floats (&values)[kCount]) const {
    if (all_under(values, 1, [&](Floats x) LOGITKIT_INLINE_LAMBDA { return square(x); })) {
      HWY_UNROLL(4)
      for (Floats& x : values) x = near(x);
      return;
    }
    HWY_UNROLL(4)
    for (Floats& x : values) {
      const Floats capped = hn::IfThenElse(hn::Ge(square(x), splat(1)), far(x), near(x));
      x = kInfinities == Infinities::kStay ? hn::IfThenElse(hn::IsInf(x), x, capped) : capped;
    }
  }

 private:
  [[nodiscard]] HWY_INLINE Floats square(Floats x) const {
    const Floats ratio = hn::Mul(x, inverse_);
    return hn::Mul(ratio, ratio);
  }

  [[nodiscard]] HWY_INLINE Floats near(Floats x) const {
    return hn::Mul(x, polynomial(square(x), TanhSeries().terms));
  }

  [[nodiscard]] HWY_INLINE Floats far(Floats x) const {
    const Floats ratio = hn::Min(hn::Abs(hn::Mul(x, inverse_)), splat(kTanhSaturated));
    const Power half = exact_exp(hn::Add(ratio, ratio), splat(1));
    const Floats deficit = hn::Div(cap_, hn::MulAdd(half.fraction, half.whole, splat(0.5F)));
    return hn::CopySignToAbs(hn::Sub(cap_, deficit), x);
  }

  Floats cap_;
  Floats inverse_;
};

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
