#include <gtest/gtest.h>

#include <random>

#include "ops/linear/cuda/rounds.h"

namespace logitkit::cuda {
namespace {

constexpr LinearGpu kH100{.multiprocessors = 132, .has_clusters = true, .is_hopper = true};
constexpr LinearGpu kA100{.multiprocessors = 108};
constexpr LinearGpu kBlackwell{.multiprocessors = 170, .has_clusters = true};

/// Calls `visit(shape, gpu)` with sizes of every magnitude.
template <class Visit>
void for_random_shapes(Visit visit) {
  constexpr DType kTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
  std::mt19937_64 random(0);
  const auto size = [&](unsigned most_bits) {
    return static_cast<std::int64_t>(1 + random() % (2U << random() % most_bits));
  };
  for (int turn = 0; turn < 3000; ++turn) {
    const LinearShape shape{.tokens = size(14),
                            .outputs = size(20),
                            .depth = size(17),
                            .dtype = kTypes[random() % 3],
                            .out_dtype = kTypes[random() % 3],
                            .has_plain_weights = random() % 4 != 0,
                            .transposed = random() % 4 == 0};
    SCOPED_TRACE(testing::Message()
                 << shape.tokens << " x " << shape.outputs << " x " << shape.depth);
    for (const LinearGpu& gpu : {kH100, kA100, kBlackwell}) visit(shape, gpu);
  }
}

int step_depth(const LinearShape& shape) { return kLineBytes / size_of(shape.dtype); }

TEST(LinearPlan, CoversTheProductWithNoEmptyPart) {
  for_random_shapes([](const LinearShape& shape, const LinearGpu& gpu) {
    const LinearPlan plan = plan_linear(shape, gpu);
    EXPECT_EQ(plan.token_tiles * plan.peers,
              divide_up<std::int64_t>(shape.tokens, plan.tile_tokens));
    EXPECT_TRUE(plan.peers == 1 || (plan.on_hopper && plan.token_tiles == 1 && plan.parts == 1));
    EXPECT_EQ(plan.output_tiles, divide_up<std::int64_t>(shape.outputs, plan.tile_outputs));
    EXPECT_EQ(plan.steps, divide_up<std::int64_t>(shape.depth, step_depth(shape)));
    EXPECT_EQ(plan.parts, divide_up(plan.steps, plan.steps_a_part));
    // Only Hopper's whole tiles take turns.
    if (!plan.on_hopper || plan.parts > 1) {
      EXPECT_EQ(plan.clusters, plan.turns());
    }
  });
}

TEST(LinearPlan, FitsTheGpu) {
  for_random_shapes([](const LinearShape& shape, const LinearGpu& gpu) {
    const LinearPlan plan = plan_linear(shape, gpu);
    EXPECT_LE(plan.shared_bytes, plan.on_hopper ? 227 << 10 : 99 << 10);
    EXPECT_LE(plan.parts, gpu.has_clusters ? 8 : 1);
    EXPECT_GE(plan.stages, 2);
    EXPECT_EQ(
        plan.tile_outputs % (plan.on_hopper && !shape.transposed ? kGroupLines : kSlabOutputs), 0);
    EXPECT_EQ(plan.on_hopper,
              gpu.is_hopper && shape.has_plain_weights && shape.dtype != DType::kFloat32);
  });
}

TEST(LinearPlan, HasOneOrderOfSumsAtEveryBatchIfAsked) {
  for_random_shapes([](LinearShape shape, const LinearGpu& gpu) {
    shape.batch_invariant = true;
    const auto order = [&] {
      const LinearPlan plan = plan_linear(shape, gpu);
      const std::int64_t chain = std::int64_t{plan.chain_steps} * step_depth(shape);
      EXPECT_TRUE(chain >= shape.depth || plan.tile_tokens <= kMostChainedTokens);
      return std::tuple(plan.on_hopper, plan.parts, std::min(chain, shape.depth));
    };
    const auto of_many = order();
    shape.tokens = 1;
    EXPECT_EQ(order(), of_many);
    EXPECT_EQ(std::get<1>(of_many), 1);
  });
}

TEST(LinearPlan, StreamsLargeWeightsOnceForFewTokens) {
  for (const std::int64_t tokens : {1, 8, 17, 64, 128}) {
    const LinearPlan plan = plan_linear({tokens, 128'256, 4096}, kH100);
    EXPECT_TRUE(plan.streams_weights);
    EXPECT_EQ(plan.parts, 1);
  }
}

TEST(LinearPlan, TakesTheNarrowestTileThatHoldsTheTokensIfTheOutputsFillTheGpu) {
  for (int tokens = 11; tokens < kMostHopperTokens; tokens += kBoxTokens) {
    const LinearPlan plan = plan_linear({tokens, 16'840, 1024}, kH100);
    EXPECT_EQ(std::tuple(plan.tile_tokens, plan.parts), std::tuple(tokens + 5, 1));
  }
}

TEST(LinearPlan, TrimsTilesSoThatAllMultiprocessorsRead) {
  for (const auto& [outputs, depth] :
       {std::pair(14'336, 4096), {9216, 2304}, {9001, 2304}, {9004, 2304}, {5119, 13'824}}) {
    const LinearPlan plan = plan_linear({5, outputs, depth}, kH100);
    EXPECT_FALSE(plan.has_whole_slabs()) << outputs;
    EXPECT_GE(plan.clusters * plan.parts, 125) << outputs;
  }
}

TEST(LinearPlan, PairsTwoTilesThatNeedTheSameWeights) {
  for (const bool transposed : {false, true}) {
    for (const auto& [tokens, outputs] : {std::pair(257, 14'336), {300, 14'328}, {300, 4096}}) {
      const LinearShape shape{
          .tokens = tokens, .outputs = outputs, .depth = 4096, .transposed = transposed};
      EXPECT_EQ(plan_linear(shape, kH100).peers, 2) << tokens << " x " << outputs;
    }
  }
}

TEST(LinearPlan, LeavesASparseLastRoundToASecondLaunch) {
  for (const std::int64_t outputs : {14'336, 14'329}) {
    const LinearShape shape{768, outputs, 4096};
    EXPECT_EQ(outputs_of_first_launch(plan_linear(shape, kH100), shape, kH100), 2 * 132 / 3 * 128);
  }
  for_random_shapes([](const LinearShape& shape, const LinearGpu& gpu) {
    const LinearPlan plan = plan_linear(shape, gpu);
    const std::int64_t cut = outputs_of_first_launch(plan, shape, gpu);
    EXPECT_TRUE(cut == shape.outputs ||
                (plan.on_hopper && cut > 0 && cut < shape.outputs && cut % 128 == 0));
  });
}

TEST(LinearPlan, SplitsTheDepthWhenTilesWouldLeaveTheGpuIdle) {
  EXPECT_GT(plan_linear({1, 896, 4864}, kH100).parts, 2);
  EXPECT_GT(plan_linear({128, 2304, 9216}, kH100).parts, 1);
}

TEST(LinearPlan, TakesTheLargestTilesForALargeProduct) {
  const LinearPlan plan = plan_linear({8192, 28'672, 8192}, kH100);
  EXPECT_EQ(std::tuple(plan.tile_tokens, plan.tile_outputs), std::tuple(256, 128));
  EXPECT_EQ(plan_linear({8192, 28'672, 8192}, kA100).tile_tokens, 128);
}

TEST(LinearPlan, HasNoStepsForNoDepth) {
  const LinearPlan plan =
      plan_linear({.tokens = 3, .outputs = 5, .has_plain_weights = false}, kH100);
  EXPECT_EQ(std::tuple(plan.steps, plan.parts, plan.clusters), std::tuple(0, 1, 1U));
}

}  // namespace
}  // namespace logitkit::cuda
