// A softmax that reads its lines twice: those across memory, and rows that are too long to hold.

#include "ops/reduce/cuda/reduce.h"
#include "ops/reduce/cuda/states.cuh"
#include "ops/softmax/backend.h"
#include "ops/softmax/cuda/resident.h"

namespace logitkit::cuda {
namespace {

/// Makes its own first pass, unless `partials` has states.
template <Form kForm>
__global__ void __launch_bounds__(kSweepThreads, traits_of(kForm).blocks_each)
    streaming_kernel(const __grid_constant__ Tiling tiling, Partials<MassState> partials,
                     bool takes_log, const __grid_constant__ Sweep sweep) {
  using OwnWalker = WalkerOf<kForm>;
  constexpr int kLines = OwnWalker::kLines;
  const OwnWalker walker(sweep, tiling);
  walker.start();

  MassState states[kLines];
  if (partials.states != nullptr) {
    partials.merge_into(states, walker);
  } else {
    walker.for_each_tile([&](auto& tile) {
#pragma unroll
      for (int line = 0; line < kLines; ++line) states[line].absorb(tile, line, sweep);
    });
  }
  if (walker.team().bits > 0) MassState::join(walker.team(), states);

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
  });
}

void softmax(const Context& context, bool takes_log, const Sweep& sweep) {
  if (launch_resident_softmax(context, takes_log, sweep)) return;
  const Form form = reduction_form(sweep);
  // Every team merges all its unit's partials, so large teams repeat the least.
  const Tiling tiling =
      tile_reduction(sweep, form, kSweepThreadBits, multiprocessors(context.device()));
  const auto launch_streaming = [&](Partials<MassState> partials) {
    dispatch_form(form, [&]<Form kForm> {
      launch_sweep<streaming_kernel<kForm>>(context, sweep, tiling, partials, takes_log);
    });
  };
  if (tiling.splits == 1) {
    launch_streaming({});
    return;
  }
  const Temporary room = room_for_partials(context, sweep, tiling);
  launch_partial_masses(context, sweep, form, tiling, room.data());
  launch_streaming({reinterpret_cast<MassState*>(room.data()), tiling.splits});
}

}  // namespace
}  // namespace logitkit::cuda

void logitkit::softmax_on_cuda(const Context& context, bool takes_log, const Sweep& sweep) {
  const cuda::DeviceGuard guard(context.device());
  cuda::softmax(context, takes_log, sweep);
}
