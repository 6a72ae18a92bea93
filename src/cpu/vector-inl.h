// Float vectors, and their loads and stores. Highway includes this once an instruction set.
#if defined(LOGITKIT_CPU_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_CPU_VECTOR_INL_H_
#undef LOGITKIT_CPU_VECTOR_INL_H_
#else
#define LOGITKIT_CPU_VECTOR_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "math/bits.h"

// For the body of a loop over vectors, which GCC would otherwise often leave as a call.
#define LOGITKIT_INLINE_LAMBDA __attribute__((always_inline)) HWY_ATTR

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;
using Lanes = hn::Mask<FloatTag>;

inline constexpr FloatTag kFloats;
inline constexpr IntTag kInts;
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));
static_assert(!HWY_HAVE_SCALABLE, "The kernels unroll by a lane count known when compiling.");

HWY_INLINE Floats splat(float x) { return hn::Set(kFloats, x); }

/// As many 16-bit elements as a vector has floats.
inline constexpr hn::Rebind<std::uint16_t, FloatTag> kHalves;
using Halves = hn::Vec<decltype(kHalves)>;

template <class T>
HWY_INLINE Floats widen_lanes(Halves bits) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kInts, bits)));
  } else {
    const Floats wide =
        hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64
    return wide;
#else
    // Without a conversion instruction, Highway turns infinities and NaN into finite numbers.
    const Ints exponent = hn::And(hn::PromoteTo(kInts, bits), hn::Set(kInts, 0x7C00));
    const Lanes special = hn::RebindMask(kFloats, hn::Eq(exponent, hn::Set(kInts, 0x7C00)));
    return hn::Or(wide, hn::IfThenElseZero(special, splat(kInfinity)));
#endif
  }
}

/// Leaves a bf16 in the high half of each word. The instruction for this, where there is one,
/// flushes subnormals.
HWY_INLINE auto round_to_high_halves(Floats x) {
  const hn::RebindToUnsigned<FloatTag> words;
  const auto bits = hn::BitCast(words, x);
  const auto half = hn::IfThenElse(hn::TestBit(bits, hn::Set(words, 0x10000)),
                                   hn::Set(words, 0x8000), hn::Set(words, 0x7FFF));
  return hn::IfThenElse(hn::RebindMask(words, hn::Eq(x, x)), hn::Add(bits, half),
                        hn::Set(words, 0x7FC00000));
}

/// Rounds to nearest even.
template <class T>
HWY_INLINE Halves narrow_lanes(Floats x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::TruncateTo(kHalves, hn::ShiftRight<16>(round_to_high_halves(x)));
  } else {
    return hn::BitCast(kHalves, hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>(), x));
  }
}

template <class T>
HWY_INLINE Floats load(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, from);
  } else {
    return widen_lanes<T>(hn::LoadU(kHalves, reinterpret_cast<const std::uint16_t*>(from)));
  }
}

/// The first `count` lanes, and zeros.
template <class T>
HWY_INLINE Floats load_first(const T* from, int count) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadN(kFloats, from, count);
  } else {
    return widen_lanes<T>(hn::LoadN(kHalves, reinterpret_cast<const std::uint16_t*>(from), count));
  }
}

template <class T>
HWY_INLINE void store(Floats x, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(x, kFloats, to);
  } else {
    hn::StoreU(narrow_lanes<T>(x), kHalves, reinterpret_cast<std::uint16_t*>(to));
  }
}

/// Two vectors, end to end.
template <class T>
HWY_INLINE void store(Floats first, Floats second, T* to) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const hn::Repartition<std::uint16_t, FloatTag> halves;
    const auto both = hn::ConcatOdd(halves, hn::BitCast(halves, round_to_high_halves(second)),
                                    hn::BitCast(halves, round_to_high_halves(first)));
    hn::StoreU(both, halves, reinterpret_cast<std::uint16_t*>(to));
  } else {
    store(first, to);
    store(second, to + kLanes);
  }
}

