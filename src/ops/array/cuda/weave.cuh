#pragma once

// Narrow walks down the same rows, in one launch.

#include <vector>

#include "cuda/host_arguments.h"
#include "ops/array/cuda/move.cuh"
#include "ops/array/weave.h"

namespace logitkit::arrays::gpu {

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

/// The walks share their blocks, which then fill whole sectors.
inline void move_woven(const Context& context, std::span<const Walk* const> walks) {
  const Walk& model = *walks[0];
  int group = kWidestWord;
  for (const Walk* walk : walks) group = lesser(group, move_group(*walk));
  std::vector<Strand> strands;
  for (const Walk* walk : walks) {
    const Axis columns = columns_of(*walk);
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
  table.pack(std::as_bytes(std::span(strands)));
  launch<weave_kernel>(context, spreader.blocks(), kThreads, spread, table.send());
}

}  // namespace logitkit::arrays::gpu
