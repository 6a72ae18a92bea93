#pragma once

// Conversions among all types. A number is first widened, exactly, to one of five types, so that
// the pairs to compile are few.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "math/bits.h"

namespace logitkit {

/// A bool as it is stored: any byte but 0 is true.
struct Bool {
  std::uint8_t byte;
};

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

LOGITKIT_RULE constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16; }

LOGITKIT_RULE constexpr bool widens_to_f32(DType dtype) {
  return is_float(dtype) && dtype != DType::kFloat64;
}

/// Calls `body(std::type_identity<T>{})` for the type that `dtype` names.
#ifdef __NVCC__
#pragma nv_exec_check_disable  // The body may be for the host alone, or for the device alone.
#endif
template <class Body>
LOGITKIT_RULE decltype(auto) dispatch_type(DType dtype, Body&& body) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return body(std::type_identity<Bool>{});
    case DType::kInt8: return body(std::type_identity<std::int8_t>{});
    case DType::kInt16: return body(std::type_identity<std::int16_t>{});
    case DType::kInt32: return body(std::type_identity<std::int32_t>{});
    case DType::kInt64: return body(std::type_identity<std::int64_t>{});
    case DType::kUInt8: return body(std::type_identity<std::uint8_t>{});
    case DType::kUInt16: return body(std::type_identity<std::uint16_t>{});
    case DType::kUInt32: return body(std::type_identity<std::uint32_t>{});
    case DType::kUInt64: return body(std::type_identity<std::uint64_t>{});
    case DType::kFloat16: return body(std::type_identity<Float16>{});
    case DType::kBFloat16: return body(std::type_identity<BFloat16>{});
    case DType::kFloat32: return body(std::type_identity<float>{});
    default: return body(std::type_identity<double>{});
  }
  // clang-format on
}

/// The same for the unsigned integer of 1, 2, 4 or 8 bytes.
#ifdef __NVCC__
#pragma nv_exec_check_disable
#endif
template <class Body>
LOGITKIT_RULE decltype(auto) dispatch_size(int size, Body&& body) {
  if (size == 4) return body(std::type_identity<std::uint32_t>{});
  if (size == 2) return body(std::type_identity<std::uint16_t>{});
  if (size == 1) return body(std::type_identity<std::uint8_t>{});
  return body(std::type_identity<std::uint64_t>{});
}

template <class T>
using BitsOf = std::conditional_t<sizeof(T) <= 2,
                                  std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

/// The same number as int32, int64, uint64, f32 or f64.
template <class T>
LOGITKIT_RULE auto widened(T x) {
  if constexpr (std::is_same_v<T, Bool>) {
    return std::int32_t{x.byte != 0};
  } else if constexpr (kIsHalf<T>) {
    return widen(x);
  } else if constexpr (std::is_same_v<T, std::uint32_t>) {
    return std::int64_t{x};
  } else {
    return +x;
  }
}

template <class T>
using Wide = decltype(widened(T{}));

/// An f32 that rounds to f16 or bf16 as `x` itself would: `x` truncated, and made odd if that lost
/// anything.
template <class From>
LOGITKIT_RULE float rounded_to_odd(From x) {
  if constexpr (std::is_same_v<From, float>) {
    return x;
  } else if constexpr (std::is_same_v<From, double>) {
    const auto nearest = static_cast<float>(x);
    const auto went_up = static_cast<std::uint32_t>(__builtin_fabs(nearest) > __builtin_fabs(x));
    const auto is_inexact = static_cast<std::uint32_t>(nearest != x);
    return reinterpret<float>((reinterpret<std::uint32_t>(nearest) - went_up) | is_inexact);
  } else {
    if constexpr (sizeof(From) == 8) {
      constexpr From kSpare = 0x7FF;  // The bits that an f64 may have no room for.
      const bool is_short = x >> 53 == 0 || (std::is_signed_v<From> && ~x >> 53 == 0);
      x = is_short ? x : (x | ((x & kSpare) + kSpare)) & ~kSpare;
    }
    return rounded_to_odd(static_cast<double>(x));
  }
}

template <class T>
inline constexpr T kLeast = std::numeric_limits<T>::min();
template <class T>
inline constexpr T kGreatest = std::numeric_limits<T>::max();

/// From a wide type to any but f16 and bf16, which each back end rounds in its own way.
template <class To, class From>
LOGITKIT_RULE To narrowed(From x) {
  if constexpr (std::is_same_v<To, Bool>) {
    return {static_cast<std::uint8_t>(x != 0)};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // Rounded or exact, a number from this one up gives the greatest integer.
    constexpr auto kTop = static_cast<From>(kGreatest<To>);
    // NOLINTNEXTLINE(misc-redundant-expression)
    const From floored = x == x ? greater(x, static_cast<From>(kLeast<To>)) : 0;
    if constexpr (sizeof(To) < sizeof(From)) {
      return static_cast<To>(lesser(floored, kTop));
    } else {
      return x >= kTop ? kGreatest<To> : static_cast<To>(floored);
    }
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse)
  }
}

/// `dispatch_type` for the types that sums accumulate in: int32, int64, f32 and f64.
template <class Body>
decltype(auto) dispatch_total(DType dtype, Body&& body) {
  if (dtype == DType::kInt32) return body(std::type_identity<std::int32_t>{});
  if (dtype == DType::kInt64) return body(std::type_identity<std::int64_t>{});
  if (dtype == DType::kFloat32) return body(std::type_identity<float>{});
  return body(std::type_identity<double>{});
}

/// Whether a total of one type takes terms of another.
template <class Total, class T>
inline constexpr bool kCanAdd =
    std::is_same_v<Total, double> || std::is_same_v<Total, Wide<T>> ||
    (std::is_integral_v<Total> && std::is_integral_v<Wide<T>> && sizeof(T) <= sizeof(Total));

/// A sum of no terms. Unlike 0, it leaves -0 as it is.
template <class Total>
inline constexpr Total kNothing = -Total{0};

template <class Total, class T>
LOGITKIT_RULE Total plus(Total total, T term) {
  // Integers wrap.
  using Sum = std::conditional_t<std::is_integral_v<Total>, BitsOf<Total>, Total>;
  return static_cast<Total>(static_cast<Sum>(total) + static_cast<Sum>(widened(term)));
}

/// Orders integers and f64 from the greatest, with every NaN first and the two zeros equal.
template <class T>
LOGITKIT_RULE BitsOf<T> descending_key(T x) {
  using Key = BitsOf<T>;
  constexpr Key kBelowSign = kGreatest<Key> / 2;
  if constexpr (std::is_same_v<T, Bool>) {
    return x.byte == 0;
  } else if constexpr (std::is_same_v<T, double>) {
    const auto bits = reinterpret<Key>(x);
    const Key key = x < 0 ? bits : ~bits & kBelowSign;
    return x == x ? key : 0;  // NOLINT(misc-redundant-expression)
  } else {
    return static_cast<Key>(x) ^ (std::is_signed_v<T> ? kBelowSign : kGreatest<Key>);
  }
}

}  // namespace logitkit
