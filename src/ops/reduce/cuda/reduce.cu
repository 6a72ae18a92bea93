// Reductions on the GPU: one launch, or two if units are split.

#include "ops/reduce/backend.h"
#include "ops/reduce/cuda/reduce.h"
#include "ops/reduce/cuda/states.cuh"

namespace logitkit::cuda {
namespace {

/// Writes the team's states to `partials` if those have room, and else the results.
template <class State, int kLines, class Walker>
__device__ __forceinline__ void finish(State (&states)[kLines], const Walker& walker,
                                       const Partials<State>& partials, const Sweep& sweep) {
  if (walker.team().bits > 0) State::join(walker.team(), states);
  if (walker.seat().member != 0) return;
  if (partials.states != nullptr) {
    partials.keep(states, walker);
    return;
  }
  dispatch_float(sweep.total.dtype, [&]<class T>(std::type_identity<T>) {
    walker.for_each_line(
        [&](int line, Offsets at) { states[line].template write<T>(sweep.total.data, at.total); });
  });
}

template <class State, Form kForm, bool kSumsExps>
__global__ void __launch_bounds__(kSweepThreads, traits_of(kForm).blocks_each)
    reduce_kernel(const __grid_constant__ Tiling tiling,
                  const __grid_constant__ Partials<State> partials,
                  const __grid_constant__ Sweep sweep) {
  constexpr int kLines = WalkerOf<kForm>::kLines;
  const WalkerOf<kForm> walker(sweep, tiling);
  walker.start();

  State states[kLines];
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
  });
  finish(states, walker, partials, sweep);
}

template <class State>
__global__ void __launch_bounds__(kSweepThreads)
    merge_kernel(const __grid_constant__ Tiling tiling,
                 const __grid_constant__ Partials<State> partials,
                 const __grid_constant__ Sweep sweep) {
  const Walker<2, false> walker(sweep, tiling);
  wait_for_prior_kernel();
  admit_next_kernel();
  State states[1];
  partials.merge_into(states, walker);
  finish(states, walker, {}, sweep);
}

template <class State, bool kSumsExps = false>
void launch_pass(const Context& context, const Sweep& sweep, Form form, const Tiling& tiling,
                 Partials<State> partials) {
  dispatch_form(form, [&]<Form kForm>() {
    launch_sweep<reduce_kernel<State, kForm, kSumsExps>>(context, sweep, tiling, partials);
  });
}

constexpr std::size_t kStateBytes = 16;

template <class State, bool kSumsExps = false>
void reduce(const Context& context, const Sweep& sweep) {
  static_assert(sizeof(State) <= kStateBytes);
  const Form form = reduction_form(sweep);
  // Along rows, a warp that waits for no other keeps more loads in flight.
  const Tiling tiling = tile_reduction(sweep, form, kWarpBits, multiprocessors(context.device()));
  if (tiling.splits == 1) {
    launch_pass<State, kSumsExps>(context, sweep, form, tiling, {});
    return;
  }
  const Temporary room = room_for_partials(context, sweep, tiling);
  const Partials<State> partials{reinterpret_cast<State*>(room.data()), tiling.splits};
  launch_pass<State, kSumsExps>(context, sweep, form, tiling, partials);
  launch_sweep<merge_kernel<State>>(context, sweep, tile_merge(sweep, tiling.splits), partials);
}

}  // namespace

Temporary room_for_partials(const Context& context, const Sweep& sweep, const Tiling& tiling) {
  return {context, sweep.lines.size * sweep.outer.count() * tiling.splits * kStateBytes};
}

void launch_partial_masses(const Context& context, const Sweep& sweep, Form form,
                           const Tiling& tiling, void* partials) {
  launch_pass<MassState>(context, sweep, form, tiling,
                         {static_cast<MassState*>(partials), tiling.splits});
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
