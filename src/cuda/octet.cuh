#pragma once

// Eight neighbouring elements of a row in one thread's registers.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "cuda/block.cuh"
#include "math/bits.h"

namespace logitkit::cuda {

/// The greater, or NaN if either is.
__device__ __forceinline__ float max_or_nan(float a, float b) { return Max{}(a, b); }

/// Fills each byte of the result with the top bit of the byte that `selector` names.
__device__ __forceinline__ std::uint32_t spread_signs(std::uint32_t bytes, std::uint32_t selector) {
  std::uint32_t result;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(result) : "r"(bytes), "r"(selector | 0x8888U));
  return result;
}

/// As stored: 16-bit elements stay packed in pairs, which halves the work of `hide` and `max`.
template <class T>
struct Octet {
  static constexpr int kSize = 8;
  static constexpr int kWords = kSize * sizeof(T) / sizeof(std::uint32_t);
  static constexpr bool kPacked = sizeof(T) == 2;
  static constexpr bool kHalf = std::is_same_v<T, Float16>;
  static constexpr std::uint32_t kMinusInfinity =
      kHalf ? 0xFC00FC00U : 0xFF800000U | 0xFF80U * static_cast<unsigned>(kPacked);

  using Pair = std::conditional_t<kHalf, __half2, __nv_bfloat162>;

  std::uint32_t words[kWords];

  [[nodiscard]] __device__ __forceinline__ Pair pair(int word) const {
    return *reinterpret_cast<const Pair*>(&words[word]);
  }

  static __device__ __forceinline__ Octet minus_infinity() {
    Octet octet;
#pragma unroll
    for (std::uint32_t& word : octet.words) word = kMinusInfinity;
    return octet;
  }

  __device__ __forceinline__ float operator[](int index) const {
    if constexpr (kPacked) {
      const std::uint32_t both = words[index / 2];
      if (!kHalf) return __uint_as_float(index % 2 == 0 ? both << 16 : both & 0xFFFF0000U);
      return widen(T{static_cast<std::uint16_t>(both >> (index % 2 * 16))});
    } else {
      return __uint_as_float(words[index]);
    }
  }

  /// Each half is all ones if the word's element there is at least `least`.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t halves_from(int word, float least) const
    requires kPacked
  {
    // Rounding up changes no comparison with a value of the type.
    if constexpr (kHalf) {
      return __hge2_mask(pair(word), __half2half2(__float2half_ru(least)));
    } else {
      return __hge2_mask(pair(word), __bfloat162bfloat162(__float2bfloat16_ru(least)));
    }
  }

  /// Bit i is set where element i is at least `least`.
  [[nodiscard]] __device__ __forceinline__ unsigned bits_from(float least) const {
    unsigned bits = 0;
    if constexpr (kPacked) {
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        bits |= halves_from(word, least) & 0x00020001U << (2 * word);
      }
      return (bits | bits >> 16) & 0xFFU;
    } else {
#pragma unroll
      for (int index = 0; index < kSize; ++index) bits |= (*this)[index] >= least ? 1U << index : 0;
      return bits;
    }
  }

  __device__ __forceinline__ void set(int index, float value)
    requires(!kPacked)
  {
    words[index] = __float_as_uint(value);
  }

  [[nodiscard]] __device__ __forceinline__ Octet<float> widened() const {
    Octet<float> wide;
#pragma unroll
    for (int index = 0; index < kSize; ++index) wide.set(index, (*this)[index]);
    return wide;
  }

  /// Turns element i into -inf where bit i is set.
  __device__ __forceinline__ void hide(std::uint32_t bits) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      if constexpr (kPacked) {
        // The product moves four bits to the tops of four bytes.
        const std::uint32_t signs = (bits >> (word / 2 * 4) & 0xFU) * 0x10204080U;
        const std::uint32_t hidden = spread_signs(signs, word % 2 == 0 ? 0x1100U : 0x3322U);
        words[word] = (words[word] & ~hidden) | (kMinusInfinity & hidden);
      } else {
        words[word] = (bits >> word & 1U) != 0 ? kMinusInfinity : words[word];
      }
    }
  }

  /// Turns the elements under `least` into -inf.
  __device__ __forceinline__ void hide_under(float least) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      if constexpr (kPacked) {
        const std::uint32_t kept = halves_from(word, least);
        words[word] = (words[word] & kept) | (kMinusInfinity & ~kept);
      } else {
        words[word] = (*this)[word] >= least ? words[word] : kMinusInfinity;
      }
    }
  }

  /// NaN if any element is.
  [[nodiscard]] __device__ __forceinline__ float max() const {
    if constexpr (kPacked) {
      const Pair top = __hmax2_nan(__hmax2_nan(pair(0), pair(1)), __hmax2_nan(pair(2), pair(3)));
      return static_cast<float>(__hmax_nan(top.x, top.y));
    } else {
      const Octet& x = *this;
      return max_or_nan(max_or_nan(max_or_nan(x[0], x[1]), max_or_nan(x[2], x[3])),
                        max_or_nan(max_or_nan(x[4], x[5]), max_or_nan(x[6], x[7])));
    }
  }
};

template <class T>
__device__ __forceinline__ Octet<T> load_aligned_octet(const T* from) {
  Octet<T> octet;
#pragma unroll
  for (int part = 0; part < Octet<T>::kWords / 4; ++part) {
    const uint4 loaded = global(reinterpret_cast<const uint4*>(from))[part];
    octet.words[4 * part] = loaded.x;
    octet.words[4 * part + 1] = loaded.y;
    octet.words[4 * part + 2] = loaded.z;
    octet.words[4 * part + 3] = loaded.w;
  }
  return octet;
}

