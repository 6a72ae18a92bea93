// Reductions on the GPU: one launch, or two if units are split.

#include "ops/reduce/backend.h"
#include "ops/reduce/cuda/reduce.h"
#include "ops/reduce/cuda/states.cuh"

namespace logitkit::cuda {
namespace {

/// Reads `from` if it has states, and else `x`. Writes `to` if it has, and else the results.
template <class State, bool kAcross, bool kSumsExps, int kLess = 0>
__global__ void __launch_bounds__(kSweepThreads, sweep_blocks_each(kAcross) - kLess)
    reduce_kernel(const __grid_constant__ Tiling tiling, Partials<State> from, Partials<State> to, int pre,
                  const __grid_constant__ Sweep sweep) {
  using OwnWalker = Walker<kDeepQuads, kAcross>;
  constexpr int kLines = OwnWalker::kLines;
  const OwnWalker walker(sweep, tiling);
  if (from.states == nullptr) walker.prefetch(walker.locate(walker.seat().split));
  wait_for_prior_kernel();
  admit_next_kernel();

  State states[kLines];
  if (from.states != nullptr) {
    from.merge_into(states, tiling, walker.seat());
  } else {
    float shifts[kLines] = {};
    if (kSumsExps) {
      walker.for_each_line([&](int line, Offsets at) { shifts[line] = sweep.shift.read(at.shift); });
    }
    walker.for_each_tile([&](auto& tile) {
      if constexpr (kSumsExps) {
        tile.apply([&](float x, int line) { return quick_exp(x + shifts[line]); });
        if (sweep.y.data != nullptr) walker.store(tile);
      }
      if (std::is_same_v<State, SumState>) tile.zero_spare();
#pragma unroll
      for (int line = 0; line < kLines; ++line) states[line].absorb(tile, line, sweep);
    }, pre);
  }
  State::join({kAcross ? tiling.span_bits : 0, tiling.team_bits}, states);

  const Seat& seat = walker.seat();
  if (seat.member != 0 || seat.unit >= tiling.units) return;
  if (to.states == nullptr) {
    walker.for_each_line([&](int line, Offsets at) { states[line].write(sweep.total, at.total); });
    return;
  }
#pragma unroll
  for (int line = 0; line < kLines; ++line) {
    to.template at<kLines>(tiling, seat, seat.split, line) = states[line];
  }
}

template <class State, bool kSumsExps = false>
void launch_pass(const Context& context, const Sweep& sweep, const Tiling& tiling,
                 Partials<State> from, Partials<State> to) {
  if (knob("LESS", 0) && sweep.across) return launch_sweep<reduce_kernel<State, true, kSumsExps, 1>>(context, sweep, tiling, from, to);  // KNOB
  if (knob("LESS", 0)) return launch_sweep<reduce_kernel<State, false, kSumsExps, 1>>(context, sweep, tiling, from, to);  // KNOB
  if (sweep.across) {
    launch_sweep<reduce_kernel<State, true, kSumsExps>>(context, sweep, tiling, from, to);
  } else {
    launch_sweep<reduce_kernel<State, false, kSumsExps>>(context, sweep, tiling, from, to);
  }
}

constexpr std::size_t kStateBytes = 16;

template <class State, bool kSumsExps = false>
void reduce(const Context& context, const Sweep& sweep) {
  static_assert(sizeof(State) <= kStateBytes);
  const Tiling tiling = tile_reduction(sweep, multiprocessors(context.device()));
  if (tiling.splits == 1) {
    launch_pass<State, kSumsExps>(context, sweep, tiling, {}, {});
    return;
  }
  const Temporary room = room_for_partials(context, sweep, tiling);
  const Partials<State> partials{reinterpret_cast<State*>(room.data()), tiling.splits};
  launch_pass<State, kSumsExps>(context, sweep, tiling, {}, partials);
  launch_pass<State, kSumsExps>(context, sweep, tile_merge(tiling), partials, {});
}

}  // namespace

Temporary room_for_partials(const Context& context, const Sweep& sweep, const Tiling& tiling) {
  const std::size_t lines = sweep.across ? kQuad << tiling.span_bits : 1;
  return {context, tiling.units * tiling.splits * lines * kStateBytes};
}

void launch_partial_masses(const Context& context, const Sweep& sweep, const Tiling& tiling,
                           void* partials) {
  launch_pass<MassState>(context, sweep, tiling, {}, {static_cast<MassState*>(partials), tiling.splits});
}

}  // namespace logitkit::cuda

void logitkit::reduce_on_cuda(const Context& context, Reduction reduction, const Sweep& sweep) {
  const cuda::DeviceGuard guard(context.device());
  switch (reduction) {
    case Reduction::kSum:
      cuda::reduce<cuda::SumState>(context, sweep);
      break;
    case Reduction::kMax:
      cuda::reduce<cuda::MaxState>(context, sweep);
      break;
    case Reduction::kArgmax:
      cuda::reduce<cuda::ArgmaxState>(context, sweep);
      break;
    case Reduction::kLogSumExp:
      cuda::reduce<cuda::MassState>(context, sweep);
      break;
    case Reduction::kSumExp:
      cuda::reduce<cuda::SumState, true>(context, sweep);
      break;
  }
}
