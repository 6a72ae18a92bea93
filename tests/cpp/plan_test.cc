#include "ops/sampler/cuda/plan.h"

#include <gtest/gtest.h>

namespace logitkit::cuda {
namespace {

constexpr ClusterCapacity kCard{132, 66, 32, 15};

TEST(ClusterSize, IsTheLargestThatRunsAllRowsAtOnce) {
  EXPECT_EQ(cluster_size_for(1, 501, kCard), 8);
  EXPECT_EQ(cluster_size_for(15, 501, kCard), 8);
  EXPECT_EQ(cluster_size_for(16, 501, kCard), 4);
  EXPECT_EQ(cluster_size_for(66, 501, kCard), 2);
  EXPECT_EQ(cluster_size_for(132, 501, kCard), 1);
  EXPECT_EQ(cluster_size_for(133, 501, kCard), 0);
}

TEST(ClusterSize, ShrinksWithTheRow) {
  EXPECT_EQ(cluster_size_for(1, 128, kCard), 8);
  EXPECT_EQ(cluster_size_for(1, 127, kCard), 4);
  EXPECT_EQ(cluster_size_for(1, 1, kCard), 1);
}

TEST(ClusterSize, IsNoneOnACardWithoutClusters) { EXPECT_EQ(cluster_size_for(1, 501, {}), 0); }

TEST(WriteBlocks, FillTheCardOnceButGiveEachSomeTiles) {
  EXPECT_EQ(write_blocks_for(1, 501, 132, false), 32);
  EXPECT_EQ(write_blocks_for(33, 501, 132, false), 8);
  EXPECT_EQ(write_blocks_for(1, 1, 132, false), 1);
}

TEST(WriteBlocks, SplitALongRowOfALargeBatchWithinTheGridLimit) {
  EXPECT_EQ(write_blocks_for(1000, 501, 132, false), 4);
  EXPECT_EQ(write_blocks_for(1000, 128, 132, false), 1);
  EXPECT_EQ(write_blocks_for(INT32_MAX / 2, 501, 132, false), 2);
}

TEST(WriteBlocks, LeaveRoomForASurvey) {
  EXPECT_EQ(write_blocks_for(33, 501, 132, true), 4);
  EXPECT_EQ(write_blocks_for(1000, 501, 132, true), 1);
}

}  // namespace
}  // namespace logitkit::cuda
