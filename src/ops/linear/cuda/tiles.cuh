#pragma once

// Which part of a product a block computes.

#include "cuda/cluster.cuh"
#include "ops/linear/cuda/job.h"

namespace logitkit::cuda {

struct Tile {
  int token;  ///< The first, counted within the job.
  std::int64_t output;
};

/// A block's tile in a `turn`. Tiles go down a band of tokens, then along the outputs, so that the
/// blocks in flight share what they read through L2.
__device__ __forceinline__ Tile tile_at(const LinearPlan& plan, unsigned turn) {
  const unsigned band_tiles = plan.band * plan.output_tiles;
  const unsigned top = turn / band_tiles * plan.band;
  const unsigned height = lesser(plan.band, plan.token_tiles - top);
  const unsigned within = turn % band_tiles;
  const int down = plan.peers > 1 ? Cluster::rank() : static_cast<int>(top + within % height);
  return {down * plan.tile_tokens, std::int64_t{within / height} * plan.tile_outputs};
}

/// A block's share of the steps along the depth.
template <class Index>
struct Steps {
  Index begin;
  Index end;

  __device__ __forceinline__ explicit Steps(const LinearPlan& plan) {
    const int part = plan.parts > 1 ? Cluster::rank() : 0;
    begin = static_cast<Index>(part * plan.steps_a_part);
    end = static_cast<Index>(lesser(begin + plan.steps_a_part, plan.steps));
  }
};

}  // namespace logitkit::cuda
