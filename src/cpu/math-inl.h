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

/// 2^x for x from -126 to 0, within 3e-7, and exactly 1 at 0. Highway's own Exp serves the whole
/// range and takes over twice as long.
HWY_INLINE Floats exp2_in_range(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Floats shifted = hn::Add(x, splat(0x1.8p23F));
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, splat(0x1.8p23F)));
  Floats power = hn::MulAdd(fraction, splat(0.00132647273F), splat(0.00967151299F));
  power = hn::MulAdd(fraction, power, splat(0.0555073358F));
  power = hn::MulAdd(fraction, power, splat(0.240222424F));
  power = hn::MulAdd(fraction, power, splat(0.693147004F));
  power = hn::MulAdd(fraction, power, splat(1.0F));
  const Ints exponent = hn::ShiftLeft<23>(hn::BitCast(kInts, shifted));
  return hn::BitCast(kFloats, hn::Add(hn::BitCast(kInts, power), exponent));
}

/// Under 2^-100 it gives 2^-100, which keeps sums clear of subnormals.
HWY_INLINE Floats exp2_of_nonpositive(Floats x) {
  return exp2_in_range(hn::Max(x, splat(-100.0F)));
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
