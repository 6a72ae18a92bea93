#pragma once

// Many walks in one launch.

#include <algorithm>
#include <vector>

#include "ops/array/cuda/move.cuh"
#include "ops/array/cuda/transpose.cuh"
#include "ops/array/cuda/weave.cuh"

namespace logitkit::arrays::gpu {

/// Where a walk's blocks begin, and where its `Spread` lies in the batch.
struct Piece {
  unsigned first_block;
  unsigned offset;
};

/// Pieces from the front, and their spreads from the back. As a kernel's parameter it needs no
/// temporary, and is read through the constant cache.
template <unsigned kBytes>
struct Batch {
  unsigned count = 0;
  unsigned blocks = 0;
  unsigned first_spread = kBytes;
  alignas(Spread) Piece pieces[kBytes / sizeof(Piece)];

  /// Returns false if there is no room.
  bool add(const Walk& walk) {
    const auto [spread, own_blocks] = plan_move(walk);
    if ((count + 1) * sizeof(Piece) + spread.bytes().size() > first_spread) return false;
    first_spread -= spread.bytes().size();
    std::ranges::copy(spread.bytes(), reinterpret_cast<std::byte*>(pieces) + first_spread);
    pieces[count++] = {std::exchange(blocks, blocks + own_blocks), first_spread};
    return true;
  }
};

template <bool kConverts, unsigned kBytes>
__global__ void __launch_bounds__(kThreads, 6)
    batch_kernel(const __grid_constant__ Batch<kBytes> batch) {
  unsigned place = 0;
  for (unsigned count = batch.count; count > 1; count -= count / 2) {
    if (batch.pieces[place + count / 2].first_block <= blockIdx.x) place += count / 2;
  }
  const Piece piece = batch.pieces[place];
  const auto& spread = reinterpret_cast<const Spread&>(batch.pieces[piece.offset / sizeof(Piece)]);
  move_tile<kConverts>(spread, blockIdx.x - piece.first_block);
}

template <bool kConverts, unsigned kBytes>
void move_in_batches(const Context& context, std::span<const Walk* const> walks) {
  for (auto next = walks.begin(); next != walks.end();) {
    Batch<kBytes> batch;
    while (next != walks.end() && batch.add(**next)) ++next;
    launch<batch_kernel<kConverts, kBytes>>(context, batch.blocks, kThreads, batch);
  }
}

/// Each walk has blocks of its own.
template <bool kConverts>
void move_side_by_side(const Context& context, std::span<const Walk* const> walks) {
  // A launch copies all of its parameters, so a short list has a short batch. The limit is 32,764.
  constexpr unsigned kShort = 2000;
  constexpr unsigned kLong = 32736;
  constexpr std::size_t kFew = 16;
  if (walks.size() == 1) {
    const MovePlan plan = plan_move(*walks[0]);
    launch<move_kernel<kConverts>>(context, plan.blocks, kThreads, plan.spread);
  } else {
    (walks.size() <= kFew ? move_in_batches<kConverts, kShort>
                          : move_in_batches<kConverts, kLong>)(context, walks);
  }
}

inline void move(const Context& context, std::span<const Walk> walks) {
  constexpr std::size_t kFew = 4;
  constexpr std::int64_t kWorthALaunch = 1 << 20;
  const cuda::DeviceGuard guard(context.device());
  SortedWalks sorted = sort_out(walks);
  if (!sorted.woven.empty()) move_woven(context, sorted.woven);
  std::vector<const Walk*>& others = sorted.others;
  std::erase_if(others, [&](const Walk* walk) {
    return (walks.size() <= kFew || walk->count() >= kWorthALaunch) && transpose(context, *walk);
  });
  const auto parts =
      others.size() == 1 && others[0]->converts()
          ? cut_odd_end(*others[0], [](const Walk& walk) { return move_group(walk); })
          : std::nullopt;
  if (parts) others = {&parts->first, &parts->second};
  const auto plain = std::ranges::partition(others, &Walk::converts).begin();
  move_side_by_side<true>(context, {others.begin(), plain});
  move_side_by_side<false>(context, {plain, others.end()});
}

}  // namespace logitkit::arrays::gpu
