// `linear` and the epilogue tags on the host. The Python tests go further, but only these can run
// under emulation.

#include <gtest/gtest.h>

#include "tests/cpp/linear_case.h"

namespace logitkit {
namespace {

using LinearOnEachIsa = OnEachIsa;

INSTANTIATE_TEST_SUITE_P(Linear, LinearOnEachIsa, testing::ValuesIn(cpu_isas()),
                         [](const auto& info) { return info.param; });

template <class Out, class T>
void expect_every_tag(const Context& context, const LinearCase<T>& of) {
  const View x = view(of.x.data(), {of.m, of.k});
  const View weight = view(of.weight.data(), {of.n, of.k}, of.weight_strides(), {});
  std::vector<Out> results(of.m * of.n);
  const MutableView out = view(results.data(), {of.m, of.n});
  for_each_tag([&](auto tag, Activation activation, bool has_bias) {
    linear(context, tag, x, weight, view(of.source.data(), of.source_shape(has_bias)), out);
    of.expect(results, activation, has_bias, 1e-6);
  });
  linear(context, x, weight, out,
         {.bias = view(of.source.data(), {of.n}), .activation = Activation::kGelu, .alpha = 0.7F});
  of.expect(results, Activation::kGelu, true, 1e-6);
}

TEST_P(LinearOnEachIsa, MatchesFloat64ForEveryTagTypeAndLayout) {
  for (const bool transposed : {false, true}) {
    for (const auto [m, n, k] : {std::array{1, 131, 2100}, {7, 70, 33}, {67, 21, 300}, {3, 5, 0}}) {
      expect_every_tag<float>(context_, LinearCase<float>{m, n, k, transposed});
      expect_every_tag<Float16>(context_, LinearCase<Float16>{m, n, k, transposed});
      expect_every_tag<float>(context_, LinearCase<BFloat16>{m, n, k, transposed});
    }
  }
}

TEST(Epilogue, FunctorsMatchFloat64) {
  for_each_tag([](auto tag, Activation activation, bool has_bias) {
    for (int step = -400; step <= 400; ++step) {
      const float sum = static_cast<float>(step) / 16;
      const double z = double{0.7F} * sum + (has_bias ? 2 : -3);
      ASSERT_TRUE(is_within(tag(sum, 2), activated(activation, z), 4e-7 * (std::abs(sum) + 3)));
    }
    EXPECT_TRUE(std::isnan(tag(NAN, 2)));
  });
}

TEST(Epilogue, IgnoresCWhenBetaIs0) {
  const epilogue::DefaultRelu tag{.alpha = 2};
  EXPECT_FALSE(tag.reads_source());
  EXPECT_EQ(tag(3, NAN), 6);
}

TEST(Linear, RefusesANumberThatIsNoActivation) {
  float value = 1;
  float result = 0;
  EXPECT_THROW(linear(Context::cpu(), view(&value, {1}), view(&value, {1, 1}), view(&result, {1}),
                      {.activation = reinterpret<Activation>(std::uint8_t{9})}),
               Error);
  EXPECT_EQ(result, 0);
}

}  // namespace
}  // namespace logitkit
