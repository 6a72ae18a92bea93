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

/// A thread's elements lie in one line. `next` is the step of their places within a group.
static __global__ void __launch_bounds__(kThreads)
    max_kernel(const __grid_constant__ Spread spread, std::int64_t next, MaxPass pass) {
  using Bid = unsigned long long;  // NOLINT(google-runtime-int): the type that atomicMin takes.
  constexpr Bid kNone = UINT64_MAX;
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  const int count = seat.turns * spread.group;
  // A stale copy, from L1, only lets a needless bid through.
  const Best known = count > 0 ? element_at<Best>(seat.at.from) : Best{};
  Bid key = kNone;
  int chosen = 0;
  dispatch_type(spread.to_type, [&]<class T>(std::type_identity<T>) {
    if constexpr (!std::is_same_v<Wide<T>, float>) {
      BitsOf<T> least = kGreatest<BitsOf<T>>;
      load_values<T>(seat.to(), spread.group, [&](int place, T x) {
        if (place < count && descending_key(x) < least) {
          least = descending_key(x);
          chosen = place;
        }
      });
      key = least;
    }
  });
  const int turn = spread.group == 1 ? chosen : chosen / kQuad;
  const Bid place = seat.at.index + turn * seat.step.index + (chosen - turn * spread.group) * next;
  Bid bid = key;
  if (pass == MaxPass::kBoth) bid = key << 32 | place;
  if (pass == MaxPass::kPlace) bid = key == known.key ? place : kNone;
  if (count == 0 || bid >= (pass == MaxPass::kKey ? known.key : known.place)) bid = kNone;
  const std::int64_t line = __shfl_sync(~0U, seat.at.from, 0);
  if (__all_sync(~0U, static_cast<int>(bid == kNone || seat.at.from == line)) != 0) {
    bid = ~cuda::warp_max(~bid);
    if (cuda::lane_id() != 0) return;
  }
  if (bid == kNone) return;
  Best& best = element_at<Best>(seat.at.from);
  atomicMin(reinterpret_cast<Bid*>(pass == MaxPass::kKey ? &best.key : &best.place), bid);
}

inline DType find_max(const Context& context, const Walk& walk, std::int64_t line_size) {
  const cuda::DeviceGuard guard(context.device());
  // Groups and turns both run along the finest axis within a line, so that places rise. Past the
  // rank there is an axis of size 1.
  const auto* const within =
      std::ranges::find(walk.axes, 0, [](const Axis& axis) { return axis.step.from; });
  const auto loop = static_cast<int>(within - walk.axes);
  const int group = loop == 0 && within->size > kQuad ? value_group(walk, Source::kNone) : 1;
  Walk padded = walk;
  padded.rank = greater(walk.rank, loop + 1);
  const Spreader spreader(padded, group, kValues / group, loop);
  const auto run = [&](MaxPass pass) {
    launch_spread<max_kernel>(context, spreader, padded, within->step.index, pass);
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
