// A softmax that holds each row in registers: in part of a warp, or a tile in each warp of a block
// or a cluster. The tiles, and the order of their sum, depend on the row's length alone, so a row's
// bits are the same in any batch.

#include <utility>

#include "cuda/inbox.cuh"
#include "cuda/launch.h"
#include "ops/reduce/cuda/states.cuh"
#include "ops/softmax/cuda/resident.h"

namespace logitkit::cuda {
namespace {

constexpr int kDeepQuads = 8;
constexpr int kShallowQuads = 4;
constexpr int kMostTiles = 256;
constexpr int kMostWarps = 32;

/// A greatest value, and the sum of exp(x - max).
struct Mass {
  float max;
  float sum;
};

/// Each lane takes every 32nd tile.
__device__ __forceinline__ Mass merged(const Inbox<Mass, kMostTiles>& tiles, int count) {
  float max = -kMaxFloat;
#pragma unroll 4
  for (int tile = lane_id(); tile < count; tile += kWarpSize) max = fmaxf(max, tiles[tile].max);
  max = warp_max(max);
  float sum = 0;
#pragma unroll 4
  for (int tile = lane_id(); tile < count; tile += kWarpSize) {
    sum = fmaf(tiles[tile].sum, quick_exp(tiles[tile].max - max), sum);
  }
  return {max, warp_sum(sum)};
}

/// Registers hold too little to cover the latency of memory while a cluster waits for its slowest
/// block. So each row before `until` also fetches into L2 the one that is `elements` further on.
struct Ahead {
  std::int64_t until = 0;
  std::int64_t elements = 0;
};

/// With `Blocks` void, a row lies within a warp.
template <int kQuads, class Blocks>
__global__ void __launch_bounds__(std::is_void_v<Blocks> ? kSweepThreads : kMostWarps * kWarpSize,
                                  std::is_void_v<Blocks> ? 4 : 1)
    resident_kernel(const __grid_constant__ Tiling tiling, bool takes_log, Ahead ahead,
                    const __grid_constant__ Sweep sweep) {
  constexpr bool kShared = !std::is_void_v<Blocks>;
  __shared__ Inbox<Mass, kMostTiles> inbox;
  Seat seat{};
  if constexpr (kShared) {
    if constexpr (!kHasCode<Blocks>) return;
    inbox.template open<Blocks>();
    seat = {.unit = Blocks::index(),
            .split = Blocks::rank() * (blockDim.x / kWarpSize) + warp_id(),
            .member = lane_id()};
  } else {
    seat = Seat::of_thread<false>(tiling);
  }
  const Walker<kQuads, false> walker(sweep, tiling, seat, kShared ? kWarpBits : tiling.team_bits);
  const WarpTeam team = walker.team();
  auto tile = walker.locate(seat.split);
  walker.start();
  tile.load(sweep.x.data, sweep.x.dtype, {tile.first.x, 1, 0});
  if (seat.unit < ahead.until) walker.prefetch(tile, ahead.elements);

  float max[] = {fold(tile.values[0], Max{})};
  team.reduce(max, Max{});
  Mass own{.max = shift_below(max[0]), .sum = 0};
  float weights[kQuads * kQuad];
#pragma unroll
  for (int at = 0; at < kQuads * kQuad; ++at) {
    const float gap = tile.values[0][at] - own.max;
    weights[at] = quick_exp(gap);
    tile.values[0][at] = takes_log ? gap : weights[at];
  }
  float sum[] = {fold(weights, Sum{})};
  team.reduce(sum, Sum{});
  own.sum = sum[0];

  if constexpr (kShared) inbox.template post<Blocks>(seat.split, own);
  const Mass row = kShared ? merged(inbox, static_cast<int>(tiling.tiles)) : own;
  // The tile's own maximum may be far under the row's, where only `expf` is exact enough.
  const float drop = own.max - row.max;
  const float scale = takes_log ? 1 : (kShared ? expf(drop) : 1) * __frcp_rn(row.sum);
  const float offset = takes_log ? drop - logf(row.sum) : 0;
  tile.apply([&](float value, int /*line*/) { return fmaf(value, scale, offset); });
  tile.store(sweep.y.data, sweep.y.dtype, {tile.first.y, 1, 0});
}

Ahead ahead_for(const Sweep& sweep, Device device) {
  constexpr int kShareOfCache = 8;  // Three times as many are evicted before their turn.
  const std::int64_t rows =
      cache_bytes(device) / kShareOfCache / (sweep.run.size * size_of(sweep.x.dtype));
  // Rows much shorter than a cache line would ask for each many times.
  if (sweep.outer.rank > 0 || rows == 0 || sweep.run.size < kWarpSize) return {};
  return {sweep.lines.size - rows, rows * sweep.lines.step.x};
}

/// Small blocks let a multiprocessor load one row while it stores another. Few rows are spread
/// further, over idle multiprocessors.
int cluster_size(const Tiling& tiling, int largest, int multiprocessors) {
  constexpr unsigned kAmpleWarps = 4;
  constexpr unsigned kLeastWarps = 2;
  int size = 1;
  for (; size < largest; size *= 2) {
    const bool has_idle = 2 * tiling.units * size <= multiprocessors;
    if (tiling.tiles <= size * (has_idle ? kLeastWarps : kAmpleWarps)) break;
  }
  return size;
}

}  // namespace

bool launch_resident_softmax(const Context& context, bool takes_log, const Sweep& sweep) {
  if (sweep.across || sweep.run.step.x != 1 || sweep.run.step.y != 1) return false;
  constexpr auto kClustered = resident_kernel<kDeepQuads, Cluster>;
  const int largest =
      largest_cluster<kClustered>(context.device(), kMostTiles / kLargestCluster * kWarpSize);
  const bool is_short = sweep.run.size <= std::int64_t{kShallowQuads} * kQuad * kWarpSize;
  Tiling tiling = tile(sweep, is_short ? kShallowQuads : kDeepQuads, 0, kWarpBits);
  tiling.aligned &= sweep.run.size % kQuad == 0;  // Or else a lone row would be unlike one of many.
  if (std::cmp_greater(tiling.tiles, lesser(kMostTiles, kMostWarps * largest))) return false;

  LaunchShape shape{.blocks = tiling.blocks(),
                    .threads = kSweepThreads,
                    .starts_early = can_start_early<kClustered>(context.device())};
  auto kernel = is_short ? resident_kernel<kShallowQuads, void> : resident_kernel<kDeepQuads, void>;
  if (tiling.tiles > 1) {
    const unsigned cluster = cluster_size(tiling, largest, multiprocessors(context.device()));
    shape.blocks = static_cast<unsigned>(tiling.units * cluster);
    shape.threads = divide_up(tiling.tiles, cluster) * kWarpSize;
    shape.cluster = cluster > 1 ? cluster : 0;
    tiling.early_blocks = tiling.early_blocks * kSweepThreads / shape.threads;
    kernel = cluster > 1 ? kClustered : resident_kernel<kDeepQuads, LoneBlock>;
  }
  launch(kernel, shape, context, tiling, takes_log, ahead_for(sweep, context.device()), sweep);
  return true;
}

}  // namespace logitkit::cuda
