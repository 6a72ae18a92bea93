// Transcendental functions on float vectors. Highway includes this once an instruction set.
#if defined(LOGITKIT_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_CPU_MATH_INL_H_
#undef LOGITKIT_CPU_MATH_INL_H_
#else
#define LOGITKIT_CPU_MATH_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

/// A number as two factors, so that a sum can fuse their multiplication.
struct Power {
  Floats fraction;
  Floats whole;

  [[nodiscard]] HWY_INLINE Floats value() const { return hn::Mul(fraction, whole); }
};

/// 2^x for x from -125 to 0, within 6e-7, and exactly 1 at 0. Highway's own Exp serves the whole
/// range and takes over twice as long.
HWY_INLINE Power exp2_in_range(Floats x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // One register holds 2^(i / 16), which leaves a quadratic to do the rest. The table's bits are
  // less i << 19, which the exponent adds back.
  HWY_ALIGN static constexpr std::int32_t kSixteenths[] = {
      0x3F800000, 0x3F7DAAC3, 0x3F7B95C2, 0x3F79C3D3, 0x3F7837F0, 0x3F76F532,
      0x3F75FED7, 0x3F75583F, 0x3F7504F3, 0x3F7508A4, 0x3F75672A, 0x3F76248C,
      0x3F7744FD, 0x3F78CCDF, 0x3F7AC0C7, 0x3F7D257D};
  // Adding 1.5 * 2^19 rounds to sixteenths, and leaves their number in the low bits.
  const Floats shifted = hn::Add(x, splat(0x1.8p19F));
  const Floats rest = hn::Sub(x, hn::Sub(shifted, splat(0x1.8p19F)));
  const Ints steps = hn::BitCast(kInts, shifted);
  // The instruction ignores an index's high bits, which Highway does not promise.
  const Ints root{_mm512_permutexvar_epi32(steps.raw, hn::Load(kInts, kSixteenths).raw)};
  const Floats slope = hn::MulAdd(rest, splat(0.240234303F), splat(0.693187833F));
  return {hn::MulAdd(rest, slope, splat(1.0F)),
          hn::BitCast(kFloats, hn::Add(root, hn::ShiftLeft<19>(steps)))};
#else
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats shifted = hn::Add(x, rounder);
  const Floats rest = hn::Sub(x, hn::Sub(shifted, rounder));
  Floats power = hn::MulAdd(rest, splat(0.00132647273F), splat(0.00967151299F));
  power = hn::MulAdd(rest, power, splat(0.0555073358F));
  power = hn::MulAdd(rest, power, splat(0.240222424F));
  power = hn::MulAdd(rest, power, splat(0.693147004F));
  return {hn::MulAdd(rest, power, splat(1.0F)),
          hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, shifted)))};
#endif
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

/// cap * tanh(x / cap) where x is finite; x itself elsewhere.
HWY_INLINE Floats softcap_finite(Floats x, Floats cap) {
  constexpr float kSaturated = 20.0F;  // tanh is 1 in f32 well before this.
  const Floats ratio = hn::Clamp(hn::Div(x, cap), splat(-kSaturated), splat(kSaturated));
  return hn::IfThenElse(hn::IsFinite(x), hn::Mul(cap, hn::Tanh(kFloats, ratio)), x);
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
