#pragma once

// What the tests of the CPU's float ops share.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "logitkit/logitkit.h"
#include "math/bits.h"

namespace logitkit {

class OnEachIsa : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { set_cpu_isa(GetParam()); }
  void TearDown() override { set_cpu_isa(cpu_isas().front()); }

  const Context context_ = Context::cpu();
};

/// The gap between the values of `T` at `x`.
template <class T>
double ulp(double x) {
  constexpr bool kHalf = std::is_same_v<T, Float16>;
  constexpr int kDigits = kHalf ? 10 : sizeof(T) == 2 ? 7 : 23;  // NOLINT(*-nested-conditional-*)
  return std::ldexp(1.0, std::clamp(std::ilogb(x), kHalf ? -14 : -126, 127) - kDigits);
}

/// `allowed` is the error in f32.
template <class T>
testing::AssertionResult is_within(T result, double exact, double allowed) {
  const double got = widen(result);
  if (sizeof(T) == 2) allowed += ulp<T>(exact);
  const double largest = std::is_same_v<T, Float16> ? 65504 : kMaxFloat;
  if (got == exact || (std::isnan(got) && std::isnan(exact)) ||
      (std::isfinite(exact) && std::abs(got - exact) <= allowed) ||
      (got == 0 && std::abs(exact) < 1.0001 * kMinNormalFloat) ||
      (std::isinf(got) && std::copysign(1, got) * exact + allowed > largest)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << got << " for " << exact;
}

}  // namespace logitkit