/// Four aligned neighbours, into the first or the second half of an octet.
template <class T>
__device__ __forceinline__ void load_aligned_quad(const T* from, int half, Octet<T>& octet) {
  std::uint32_t* const words = octet.words + half * Octet<T>::kWords / 2;
  const auto loaded =
      *global(reinterpret_cast<const std::conditional_t<sizeof(T) == 2, uint2, uint4>*>(from));
  words[0] = loaded.x;
  words[1] = loaded.y;
  if constexpr (sizeof(T) == 4) {
    words[2] = loaded.z;
    words[3] = loaded.w;
  }
}

/// Eight neighbours, by words. If `kOdd`, they are 16-bit and begin in the middle of a word.
template <bool kOdd, class T>
__device__ __forceinline__ Octet<T> load_octet_by_words(const T* from) {
  const auto* whole = global(reinterpret_cast<const std::uint32_t*>(from + (kOdd ? 1 : 0)));
  Octet<T> octet;
  if constexpr (kOdd) {
    const auto* halves = global(reinterpret_cast<const std::uint16_t*>(from));
    const std::uint32_t words[] = {std::uint32_t{halves[0]} << 16, whole[0], whole[1], whole[2],
                                   halves[7]};
#pragma unroll
    for (int word = 0; word < Octet<T>::kWords; ++word) {
      octet.words[word] = __funnelshift_r(words[word], words[word + 1], 16);
    }
  } else {
#pragma unroll
    for (int word = 0; word < Octet<T>::kWords; ++word) octet.words[word] = whole[word];
  }
  return octet;
}

/// The first `count` elements at any stride and alignment, and -inf for the rest.
template <class T>
__device__ __forceinline__ Octet<T> load_elements(const T* from, std::int64_t stride, int count) {
  using Bits = std::conditional_t<Octet<T>::kPacked, std::uint16_t, std::uint32_t>;
  constexpr int kPerWord = sizeof(std::uint32_t) / sizeof(T);
  const Bits* element = global(reinterpret_cast<const Bits*>(from));
  Octet<T> octet{};
#pragma unroll
  for (int index = 0; index < Octet<T>::kSize; ++index, element += stride) {
    const Bits bits = index < count ? *element : static_cast<Bits>(Octet<T>::kMinusInfinity);
    octet.words[index / kPerWord] |= std::uint32_t{bits} << (index % kPerWord * 16);
  }
  return octet;
}

/// How many of a row's first elements are whole aligned octets.
__device__ __forceinline__ int aligned_prefix(const void* row, std::int64_t stride, int size) {
  const bool aligned = stride == 1 && reinterpret_cast<std::uintptr_t>(row) % sizeof(uint4) == 0;
  return aligned ? size & -Octet<float>::kSize : 0;
}

/// For a row of `whole` neighbours, a positive multiple of 8, that is not aligned. An octet past
/// them is loaded from within and then dropped: with no branch, all loads are in flight together.
template <bool kOdd, class T, int kCount, class FirstOf>
__device__ __forceinline__ void load_unaligned_octets(const T* row, int whole, FirstOf first_of,
                                                      Octet<T> (&octets)[kCount]) {
#pragma unroll
  for (int item = 0; item < kCount; ++item) {
    const auto octet =
        load_octet_by_words<kOdd>(row + lesser(first_of(item), whole - Octet<T>::kSize));
    octets[item] = first_of(item) < whole ? octet : Octet<T>::minus_infinity();
  }
}

/// Replaces the octets that begin from `prefix` to `size`, element by element.
template <class T, int kCount, class FirstOf>
__device__ __forceinline__ void load_ragged_octets(const T* row, std::int64_t stride, int prefix,
                                                   int size, FirstOf first_of,
                                                   Octet<T> (&octets)[kCount]) {
  int firsts[kCount];
  bool has_any = false;
#pragma unroll
  for (int item = 0; item < kCount; ++item) {
    firsts[item] = first_of(item);
    has_any |= firsts[item] >= prefix && firsts[item] < size;
  }
  if (!has_any) return;
  // Rotating keeps the octets in registers, with one copy of the code and one octet's temporaries.
#pragma unroll 1
  for (int turn = 0; turn < kCount; ++turn) {
    const int first = firsts[0];
    Octet<T> octet = octets[0];
    if (first >= prefix && first < size) {
      octet = load_elements(row + first * stride, stride, size - first);
    }
#pragma unroll
    for (int item = 1; item < kCount; ++item) {
      octets[item - 1] = octets[item];
      firsts[item - 1] = firsts[item];
    }
    octets[kCount - 1] = octet;
  }
}

/// Loads the octets of a row that begin at `first_of(i)`, multiples of 8, with -inf past its
/// `size`.
template <class T, int kCount, class FirstOf>
__device__ __forceinline__ void load_octets(const T* row, std::int64_t stride, int size,
                                            FirstOf first_of, Octet<T> (&octets)[kCount]) {
  int prefix = aligned_prefix(row, stride, size);
#pragma unroll
  for (int item = 0; item < kCount; ++item) {
    const int first = first_of(item);
    octets[item] = first < prefix ? load_aligned_octet(row + first) : Octet<T>::minus_infinity();
  }
  if (prefix == size) return;
  if (prefix == 0 && stride == 1 && size >= Octet<T>::kSize) {
    prefix = size & -Octet<T>::kSize;
    if (reinterpret_cast<std::uintptr_t>(row) % sizeof(std::uint32_t) == 0) {
      load_unaligned_octets<false>(row, prefix, first_of, octets);
    } else {
      load_unaligned_octets<Octet<T>::kPacked>(row, prefix, first_of, octets);
    }
  }
  load_ragged_octets(row, stride, prefix, size, first_of, octets);
}

}  // namespace logitkit::cuda
