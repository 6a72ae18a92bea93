#pragma once

// One pass that puts a range of a row's keys on the shortlist, and weighs all above it.

#include "ops/sampler/cuda/shortlist_cut.cuh"

namespace logitkit::cuda {

struct Band {
  Kept above;
  int above_count;
  int count;  ///< Over the shortlist's size if its keys did not fit.
};

/// Each of the `blocks` opens the tiles that it summarised, which its L1 may still hold. The
/// range cuts no tie.
template <class Reader, class Team>
__device__ __forceinline__ Band list_band(Weights weights, KeyRange range, int blocks) {
  const KeyCollector collector(shared().shortlist, kShortlistSize);
  const float least = value_of(range.low);
  const float higher = range.reaches_top() ? kInfinity : value_of(range.high + 1);
  Mass mass = 0;
  int above = 0;
  const int tiles = queue_tiles([&](int tile) {
    const int block = tile / Reader::kBatch & (blocks - 1);
    return tile_ceiling(tile) >= range.low && block == Team::rank();
  });
  open_tiles<Unburdened<Reader>>(tiles, [&](auto& batch) {
    batch.loads.hide();
    unsigned over = 0;
    unsigned hits = 0;
#pragma unroll
    for (int item = 0; item < Reader::kBatch; ++item) {
      auto& values = batch.loads.groups[item];
      hits += values.bits_from(least) << (item * kGroupSize);
      over += values.bits_from(higher) << (item * kGroupSize);
      values.hide_under(higher);
    }
    above += __popc(over);
    collector.add_hits(batch, hits & ~over);
    if (range.reaches_top()) return;
#pragma unroll
    for (const auto& values : batch.loads.groups) {
      float sum = weights.weight(values[0]);
#pragma unroll
      for (int index = 1; index < kGroupSize; ++index) sum += weights.weight(values[index]);
      mass += mass_of(sum);
    }
  });
  if (Team::rank() == 0) {
    for_each_entry<Reader>(value_of(range.low), [&](float x, int token) {
      const Key key = key_of(x, token);
      if (key > range.high) mass += mass_of(weights.weight(x));
      range.sort(key, above, [&](Key inside) { collector.add(inside); });
    });
  }
  Band band{.above = {range.high + 1, 0},
            .above_count = 0,
            .count = collector.finish_hits<Reader, Reader::kIsRoomy ? 2 : 4>()};
  __syncthreads();
  if (range.reaches_top()) return band;
  band.above.mass = block_sum(mass);
  band.above_count = block_sum(above);
  return band;
}

/// In the first block: adds the others' lists to its own. Each block has its own band `offered`.
template <class Team>
__device__ __forceinline__ Band collect_bands(const Band& offered) {
  const auto of_lane = [](const auto& field) {
    return lane_id() < Team::size() ? Team::read(field, lane_id()) : 0;
  };
  const int count = of_lane(offered.count);
  const Band all{.above = {offered.above.floor, warp_sum(of_lane(offered.above.mass))},
                 .above_count = warp_sum(of_lane(offered.above_count)),
                 .count = warp_sum(count)};
  const int block = warp_id() & (Team::size() - 1);
  Key* const to = shared().shortlist + warp_sum(lane_id() < block ? count : 0);
  const int end =
      block > 0 && all.count <= kShortlistSize ? __shfl_sync(kFullWarp, count, block) : 0;
  const int threads = kDrawThreads / Team::size();
#pragma unroll 1
  for (int index = warp_id() / Team::size() * kWarpSize + lane_id(); index < end;
       index += threads) {
    to[index] = Team::read(shared().shortlist[index], block);
  }
  __syncthreads();
  return all;
}

/// Gives the first block the whole team's band. The others wait until it has read their shares.
template <class Team>
__device__ __forceinline__ Band pool_bands(Band band) {
  __shared__ Band offered;
  if (thread_id() == 0) offered = band;
  Team::arrive();
  Team::wait();
  if (Team::rank() == 0) band = collect_bands<Team>(offered);
  Team::arrive();
  Team::wait();
  return band;
}

}  // namespace logitkit::cuda
