#pragma once

// The jobs that only read: the maxima of types that `argmax` lacks, and a check of indices.

#include <algorithm>

#include "logitkit/status.h"
#include "ops/array/cuda/values.cuh"
#include "ops/array/engine.h"

namespace logitkit::arrays::gpu {

/// Atomic minima find the best key and the first place, whatever their order. A key of up to 32
/// bits shares a word with its place, and needs one pass. A longer one needs two.
enum class MaxPass : std::uint8_t { kBoth, kKey, kPlace };

/// `next` steps within a group. If `shares_line`, a block lies within one line.
static __global__ void __launch_bounds__(kThreads)
    max_kernel(const __grid_constant__ Spread spread, Steps next, MaxPass pass, bool shares_line) {
  constexpr std::uint64_t kNone = UINT64_MAX;
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  std::uint64_t keys[kValues];
  dispatch_type(spread.to_type, [&]<class T>(std::type_identity<T>) {
    if constexpr (!std::is_same_v<Wide<T>, float>) {
      load_values<T>(seat.to(), spread.group, [&](int place, T x) { keys[place] = descending_key(x); });
    }
  });
  const auto offer = [&](std::int64_t line, std::uint64_t bid) {
    Best& best = element_at<Best>(line);
    // NOLINTNEXTLINE(google-runtime-int): the type that atomicMin takes.
    auto* word = reinterpret_cast<unsigned long long*>(pass == MaxPass::kKey ? &best.key : &best.place);
    if (bid != kNone) atomicMin(word, bid);
  };
  std::int64_t line = seat.at.from;
  std::uint64_t least = kNone;
#pragma unroll
  for (int place = 0; place < kValues; ++place) {
    const int turn = spread.group == 1 ? place : place / kQuad;
    if (turn >= seat.turns) break;
    const Steps at = seat.at.plus(turn, seat.step).plus(spread.group == 1 ? 0 : place % kQuad, next);
    if (at.from != line) {
      offer(line, least);
      line = at.from;
      least = kNone;
    }
    std::uint64_t bid = keys[place];
    if (pass == MaxPass::kBoth) bid = bid << 32 | at.index;
    if (pass == MaxPass::kPlace) bid = bid == element_at<Best>(line).key ? at.index : kNone;
    least = lesser(least, bid);
  }
  if (shares_line) {
    least = ~cuda::block_reduce<kThreads>(~least, cuda::Max{});
    if (threadIdx.x != 0) return;
  }
  offer(line, least);
}

inline DType find_max(const Context& context, const Walk& walk, std::int64_t line_size) {
  const cuda::DeviceGuard guard(context.device());
  const int group = value_group(walk, Source::kNone);
  const Spreader spreader(walk, group, kValues / group);
  const Spread spread = spreader.spread(walk);
  const Steps next = walk.axes[0].step;
  bool shares_line = group == 1 || next.from == 0;
  for (int place = 0; place < spread.rank; ++place) {
    const SpreadAxis& axis = spread.axes[place];
    shares_line &= axis.step.from == 0 || (axis.lanes == 1 && place != spread.loop);
  }
  const auto run = [&](MaxPass pass) {
    launch<max_kernel>(context, spreader.blocks(), kThreads, spread, next, pass, shares_line);
  };
  if (size_of(walk.to_type) <= 4 && line_size <= INT32_MAX) {
    run(MaxPass::kBoth);
    return DType::kInt32;
  }
  run(MaxPass::kKey);
  run(MaxPass::kPlace);
  return DType::kInt64;
}

static __global__ void __launch_bounds__(kThreads)
    check_kernel(const __grid_constant__ Spread spread, std::int64_t least, std::int64_t most,
                 Column status) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  std::int64_t indices[kValues];
  seat.to().load_indices(spread.to_type, indices);
  bool has_bad = false;
#pragma unroll
  for (int turn = 0; turn < kValues; ++turn) {
    has_bad |= turn < seat.turns && (indices[turn] < least || indices[turn] > most);
  }
  if (has_bad) status.write(0, static_cast<std::int32_t>(Status::kInvalidArgument));
}

inline void check_indices(const Context& context, const Walk& walk, std::int64_t least,
                          std::int64_t most, const Column& status) {
  const cuda::DeviceGuard guard(context.device());
  launch_spread<check_kernel>(context, Spreader(walk, 1, kValues), walk, least, most, status);
}

}  // namespace logitkit::arrays::gpu
