// The array ops' C++ API on the CPU. The Python tests go further, but only these can run under
// emulation.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "logitkit/logitkit.h"
#include "math/bits.h"
#include "tests/cpp/on_each_isa.h"

namespace logitkit {
namespace {

using Ints = std::vector<std::int32_t>;
using Longs = std::vector<std::int64_t>;
using ArrayOnEachIsa = OnEachIsa;

INSTANTIATE_TEST_SUITE_P(Array, ArrayOnEachIsa, testing::ValuesIn(cpu_isas()),
                         [](const auto& info) { return info.param; });

/// Keeps the int32 arrays that an op asks for.
struct Made {
  NewArray maker() {
    return {.make = [this](DType dtype, const Dims& asked) {
      EXPECT_EQ(dtype, DType::kInt32);
      shape.assign(asked.begin(), asked.end());
      const auto size =
          std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
      return view(arrays.emplace_back(size).data(), asked);
    }};
  }

  Longs shape;
  std::vector<Ints> arrays;
};

TEST(Array, AsksForEachResultInItsShape) {
  const Context context = Context::cpu();
  const Ints values{1, 6, 3, 4, 5, 2};
  const View x = view(values.data(), {2, 3});
  const std::array twice{x, x};
  Made made;
  const auto expect = [&](const Longs& shape, const Ints& result) {
    EXPECT_EQ(made.shape, shape);
    EXPECT_EQ(made.arrays.back(), result);
  };
  stack(context, twice, made.maker(), {.axis = -1});
  expect({2, 3, 2}, {1, 1, 6, 6, 3, 3, 4, 4, 5, 5, 2, 2});
  flatten(context, std::array{x}, made.maker(), {.order = Order::kFortran});
  expect({6}, {1, 4, 6, 5, 3, 2});
  unstack(context, x, made.maker(), {.axes = {1}});
  expect({2}, {3, 2});
  tile(context, x, {2}, made.maker());
  expect({2, 6}, {1, 6, 3, 1, 6, 3, 4, 5, 2, 4, 5, 2});
  const Longs counts{0, 2, 1};
  repeat(context, x, view(counts), made.maker(), {.axis = 1});
  expect({2, 3}, {6, 6, 3, 5, 5, 2});
  is_max(context, x, made.maker(), {.axes = Dims{0}});
  expect({2, 3}, {0, 1, 1, 1, 0, 0});
  sum_of(context, twice, made.maker());
  expect({2, 3}, {2, 12, 6, 8, 10, 4});
  NewArray as_integers = made.maker();
  as_integers.dtype = DType::kInt32;
  one_hot(context, view(counts), 2, as_integers);
  expect({3, 2}, {1, 0, 0, 0, 0, 1});
}

TEST(Array, ConcatenatesIntoAColumnMajorView) {
  const Ints first{1, 2, 3};
  const Ints second{4, 5, 6};
  Ints out(6);
  concatenate(Context::cpu(), std::array{view(first.data(), {1, 3}), view(second.data(), {1, 3})},
              view(out.data(), {2, 3}, {1, 2}, Device::cpu()));
  EXPECT_EQ(out, (Ints{1, 4, 2, 5, 3, 6}));
}

TEST(Array, TakesFromAColumn) {
  const Ints x{1, 9, 2, 9, 3, 9};
  const Ints rows{2, 0};
  Ints out(2);
  Ints status{-7};
  take(Context::cpu(), view(x.data(), {3}, {2}, Device::cpu()), view(rows), view(out),
       {.axis = 0, .status = view(status)});
  EXPECT_EQ(out, (Ints{3, 1}));
  EXPECT_EQ(status, Ints{0});
}

TEST(Array, FillsEveryMatrixAtAnyDiagonal) {
  constexpr std::int64_t kCount = 70'000;
  constexpr std::int64_t kFar = std::numeric_limits<std::int64_t>::max();
  const auto expect = [](std::int64_t diagonal, const Ints& matrix) {
    const double value = 7;
    Ints x(4 * kCount);
    fill_lower(Context::cpu(), view(x.data(), {kCount, 2, 2}), view(&value, {}),
               {.diagonal = diagonal});
    for (std::size_t at = 0; at < x.size(); ++at) ASSERT_EQ(x[at], matrix[at % 4]) << at;
  };
  expect(0, {7, 0, 7, 7});
  expect(kFar, {7, 7, 7, 7});
  expect(-kFar, {0, 0, 0, 0});
}

TEST(Array, WorksInPlace) {
  const Context context = Context::cpu();
  std::vector<float> a{1, 2, 3};
  std::vector<float> b{5, 8, 7};
  const std::array both{view(a), view(b)};
  const Ints swaps{1, 2};
  swap_slices(context, both, view(swaps));
  swap(context, view(a), view(b));
  EXPECT_EQ(a, (std::vector<float>{8, 7, 5}));
  propagate_mean_of(context, both, view(a));
  EXPECT_EQ(a, (std::vector<float>{5, 5, 3}));
  EXPECT_EQ(b, a);
}

TEST(Array, MakesNothingForARefusedCall) {
  const Ints x{1, 2};
  Made made;
  try {
    take(Context::cpu(), view(x), view(x), made.maker());
    ADD_FAILURE() << "index 2 was taken";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::kIndex);
    EXPECT_TRUE(std::string(error.what()).starts_with("take: indices")) << error.what();
  }
  EXPECT_TRUE(made.arrays.empty());
}

class ThreadForEachTask final : public Executor {
 public:
  [[nodiscard]] int num_threads() const override { return 3; }
  void parallel_for(int count, const std::function<void(int)>& task) override {
    tasks += count;
    std::vector<std::jthread> threads;
    while (count > 0) threads.emplace_back(task, --count);
  }

