// The softmax family and the reductions on each instruction set. The Python tests go further, but
// only these can run under emulation.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "logitkit/logitkit.h"
#include "math/bits.h"
#include "tests/cpp/on_each_isa.h"

namespace logitkit {
namespace {

using SoftmaxOnEachIsa = OnEachIsa;

INSTANTIATE_TEST_SUITE_P(Softmax, SoftmaxOnEachIsa, testing::ValuesIn(cpu_isas()),
                         [](const auto& info) { return info.param; });

template <class Out, class In>
void expect_elementwise_ops(const Context& context, const std::vector<In>& x) {
  std::vector<Out> out(x.size());
  const auto expect = [&](const char* op, auto reference) {
    for (std::size_t at = 0; at < x.size(); ++at) {
      const double exact = reference(double{widen(x[at])});
      ASSERT_TRUE(is_within(out[at], exact, 4 * ulp<float>(exact))) << op << " of " << widen(x[at]);
    }
  };
  exp(context, view(x), view(out));
  expect("exp", [](double value) { return std::exp(value); });
  tanh(context, view(x), view(out));
  expect("tanh", [](double value) { return std::tanh(value); });
  softcap(context, view(x), 30, view(out));
  expect("softcap", [](double value) { return 30 * std::tanh(value / 30); });
  normalize(context, view(x), 3, view(out));
  expect("normalize", [](double value) { return value / 3; });
  log_normalize(context, view(x), 0, 0.25, view(out));
  expect("log_normalize", [](double value) { return value - 0.25; });
}

template <class T>
std::vector<T> every_value() {
  std::vector<T> values(65536);
  std::ranges::generate(values, [bits = std::uint16_t{0}] mutable { return T{bits++}; });
  return values;
}

TEST_P(SoftmaxOnEachIsa, MapsEvery16BitValue) {
  expect_elementwise_ops<Float16>(context_, every_value<Float16>());
  expect_elementwise_ops<BFloat16>(context_, every_value<BFloat16>());
  expect_elementwise_ops<float>(context_, every_value<Float16>());
  expect_elementwise_ops<float>(context_, every_value<BFloat16>());
}

TEST_P(SoftmaxOnEachIsa, MapsFloatsFromEndToEnd) {
  std::mt19937 random(1);
  std::vector<float> x(60'001);
  std::ranges::generate(x,
                        [&] { return reinterpret<float>(static_cast<std::uint32_t>(random())); });
  std::generate_n(x.begin(), 40'000,
                  [&] { return std::uniform_real_distribution<float>(-90, 90)(random); });
  std::for_each_n(x.begin(), 20'000, [](float& value) { value /= 40; });
  expect_elementwise_ops<float>(context_, x);
}

/// Nine lines, all but the first two with something odd in them.
std::vector<float> odd_lines(std::size_t length) {
  std::mt19937 random(length);
  std::vector<float> x(9 * length);
  std::ranges::generate(x, [&] { return std::normal_distribution<float>(0, 3)(random); });
  const auto line = [&](std::size_t number) {
    return std::span(x).subspan(number * length, length);
  };
  for (float& value : line(1)) value = -std::abs(value) - 1000;
  std::ranges::fill(line(2), -kInfinity);
  std::ranges::fill(line(3).first(length / 2), -kInfinity);
  std::ranges::fill(line(4), 0.1F);
  line(5)[length / 3] = line(6).back() = NAN;
  line(6).front() = line(7).back() = kInfinity;
  line(8)[length / 2] = -NAN;
  return x;
}

/// What every op makes of some lines.
template <class T>
struct Results {
  Results(const Context& context, const View& x, int axis)
      : probabilities(x.shape[0] * x.shape[1]), logprobs(probabilities.size()) {
    const ReduceOptions along{.axes = Dims{axis}};
    softmax(context, x, view(probabilities.data(), x.shape), {.axis = axis});
    log_softmax(context, x, view(logprobs.data(), x.shape), {.axis = axis});
    logsumexp(context, x, view(log_totals), along);
    sum(context, x, view(sums), along);
    max(context, x, view(maxima), along);
    argmax(context, x, view(places), along);
  }

  /// The line's elements are at `first`, and `step` apart.
  void expect_line(int line, const std::vector<double>& x, std::size_t first,
                   std::size_t step) const {
    auto top = std::ranges::find_if(x, [](double value) { return std::isnan(value); });
    if (top == x.end()) top = std::ranges::max_element(x);
    double total = 0;
    double size = 0;
    for (const double value : x) {
      total += std::exp(value - *top);
      size += std::abs(value);
    }
    const double log_total = std::isfinite(*top) ? *top + std::log(total) : *top;
    EXPECT_EQ(places[line], top - x.begin());
    EXPECT_TRUE(is_within(maxima[line], *top, 0));
    EXPECT_TRUE(is_within(sums[line], std::accumulate(x.begin(), x.end(), 0.0), 1e-6 * size));
    EXPECT_TRUE(is_within(log_totals[line], log_total, 1e-5 + 1e-6 * std::abs(log_total)));
    for (std::size_t at = 0; at < x.size(); ++at) {
      const double exact = x[at] - *top - std::log(total);
      ASSERT_TRUE(
          is_within(probabilities[first + at * step], std::exp(exact), 1e-5 * std::exp(exact)));
      ASSERT_TRUE(is_within(logprobs[first + at * step], exact, 1e-5 + 1e-6 * std::abs(exact)));
    }
  }

  std::vector<T> probabilities, logprobs;
  std::array<float, 9> log_totals{}, sums{}, maxima{};
  std::array<std::int64_t, 9> places{};
};

template <class T>
void expect_along_both_axes(const Context& context, std::int64_t length) {
  const std::vector<float> floats = odd_lines(length);
  for (const int axis : {0, 1}) {
    const Dims shape = axis == 0 ? Dims{length, 9} : Dims{9, length};
    const Dims strides = axis == 0 ? Dims{1, length} : Dims{length, 1};
    std::vector<T> x(floats.size());
    normalize(context, view(floats.data(), shape, strides, {}), 1, view(x.data(), shape));
    const Results<T> results(context, view(x.data(), shape), axis);
    for (int line = 0; line < 9; ++line) {
      SCOPED_TRACE(testing::Message()
                   << "length " << length << ", axis " << axis << ", line " << line);
      const std::size_t first = axis == 0 ? line : line * length;
      const std::size_t step = axis == 0 ? 9 : 1;
      std::vector<double> values(length);
      for (std::size_t at = 0; at < values.size(); ++at) values[at] = widen(x[first + at * step]);
      results.expect_line(line, values, first, step);
    }
  }
}

TEST_P(SoftmaxOnEachIsa, ReducesAndNormalisesAlongEitherAxis) {
  for (const int length : {1, 3, 7, 64, 300, 513, 9001}) {
    expect_along_both_axes<float>(context_, length);
    expect_along_both_axes<Float16>(context_, length);
    expect_along_both_axes<BFloat16>(context_, length);
  }
  expect_along_both_axes<float>(context_, 50'257);
}

TEST_P(SoftmaxOnEachIsa, SumsExponentialsUnderEachRowsShift) {
  std::array<float, 6> x{1, 2, 3, -kInfinity, 50, 50};
  const std::array<float, 2> shifts{-3, -50};
  std::array<float, 2> totals{};
  const MutableView rows = view(x.data(), {2, 3});
  sum_exp(context_, rows, view(shifts), view(totals), rows);
  EXPECT_NEAR(totals[0], 1 + std::exp(-1) + std::exp(-2), 1e-6);
  EXPECT_EQ(totals[1], 2);
  normalize(context_, rows, view(totals), rows);
  EXPECT_NEAR(x[2], 1 / totals[0], 1e-6);
  EXPECT_EQ(std::vector(x.begin() + 3, x.end()), (std::vector<float>{0, 0.5, 0.5}));
}

TEST(Reductions, NameTheOpAndTheArgumentOfAnError) {
  const std::array<float, 6> x{};
  std::array<float, 3> out{7, 7, 7};
  try {
    sum(Context::cpu(), view(x.data(), {2, 3}), view(out), {.axes = Dims{1}});
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "sum: out must have shape [2], got [3]");
  }
  EXPECT_EQ(out, (std::array<float, 3>{7, 7, 7}));
}

}  // namespace
}  // namespace logitkit
