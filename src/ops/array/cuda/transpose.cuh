#pragma once

// Transposing copies and swaps, a tile a block.

#include "ops/array/cuda/tile.cuh"

namespace logitkit::arrays::gpu {

LOGITKIT_RULE constexpr int skew_for(int element_bytes, int group) {
  return group == 1 ? kSectorBytes / element_bytes : 0;
}

inline constexpr int kTileBytes = 16 << 10;

template <class Bits, int kGroup>
__global__ void __launch_bounds__(kThreads, 5)
    transpose_kernel(const __grid_constant__ Transposition job) {
  __shared__ uint4 shared[kTileBytes * 5 / 4 / sizeof(uint4)];
  const Tile<Bits, kGroup, skew_for(sizeof(Bits), kGroup)> tile(job);
  tile.fill(shared);
  __syncthreads();
  tile.drain(shared);
}

template <class Bits, int kGroup>
__global__ void __launch_bounds__(kThreads, 4)
    transpose_both_kernel(const __grid_constant__ Transposition there,
                          const __grid_constant__ Transposition back) {
  __shared__ uint4 shared[2][kTileBytes / sizeof(uint4)];
  const Tile<Bits, kGroup> first(there);
  const Tile<Bits, kGroup> second(back);
  first.fill(shared[0]);
  second.fill(shared[1]);
  __syncthreads();
  first.drain(shared[0]);
  second.drain(shared[1]);
}

static __global__ void __launch_bounds__(kThreads, 5)
    transpose_converting_kernel(const __grid_constant__ Transposition job) {
  __shared__ uint4 shared[kTileBytes / sizeof(uint4)];
  const int size = bytes_of(job.outer.from_type);
  Track target{};
  dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) {
    const Tile<Bits, 1> tile(job);
    tile.fill(shared);
    target = tile.target();
  });
  __syncthreads();
#pragma unroll 1
  for (int first = 0; first < target.turns; first += kValues) {
    Values values;
    dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) {
#pragma unroll
      for (int place = 0; place < kValues; ++place) {
        using OwnTile = Tile<Bits, 1>;
        values.set(place, OwnTile::word(shared, (first + place) % OwnTile::kTurns));
      }
    });
    values.convert(job.outer.from_type, job.outer.to_type);
    values.store(target.after(first), job.outer.to_type, 1);
  }
}

/// Does nothing, and returns false, unless the walk is a transposition that fills such tiles. If
/// it `swaps`, elements go both ways.
inline bool transpose(const Context& context, const Walk& elements, bool swaps = false) {
  constexpr std::int64_t kLeastSide = 24;
  Walk walk = elements;
  if (!walk.converts()) {  // Rows of up to 8 bytes move as elements.
    const int size = size_of(walk.to_type);
    const int group = group_of(walk, 8 / size);
    if (group > 1 && group == walk.axes[0].size) {
      walk = grouped(walk, group);
      walk.from_type = walk.to_type = dispatch_size(
          group * size, []<class Bits>(std::type_identity<Bits>) { return dtype_of<Bits>(); });
    }
  }
  const int crossing = walk.crossing();
  if (crossing == 0 || lesser(walk.axes[0].size, walk.axes[crossing].size) < kLeastSide) {
    return false;
  }
  Transposition job{.down = {}, .across = {}, .outer = walk};
  job.across = job.outer.take(crossing);
  job.down = job.outer.take(0);

  const int size = size_of(walk.from_type);
  const std::int64_t side = tile_side(size);
  const auto blocks = [&](int skew) {
    return divide_up(job.down.size + skew, side) * divide_up(job.across.size, side) *
           job.outer.count();
  };
  if (walk.converts()) {
    launch<transpose_converting_kernel>(context, blocks(0), kThreads, job);
    return true;
  }
  Walk rows = walk;  // Its first axis has the source's row and the target's column.
  std::swap(rows.axes[0].step.from, rows.axes[crossing].step.from);
  const int widest = kWidestWord / size;
  const bool is_aligned = group_of(rows, widest) == widest && job.across.size % widest == 0;
  dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) {
    const auto run = [&]<int kGroup> {
      swaps ? launch<transpose_both_kernel<Bits, kGroup>>(context, blocks(0), kThreads, job,
                                                          job.mirror())
            : launch<transpose_kernel<Bits, kGroup>>(context, blocks(skew_for(size, kGroup)),
                                                     kThreads, job);
    };
    is_aligned ? run.template operator()<kWidestWord / sizeof(Bits)>()
               : run.template operator()<1>();
  });
  return true;
}

}  // namespace logitkit::arrays::gpu
