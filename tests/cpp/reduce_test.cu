#include "logitkit/cuda/reduce.cuh"

#include <algorithm>
#include <cmath>
#include <random>
#include <span>

#include "examples/cuda/layer_norm.cuh"
#include "gpu.cuh"

namespace logitkit::cuda {
namespace {

using DeviceReduce = GpuTest;

constexpr int kRounds = 4;

std::vector<dim3> block_shapes() {
  return {1,   2,    31,   32,     33,       96,       100,       256,       288,
          545, 1023, 1024, {5, 7}, {32, 32}, {1, 100}, {3, 5, 7}, {8, 4, 20}};
}

unsigned size_of(dim3 block) { return block.x * block.y * block.z; }

/// What one thread got in one round. Each pair is a maximum and a sum.
template <class T>
struct Results {
  T warp[2], first_warp[2], all[2];
  T sums[3];  ///< Of this round's value, the next one's and the one after.
};

template <class T, int kThreads>
__global__ void __launch_bounds__(1024) reduce_in_a_loop(const T* values, Results<T>* results) {
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  for (int round = 0; round < kRounds; ++round) {
    const auto value = [&](int later) { return values[(round + later) * threads + thread]; };
    Results<T> own{
        .warp = {warp_reduce<kThreads>(value(0), Max{}), warp_reduce<kThreads>(value(0), Sum{})},
        .first_warp = {block_reduce<kThreads>(value(0), Max{}),
                       block_reduce<kThreads>(value(0), Sum{})},
        .all = {block_all_reduce<kThreads>(value(0), Max{}),
                block_all_reduce<kThreads>(value(0), Sum{})},
        .sums = {value(0), value(1), value(2)}};
    block_all_reduce<kThreads>(own.sums, Sum{});
    results[round * threads + thread] = own;
  }
}

/// Integers wrap. The floats that the tests give have sums that no order changes.
template <class T>
using Exact = std::conditional_t<std::is_integral_v<T>, T, double>;

template <class T>
void expect_pair(const T (&got)[2], std::span<const T> values) {
  auto max = static_cast<Exact<T>>(values[0]);
  std::conditional_t<std::is_integral_v<T>, std::uint64_t, double> sum = 0;
  for (const T value : values) {
    max = std::max(max, static_cast<Exact<T>>(value));
    sum += static_cast<Exact<T>>(value);
  }
  ASSERT_EQ(static_cast<Exact<T>>(got[0]), max);
  ASSERT_EQ(static_cast<Exact<T>>(got[1]), static_cast<Exact<T>>(static_cast<T>(sum)));
}

template <int kThreads = kAnyBlock, class T>
std::vector<Results<T>> reduce_on_gpu(dim3 block, const std::vector<T>& values) {
  const DeviceArray<T> input(values);
  const DeviceArray<Results<T>> results(std::vector<Results<T>>(kRounds * size_of(block)));
  reduce_in_a_loop<T, kThreads><<<1, block>>>(input.data(), results.data());
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  return results.read();
}

template <class T, int kThreads = kAnyBlock, class Make>
void expect_right_in_every_block(Make make, const std::vector<dim3>& blocks = block_shapes()) {
  for (const dim3 block : blocks) {
    const std::size_t threads = size_of(block);
    std::vector<T> values((kRounds + 2) * threads);
    std::ranges::generate(values, [&] { return static_cast<T>(make()); });
    const std::vector<Results<T>> results = reduce_on_gpu<kThreads>(block, values);
    for (std::size_t at = 0; at < results.size() && !testing::Test::HasFailure(); ++at) {
      const std::size_t thread = at % threads;
      SCOPED_TRACE(testing::Message() << threads << " threads, at " << at);
      const auto round = [&](std::size_t later) {
        return std::span<const T>(values).subspan(at - thread + later * threads, threads);
      };
      const auto warp = round(0).subspan(thread / kWarpSize * kWarpSize);
      expect_pair(results[at].warp, warp.first(std::min<std::size_t>(warp.size(), kWarpSize)));
      if (thread < kWarpSize) expect_pair(results[at].first_warp, round(0));
      expect_pair(results[at].all, round(0));
      for (std::size_t later = 0; later < 3 && at + later * threads < results.size(); ++later) {
        ASSERT_EQ(static_cast<Exact<T>>(results[at].sums[later]),
                  static_cast<Exact<T>>(results[at + later * threads].all[1]));
      }
    }
  }
}

template <class T>
class DeviceReduceOf : public GpuTest {};
using Types = testing::Types<float, double, __half, __nv_bfloat16, std::int8_t, std::uint16_t, int,
                             unsigned, std::int64_t, std::uint64_t>;
TYPED_TEST_SUITE(DeviceReduceOf, Types);

TYPED_TEST(DeviceReduceOf, IsRightInAnyBlockInALoop) {
  std::mt19937_64 random(1);
  if constexpr (std::is_integral_v<TypeParam>) {
    expect_right_in_every_block<TypeParam>([&] { return random(); });
    // Few high words, so that the low ones decide a maximum, and all negative.
    expect_right_in_every_block<TypeParam>([&] { return random() | 0xFFFFFFFC80008080U; });
  } else {
    expect_right_in_every_block<TypeParam>([&] { return static_cast<float>(random() % 100) - 80; });
    expect_right_in_every_block<TypeParam>([] { return -1.0F; });
    expect_right_in_every_block<TypeParam>([] { return -INFINITY; });
  }
}

template <class T, int... kThreads>
void expect_right_with_promises(std::mt19937_64& random) {
  const auto make = [&] { return static_cast<int>(random() % 100) - 80; };
  expect_right_in_every_block<T, kWholeWarps>(make, {32, 96, 288, 1024});
  (expect_right_in_every_block<T, kThreads>(make, {kThreads}), ...);
}

TEST_F(DeviceReduce, IsRightWithAPromiseAboutTheBlock) {
  std::mt19937_64 random(3);
  expect_right_with_promises<float, 1, 31, 33, 100, 256, 300, 1024>(random);
  expect_right_with_promises<int, 100, 128, 512>(random);
  expect_right_with_promises<double, 64, 1024>(random);
}

TEST_F(DeviceReduce, KeepsANaNOfEitherSign) {
  for (const dim3 block : block_shapes()) {
    const std::size_t threads = size_of(block);
    std::vector values((kRounds + 2) * threads, 1.0F);
    for (std::size_t round = 0; round < kRounds; ++round) {
      values[round * threads + (round < 2 ? 0 : threads - 1)] = round % 2 == 0 ? NAN : -NAN;
    }
    for (const Results<float>& result : reduce_on_gpu(block, values)) {
      ASSERT_TRUE(std::isnan(result.all[0]) && std::isnan(result.all[1])) << threads;
    }
  }
}

/// Six bytes, and an operator that no value is neutral for or may be counted twice by.
struct Tally {
  std::int16_t least, who, merges;
};

__global__ void __launch_bounds__(1024) find_least(Tally* results) {
  const auto thread =
      static_cast<int>(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
  const auto merge = [](Tally a, Tally b) {
    Tally both = a.least < b.least ? a : b;
    both.merges = static_cast<std::int16_t>(a.merges + b.merges + 1);
    return both;
  };
  const Tally own{static_cast<std::int16_t>(2000 - thread), static_cast<std::int16_t>(thread), 0};
  results[thread] = block_all_reduce(own, merge);
}

TEST_F(DeviceReduce, TakesAUsersTypeAndOperator) {
  for (const dim3 block : block_shapes()) {
    const auto last = static_cast<int>(size_of(block)) - 1;
    const DeviceArray<Tally> results(std::vector<Tally>(last + 1));
    find_least<<<1, block>>>(results.data());
    for (const Tally& result : results.read()) {
      ASSERT_EQ(result.least, 2000 - last);
      ASSERT_EQ(result.who, last);
      ASSERT_EQ(result.merges, last);
    }
  }
}

__global__ void reduce_pairs_and_pointers(const float* values, float* results) {
  const auto to_greater = [](const float* a, const float* b) { return *a > *b ? a : b; };
  const __half2 sums = block_all_reduce(__floats2half2_rn(1, values[threadIdx.x]), Sum{});
  const float* const greatest = block_all_reduce(values + threadIdx.x, to_greater);
  const float found[] = {__low2float(sums), __high2float(sums), *greatest};
  results[threadIdx.x] = found[threadIdx.x];
}

TEST_F(DeviceReduce, TakesPairsOfHalvesAndPointers) {
  const DeviceArray<float> values({2, 7, 4});
  const DeviceArray<float> results({0, 0, 0});
  reduce_pairs_and_pointers<<<1, 3>>>(values.data(), results.data());
  EXPECT_EQ(results.read(), (std::vector<float>{3, 13, 7}));
}

TEST_F(DeviceReduce, MakesTheLayerNormOfTheExample) {
  constexpr std::size_t kRows = 3;
  constexpr std::size_t kWidth = 777;
  std::mt19937 random(2);
  const auto normals = [&](std::size_t count, float mean) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return std::normal_distribution<float>(mean, 2)(random); });
    return values;
  };
  const std::vector<float> x = normals(kRows * kWidth, 1000);
  const std::vector<float> gain = normals(kWidth, 0);
  const std::vector<float> bias = normals(kWidth, 0);
  for (const unsigned threads : {1, 100, 256, 1024}) {
    const DeviceArray<float> arrays[] = {DeviceArray(x), DeviceArray(gain), DeviceArray(bias),
                                         DeviceArray(x)};
    layer_norm<<<kRows, threads>>>(arrays[0].data(), arrays[1].data(), arrays[2].data(),
                                   arrays[3].data(), kWidth, 1e-5F);
    const std::vector<float> out = arrays[3].read();
    for (std::size_t at = 0; at < out.size(); ++at) {
      const auto row = std::span(x).subspan(at / kWidth * kWidth, kWidth);
      double mean = 0;
      double variance = 0;
      for (const double value : row) mean += value / kWidth;
      for (const double value : row) variance += (value - mean) * (value - mean) / kWidth;
      const double normal = (x[at] - mean) / std::sqrt(variance + 1e-5);
      ASSERT_NEAR(out[at], normal * gain[at % kWidth] + bias[at % kWidth], 1e-4) << threads;
    }
  }
}

}  // namespace
}  // namespace logitkit::cuda
