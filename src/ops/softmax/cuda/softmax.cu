// A softmax that reads its lines twice: those across memory, and rows that are too long to hold.

#include "ops/reduce/cuda/reduce.h"
#include "ops/reduce/cuda/states.cuh"
#include "ops/softmax/backend.h"
#include "ops/softmax/cuda/resident.h"

namespace logitkit::cuda {
namespace {

/// Makes its own first pass, unless `partials` has states.
template <bool kAcross>
__global__ void __launch_bounds__(kSweepThreads, sweep_blocks_each(kAcross))
    streaming_kernel(const __grid_constant__ Tiling tiling, Partials<MassState> partials,
                     bool takes_log, int pre, const __grid_constant__ Sweep sweep) {
  using OwnWalker = Walker<kDeepQuads, kAcross>;
  constexpr int kLines = OwnWalker::kLines;
  const OwnWalker walker(sweep, tiling);
  walker.prefetch(walker.locate(walker.seat().split));
  wait_for_prior_kernel();
  admit_next_kernel();

  MassState states[kLines];
  if (partials.states != nullptr) {
    partials.merge_into(states, tiling, walker.seat());
  } else {
    walker.for_each_tile([&](auto& tile) {
#pragma unroll
      for (int line = 0; line < kLines; ++line) states[line].absorb(tile, line, sweep);
    }, pre);
  }
  MassState::join({kAcross ? tiling.span_bits : 0, tiling.team_bits}, states);

  float shifts[kLines];
  float totals[kLines];  // The logarithm, or the reciprocal.
#pragma unroll
  for (int line = 0; line < kLines; ++line) {
    const auto sum = static_cast<float>(states[line].sum);
    shifts[line] = shift_below(states[line].top);
    totals[line] = takes_log ? logf(sum) : __frcp_rn(sum);
  }
  walker.for_each_tile([&](auto& tile) {
    if (takes_log) {
      tile.apply([&](float x, int line) { return x - shifts[line] - totals[line]; });
    } else {
      tile.apply([&](float x, int line) { return quick_exp(x - shifts[line]) * totals[line]; });
    }
    walker.store(tile);
  }, pre);
}

void launch_streaming(const Context& context, const Sweep& sweep, const Tiling& tiling,
                      Partials<MassState> partials, bool takes_log) {
  if (sweep.across) {
    launch_sweep<streaming_kernel<true>>(context, sweep, tiling, partials, takes_log);
  } else {
    launch_sweep<streaming_kernel<false>>(context, sweep, tiling, partials, takes_log);
  }
}

void softmax(const Context& context, bool takes_log, const Sweep& sweep) {
  if (launch_resident_softmax(context, takes_log, sweep)) return;
  const Tiling tiling = tile_reduction(sweep, multiprocessors(context.device()));
  if (tiling.splits == 1) {
    launch_streaming(context, sweep, tiling, {}, takes_log);
    return;
  }
  const Temporary room = room_for_partials(context, sweep, tiling);
  launch_partial_masses(context, sweep, tiling, room.data());
  launch_streaming(context, sweep, tiling,
                   {reinterpret_cast<MassState*>(room.data()), tiling.splits}, takes_log);
}

}  // namespace
}  // namespace logitkit::cuda

void logitkit::softmax_on_cuda(const Context& context, bool takes_log, const Sweep& sweep) {
  const cuda::DeviceGuard guard(context.device());
  cuda::softmax(context, takes_log, sweep);
}
