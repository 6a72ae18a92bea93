#pragma once

// Many walks in one launch.

#include <algorithm>
#include <vector>

#include "cuda/host_arguments.h"
#include "ops/array/cuda/move.cuh"
#include "ops/array/cuda/transpose.cuh"
#include "ops/array/weave.h"

namespace logitkit::arrays::gpu {

template <class T>
std::size_t pack(cuda::HostArguments& table, const std::vector<T>& items) {
  return table.pack(std::as_bytes(std::span(items)));
}

/// Where a walk's blocks begin, and where its `Spread` lies in the table.
struct Piece {
  unsigned first_block;
  unsigned offset;
};

static __global__ void __launch_bounds__(kThreads, 6)
    batch_kernel(const __grid_constant__ cuda::PackedArguments table, std::size_t pieces_offset,
                 unsigned count) {
  follow_prior_kernel();
  const auto* piece = reinterpret_cast<const Piece*>(table.data() + pieces_offset);
  while (count > 1) {
    const unsigned half = count / 2;
    if (piece[half].first_block <= blockIdx.x) piece += half;
    count -= half;
  }
  const auto& spread = *reinterpret_cast<const Spread*>(table.data() + piece->offset);
  const Seat seat(spread, blockIdx.x - piece->first_block);
  if (seat.turns > 0) carry(spread, seat.from(), seat.to());
}

inline Spreader move_spreader(const Walk& walk) {
  const int group = move_group(walk);
  return {walk, group, move_turns(walk, group)};
}

/// Each walk has blocks of its own.
inline void move_side_by_side(const Context& context, std::span<const Walk* const> walks) {
  if (walks.size() == 1) {
    launch_spread<move_kernel>(context, move_spreader(*walks[0]), *walks[0]);
    return;
  }
  std::vector<Piece> pieces;
  std::vector<std::byte> spreads;
  std::int64_t blocks = 0;
  for (const Walk* walk : walks) {
    const Spreader spreader = move_spreader(*walk);
    const Spread spread = spreader.spread(*walk);
    pieces.push_back({static_cast<unsigned>(blocks), static_cast<unsigned>(spreads.size())});
    spreads.insert(spreads.end(), spread.bytes().begin(), spread.bytes().end());
    blocks += spreader.blocks();
  }
  cuda::HostArguments table(context);
  pack(table, spreads);
  const std::size_t offset = pack(table, pieces);
  launch<batch_kernel>(context, blocks, kThreads, table.send(), offset,
                       static_cast<unsigned>(pieces.size()));
}

/// One column of groups, down the rows that narrow walks share.
struct alignas(16) Strand {
  std::int64_t from, to, from_step, to_step;
};

/// The spread counts rows by `from`, and strands by `index`.
static __global__ void __launch_bounds__(kThreads, 6)
    weave_kernel(const __grid_constant__ Spread spread,
                 const __grid_constant__ cuda::PackedArguments table) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  if (seat.turns == 0) return;
  const Strand strand = reinterpret_cast<const Strand*>(table.data())[seat.at.index];
  const auto track = [&](std::int64_t first, std::int64_t step) {
    return Track{first + seat.at.from * step, seat.lanes * step, seat.turns};
  };
  carry(spread, track(strand.from, strand.from_step), track(strand.to, strand.to_step));
}

/// Narrow walks down the same rows share their blocks, which then fill whole sectors.
inline void move_woven(const Context& context, std::span<const Walk* const> walks) {
  const Walk& model = *walks[0];
  int group = kWidestWord;
  for (const Walk* walk : walks) group = lesser(group, move_group(*walk));
  std::vector<Strand> strands;
  for (const Walk* walk : walks) {
    const Axis columns = walk->rank == 2 ? walk->axes[0] : Axis{};
    const Steps& down = rows_of(*walk).step;
    for (std::int64_t column = 0; column < columns.size; column += group) {
      const Steps at = walk->origin.plus(column, columns.step);
      strands.push_back({at.from, at.to, down.from, down.to});
    }
  }
  // As one array, the strands would be a transposition. Its tiles suit them.
  const bool joins = std::abs(rows_of(model).step.to) >= std::abs(rows_of(model).step.from);
  Walk whole = model;
  whole.origin = {};
  whole.rank = 2;
  whole.axes[0] = {group * (joins ? std::ssize(strands) : rows_of(model).size), {.from = 2}};
  whole.axes[1] = {joins ? rows_of(model).size : std::ssize(strands), {.from = 1}};
  const Spreader spreader(whole, group, move_turns(model, group), joins ? 1 : 0);
  Spread spread = spreader.spread(whole);
  spread.axes[spread.loop].step = {.from = 1};
  spread.axes[1 - spread.loop].step = {.index = 1};
  cuda::HostArguments table(context);
  pack(table, strands);
  launch<weave_kernel>(context, spreader.blocks(), kThreads, spread, table.send());
}

/// Cuts the end off a long run whose length alone would narrow its groups.
inline void move_one(const Context& context, const Walk& walk) {
  constexpr std::int64_t kLongRun = 1024;
  Walk body = walk;
  body.axes[0].size &= -kWidestWord;
  if (body.axes[0].size < kLongRun || move_group(body) == move_group(walk)) {
    move_side_by_side(context, std::array{&walk});
    return;
  }
  Walk end = walk;
  end.origin = walk.origin.plus(body.axes[0].size, walk.axes[0].step);
  end.axes[0].size -= body.axes[0].size;
  move_side_by_side(context, std::array<const Walk*, 2>{&body, &end});
}

inline void move(const Context& context, std::span<const Walk> walks) {
  constexpr std::size_t kFew = 4;
  constexpr std::int64_t kWorthALaunch = 1 << 20;
  constexpr std::size_t kMostInBatch = 1 << 14;  // Which bounds the table.
  const cuda::DeviceGuard guard(context.device());
  SortedWalks sorted = sort_out(walks);
  if (!sorted.woven.empty()) move_woven(context, sorted.woven);
  std::vector<const Walk*>& others = sorted.others;
  std::erase_if(others, [&](const Walk* walk) {
    return (walks.size() <= kFew || walk->count() >= kWorthALaunch) && transpose(context, *walk);
  });
  if (others.size() == 1) {
    move_one(context, *others[0]);
    return;
  }
  for (std::size_t first = 0; first < others.size(); first += kMostInBatch) {
    move_side_by_side(
        context, std::span(others).subspan(first, lesser(others.size() - first, kMostInBatch)));
  }
}

}  // namespace logitkit::arrays::gpu
