#pragma once

// How the calls over rows are spread over the GPU. No result depends on it.

#include <algorithm>
#include <array>
#include <cstdint>

namespace logitkit::cuda {

inline constexpr int kDrawThreads = 512;

inline constexpr int kClusterSizes = 4;  // 1, 2, 4 and 8 blocks.

/// How many clusters of 1 << i blocks run at once, a block to a multiprocessor; 0 without clusters.
/// This is less than the multiprocessors would suggest, since a cluster cannot span two GPCs.
using ClusterCapacity = std::array<int, kClusterSizes>;

/// The largest cluster that lets all rows run at once and gives each warp something to load; 0 if
/// there is none, and lone blocks should run in pairs.
constexpr int cluster_size_for(std::int64_t rows, int tiles, const ClusterCapacity& capacity) {
  constexpr int kLeastTilesPerBlock = 16;
  for (int step = kClusterSizes - 1; step >= 0; --step) {
    const bool busy = step == 0 || tiles >= kLeastTilesPerBlock << step;
    if (busy && rows <= capacity[step]) return 1 << step;
  }
  return 0;
}

/// How many blocks share the writing of a row. A block spends microseconds on its arguments before
/// it streams, so all run at once if they can. In a large batch a long row still gets a few, so
/// that the blocks fall out of step and each one's entries lie in logits that it is about to read.
/// After a survey, blocks start while it runs, and a small batch's must not crowd it.
constexpr int write_blocks_for(std::int64_t rows, int tiles, int multiprocessors,
                               bool after_survey) {
  constexpr int kLeastTilesPerBlock = 16;
  constexpr int kAmpleTilesPerBlock = 128;
  constexpr int kFew = 4;
  const std::int64_t most = (tiles + kLeastTilesPerBlock - 1) / kLeastTilesPerBlock;
  const bool leaves_room = after_survey && rows * kFew <= multiprocessors;
  const int running = leaves_room ? multiprocessors : 2 * multiprocessors;
  const auto few = std::min<std::int64_t>(
      {(tiles + kAmpleTilesPerBlock - 1) / kAmpleTilesPerBlock, kFew, INT32_MAX / rows});
  return static_cast<int>(std::clamp<std::int64_t>(running / rows, after_survey ? 1 : few, most));
}

}  // namespace logitkit::cuda
