#pragma once

// A product and its float64 results, for the tests of `linear` and of the epilogue tags.

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "logitkit/logitkit.h"
#include "tests/cpp/on_each_isa.h"

namespace logitkit {

inline double activated(Activation activation, double z) {
  if (activation == Activation::kRelu) return std::max(z, 0.0);
  if (activation == Activation::kSilu) return z / (1 + std::exp(-z));
  if (activation == Activation::kGeluTanh) {
    return z / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (z + 0.044715 * z * z * z)));
  }
  return activation == Activation::kGelu ? z / 2 * (1 + std::erf(z / std::numbers::sqrt2)) : z;
}

/// Calls `visit(tag, activation, has_bias)` for each tag, with what its name promises.
template <class Visit>
void for_each_tag(Visit visit) {
  using enum Activation;
  visit(epilogue::Bias{0.7F}, kNone, true);
  visit(epilogue::BiasRelu{0.7F}, kRelu, true);
  visit(epilogue::BiasSilu{0.7F}, kSilu, true);
  visit(epilogue::BiasGelu{0.7F}, kGeluTanh, true);
  visit(epilogue::Default{0.7F, -1.5F}, kNone, false);
  visit(epilogue::DefaultRelu{0.7F, -1.5F}, kRelu, false);
  visit(epilogue::DefaultSilu{0.7F, -1.5F}, kSilu, false);
  visit(epilogue::DefaultGelu{0.7F, -1.5F}, kGeluTanh, false);
}

/// Numbers of either sign, from 1/8 to 2 in size.
template <class T>
std::vector<T> random_values(std::int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<T> values(count);
  for (T& value : values) {
    if constexpr (std::is_same_v<T, Float16>) {
      value = {static_cast<std::uint16_t>(0x3000 | (random() & 0x8FFF))};
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      value = {static_cast<std::uint16_t>(0x3E00 | (random() & 0x81FF))};
    } else {
      value = reinterpret<float>(static_cast<std::uint32_t>(0x3E000000 | (random() & 0x81FFFFFF)));
    }
  }
  return values;
}

/// With the alpha and beta of `for_each_tag`. A bias is the first row of `source`.
template <class T>
struct LinearCase {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  bool transposed = false;
  std::vector<T> x = random_values<T>(m * k, 1);
  std::vector<T> weight = random_values<T>(n * k, 2);
  std::vector<T> source = random_values<T>(m * n, 3);

  [[nodiscard]] Dims weight_strides() const { return transposed ? Dims{1, n} : Dims{k, 1}; }
  [[nodiscard]] Dims source_shape(bool has_bias) const { return has_bias ? Dims{n} : Dims{m, n}; }

  /// `tolerance` is relative to the sum of the terms' sizes.
  template <class Out>
  void expect(const std::vector<Out>& out, Activation activation, bool has_bias,
              double tolerance) const {
    const Dims strides = weight_strides();
    for (std::int64_t at = 0; at < m * n; ++at) {
      double z = has_bias ? widen(source[at % n]) : -1.5 * widen(source[at]);
      double size = std::abs(z);
      for (std::int64_t depth = 0; depth < k; ++depth) {
        const double term = double{0.7F} * widen(x[at / n * k + depth]) *
                            widen(weight[at % n * strides[0] + depth * strides[1]]);
        z += term;
        size += std::abs(term);
      }
      ASSERT_TRUE(is_within(out[at], activated(activation, z), tolerance * size)) << "at " << at;
    }
  }
};

}  // namespace logitkit
