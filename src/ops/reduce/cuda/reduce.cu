// Reductions on the GPU: one launch, or two if units are split beyond a cluster.

#include "cuda/inbox.cuh"
#include "ops/reduce/backend.h"
#include "ops/reduce/cuda/reduce.h"
#include "ops/reduce/cuda/states.cuh"

namespace logitkit::cuda {
namespace {

/// To `partials` if those have room, and else as the result.
template <class State, class Walker>
__device__ __forceinline__ void write(const State& state, int line, const Walker& walker,
                                      const Partials<State>& partials, const Sweep& sweep) {
  if (partials.states != nullptr) {
    partials.at(walker.number_of(line), walker.seat().split) = state;
    return;
  }
  dispatch_float(sweep.total.dtype, [&]<class T>(std::type_identity<T>) {
    state.template write<T>(sweep.total.data, walker.origin_of(line).total);
  });
}

/// Merges the team's states, and writes them.
template <class State, class Walker>
__device__ __forceinline__ void finish(State (&states)[1], const Walker& walker,
                                       const Partials<State>& partials, const Sweep& sweep) {
  State::join(walker.team(), states);
  if (walker.seat().member == 0 && walker.lines() > 0) write(states[0], 0, walker, partials, sweep);
}

/// Across, a member finishes each line. A `join` of the whole team would have all do all four.
template <class State, class Walker>
__device__ __forceinline__ void finish(State (&states)[kQuad], const Walker& walker,
                                       const Partials<State>& partials, const Sweep& sweep) {
  __shared__ uint4 storage[sizeof(State) * kQuad * kSweepThreads / sizeof(uint4)];
  auto* const by_line = reinterpret_cast<State(*)[kSweepThreads]>(storage);
  const Team team = walker.team();
  if (team.bits == 0) {
    walker.for_each_line([&](int line) { write(states[line], line, walker, partials, sweep); });
    return;
  }
  if (team.first_bit < kWarpBits) State::join(WarpTeam{team}, states);
#pragma unroll
  for (int line = 0; line < kQuad; ++line) by_line[line][thread_id()] = states[line];
  if (team.warps() > 1) __syncthreads();
#pragma unroll 1
  for (int line = walker.seat().member; line < walker.lines(); line += 1 << team.bits) {
    const State* const peers = by_line[line] + team.first_peer();
    State state = *peers;
#pragma unroll 1
    for (int peer = kWarpSize; peer < team.warps() * kWarpSize; peer += kWarpSize) {
      state.merge(peers[peer]);
    }
    write(state, line, walker, partials, sweep);
  }
}

template <bool kSumsExps, class State, int kLines, class Walker>
__device__ __forceinline__ void absorb_tiles(State (&states)[kLines], const Walker& walker,
                                             const Sweep& sweep) {
  walker.start();
  float shifts[kLines] = {};
  if (kSumsExps) {
    walker.for_each_line(
        [&](int line) { shifts[line] = sweep.shift.read(walker.origin_of(line).shift); });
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
}

template <class State, Form kForm, bool kSumsExps>
__global__ void __launch_bounds__(kSweepThreads, traits_of(kForm).blocks_each)
    reduce_kernel(const __grid_constant__ Tiling tiling,
                  const __grid_constant__ Partials<State> partials,
                  const __grid_constant__ Sweep sweep) {
  const WalkerOf<kForm> walker(sweep, tiling);
  State states[WalkerOf<kForm>::kLines];
  absorb_tiles<kSumsExps>(states, walker, sweep);
  finish(states, walker, partials, sweep);
}

/// A cluster, or one block, to each row.
template <class State, Form kForm, bool kSumsExps>
__global__ void __launch_bounds__(kSweepThreads, clustered_blocks_each(kForm))
    clustered_kernel(const __grid_constant__ Tiling tiling, const __grid_constant__ Sweep sweep) {
  __shared__ Inbox<State, kLargestCluster * kSweepThreads / kWarpSize> inbox;
  if (tiling.cluster > 1) inbox.template open<Cluster>();
  const unsigned split = Cluster::rank() * (kSweepThreads / kWarpSize) + warp_id();
  const WalkerOf<kForm> walker(sweep, tiling, {Cluster::index(), split, lane_id(), 0}, kWarpBits);
  State states[1];
  absorb_tiles<kSumsExps>(states, walker, sweep);
  State::join(walker.team(), states);
  if (tiling.cluster > 1) {
    inbox.template post<Cluster>(split, states[0]);
  } else {
    inbox.template post<LoneBlock>(split, states[0]);
  }
  if (split != 0) return;
  states[0] = {};
  for (unsigned other = lane_id(); other < tiling.splits; other += kWarpSize) {
    states[0].merge(inbox[other]);
  }
  finish(states, walker, {}, sweep);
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
  dispatch_form(form, [&]<Form kForm> {
    launch_sweep<reduce_kernel<State, kForm, kSumsExps>>(context, sweep, tiling, partials);
  });
}

/// Unless the sweep does not suit.
template <class State, Form kForm, bool kSumsExps>
bool launch_clustered(const Context& context, const Sweep& sweep) {
  constexpr auto kKernel = clustered_kernel<State, kForm, kSumsExps>;
  const auto tiling =
      tile_in_clusters(sweep, kForm, largest_cluster<kKernel>(context.device(), kSweepThreads),
                       multiprocessors(context.device()));
  if (tiling) launch_sweep<kKernel>(context, sweep, *tiling);
  return tiling.has_value();
}

constexpr std::size_t kStateBytes = 16;

template <class State, bool kSumsExps = false>
void reduce(const Context& context, const Sweep& sweep) {
  static_assert(sizeof(State) <= kStateBytes);
  const Form form = reduction_form(sweep);
  if ((form == Form::kPlainRows &&
       launch_clustered<State, Form::kPlainRows, kSumsExps>(context, sweep)) ||
      (form == Form::kAnyRows &&
       launch_clustered<State, Form::kAnyRows, kSumsExps>(context, sweep))) {
    return;
  }
  // A join across warps costs as much as a patch of 16-bit elements, so their rows do without.
  const int team_bits =
      sweep.across || sweep.x.dtype == DType::kFloat32 ? kSweepThreadBits : kWarpBits;
  const Tiling tiling = tile_reduction(sweep, form, team_bits, multiprocessors(context.device()));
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