template <class T>
HWY_INLINE void store_first(Floats x, T* to, int count) {
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreN(x, kFloats, to, count);
  } else {
    hn::StoreN(narrow_lanes<T>(x), kHalves, reinterpret_cast<std::uint16_t*>(to), count);
  }
}

/// The greater, or NaN if either is.
HWY_INLINE Floats max_or_nan(Floats a, Floats b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  // NOLINTNEXTLINE(misc-const-correctness): it is an output of the asm.
  auto most = hn::Max(a, b).raw;  // maxps gives `b` if either is NaN.
  asm("" : "+v"(most));           // Else GCC merges the two selections, into five instructions.
  return hn::IfThenElse(hn::IsNaN(a), a, Floats{most});
#else
  return hn::IfThenElse(hn::Or(hn::IsNaN(a), hn::Gt(a, b)), a, b);
#endif
}

/// The lesser, or NaN if `x` is.
HWY_INLINE Floats at_most(Floats x, float bound) {
#if HWY_ARCH_X86
  return hn::Min(splat(bound), x);
#else
  return hn::IfThenElse(hn::Gt(x, splat(bound)), splat(bound), x);
#endif
}

/// Whether every lane of `magnitude(x)` is under `bound`, for each x; a NaN is not. It compares
/// bits, on the ports that the multiplications leave free.
template <std::size_t kCount, class Magnitude>
HWY_INLINE bool all_under(const Floats (&values)[kCount], float bound, Magnitude magnitude) {
  const hn::RebindToUnsigned<FloatTag> words;
  auto largest = hn::BitCast(words, magnitude(values[0]));
  HWY_UNROLL(4)
  for (std::size_t item = 1; item < kCount; ++item) {
    largest = hn::Max(largest, hn::BitCast(words, magnitude(values[item])));
  }
  return hn::AllFalse(words, hn::Ge(largest, hn::BitCast(words, splat(bound))));
}

/// Asks for a cache line if one begins at `offset`, counting from `from`.
template <class T>
HWY_INLINE void prefetch_line(const T* from, unsigned offset) {
  if (offset % (64 / sizeof(T)) == 0) __builtin_prefetch(from + offset);
}

/// The vector at `index` of `size` floats, with -inf past their end.
HWY_INLINE Floats load_padded(const float* from, int index, int size) {
  if (HWY_LIKELY(index + kLanes <= size)) return load(from + index);
  return hn::LoadNOr(splat(-kInfinity), kFloats, from + index, static_cast<size_t>(size - index));
}

/// Lane i is set where bit `offset` + i is. `offset` is a multiple of the lanes.
HWY_INLINE Lanes lanes_from_bits(const std::uint32_t* words, unsigned offset) {
  std::uint64_t bits = 0;  // Highway may read eight bytes.
  std::memcpy(&bits, reinterpret_cast<const std::uint8_t*>(words) + offset / 8, (kLanes + 7) / 8);
  if (kLanes < 8) bits >>= offset % 8;
  return hn::LoadMaskBits(kFloats, reinterpret_cast<const std::uint8_t*>(&bits));
}

HWY_INLINE std::uint64_t bits_from_lanes(Lanes lanes) {
  std::uint64_t bits = 0;
  hn::StoreMaskBits(kFloats, lanes, reinterpret_cast<std::uint8_t*>(&bits));
  return bits;
}

/// Moves some lanes to the front, in order.
HWY_INLINE Floats compress(Floats x, Lanes lanes) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Highway's zeroes the others, which on Zen 4 and 5 waits for whatever the register last held.
  return Floats{_mm512_mask_compress_ps(x.raw, lanes.raw, x.raw)};
#else
  return hn::Compress(x, lanes);
#endif
}

/// The greatest of `size` floats, none of them NaN; -inf if there are none.
HWY_INLINE float max_of(const float* values, int size) {
  Floats top = splat(-kInfinity);
  for (int index = 0; index < size; index += kLanes) {
    top = hn::Max(top, load_padded(values, index, size));
  }
  return hn::ReduceMax(kFloats, top);
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