  int tasks = 0;
};

template <class T>
void expect_transposes(const Context& context, std::int64_t rows, std::int64_t columns) {
  std::vector<T> x(rows * columns);
  std::ranges::generate(x, [at = 0] mutable { return static_cast<T>(at++ % 65'521); });
  std::vector<T> out(x.size());
  cast(context, view(x.data(), {columns, rows}, {1, columns}, Device::cpu()),
       view(out.data(), {columns, rows}));
  for (std::int64_t at = 0; at < rows * columns; ++at) {
    ASSERT_EQ(out[at], x[at % rows * columns + at / rows]) << rows << " x " << columns;
  }
}

TEST(Array, RunsOnTheHostsExecutor) {
  ThreadForEachTask executor;
  expect_transposes<float>(Context::cpu(&executor), 1031, 1021);
  EXPECT_GT(executor.tasks, 1);
}

TEST_P(ArrayOnEachIsa, TransposesElementsOfEachSize) {
  for (const int rows : {2, 3, 4, 64, 67}) {
    for (const int columns : {2, 3, 4, 128, 131}) {
      expect_transposes<std::uint8_t>(context_, rows, columns);
      expect_transposes<std::uint16_t>(context_, rows, columns);
      expect_transposes<float>(context_, rows, columns);
      expect_transposes<double>(context_, rows, columns);
    }
  }
}

template <class To, class From>
std::vector<To> converted(const Context& context, const std::vector<From>& x) {
  std::vector<To> out(x.size());
  cast(context, view(x), view(out));
  return out;
}

template <class T>
void expect_round_trips(const Context& context) {
  std::vector<T> x(65'536);
  std::ranges::generate(x, [bits = std::uint16_t{0}] mutable { return T{bits++}; });
  const auto wide = converted<float>(context, x);
  const auto back = converted<T>(context, converted<double>(context, x));
  const auto narrow = converted<T>(context, wide);
  for (const T value : x) {
    for (const float got : {wide[value.bits], widen(back[value.bits]), widen(narrow[value.bits])}) {
      ASSERT_TRUE(got == widen(value) || (std::isnan(got) && std::isnan(widen(value))))
          << value.bits;
    }
  }
}

TEST_P(ArrayOnEachIsa, ConvertsEvery16BitFloatAndBack) {
  expect_round_trips<Float16>(context_);
  expect_round_trips<BFloat16>(context_);
}

/// In whole vectors and in the tail.
template <class To, class From>
void expect_cast(const Context& context, From value, To expected) {
  for (const To got : converted<To>(context, std::vector<From>(131, value))) {
    if constexpr (std::is_class_v<To>) {
      ASSERT_EQ(got.bits, expected.bits) << value;
    } else {
      ASSERT_EQ(got, expected) << value;
    }
  }
}

TEST_P(ArrayOnEachIsa, RoundsOnceSaturatesAndWraps) {
  expect_cast(context_, 1 + 0x1p-11F, Float16{0x3C00});
  expect_cast(context_, 1 + 0x1p-11 + 0x1p-40, Float16{0x3C01});
  expect_cast(context_, 65'520.0F, Float16{0x7C00});
  expect_cast(context_, 1 + 0x3p-8F, BFloat16{0x3F82});
  expect_cast(context_, 1 + 0x1p-8 + 0x1p-40, BFloat16{0x3F81});
  expect_cast(context_, (std::int64_t{257} << 54) + 1, BFloat16{0x5E81});
  expect_cast(context_, -2.9F, std::int8_t{-2});
  expect_cast(context_, -2.9F, std::uint32_t{0});
  expect_cast(context_, 0x1p31F, std::numeric_limits<std::int32_t>::max());
  expect_cast(context_, 0x1p64, std::numeric_limits<std::uint64_t>::max());
  expect_cast(context_, -kInfinity, std::numeric_limits<std::int64_t>::min());
  expect_cast(context_, NAN, std::int32_t{0});
  expect_cast(context_, 200, std::int8_t{-56});
}

}  // namespace
}  // namespace logitkit
