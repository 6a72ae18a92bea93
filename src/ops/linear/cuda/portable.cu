// The product on any GPU from sm_80, for any layout of the weights, and for f32.

#include <algorithm>
#include <cute/arch/copy_sm80.hpp>
#include <utility>

#include "cuda/launch.h"
#include "ops/linear/cuda/finish.cuh"
#include "ops/linear/cuda/tiles.cuh"
#include "ops/linear/cuda/warp_product.cuh"

namespace logitkit::cuda {
namespace {

/// Not inlined, so that the kernels are compiled with one copy. Their sums are staged by now.
__device__ __noinline__ void finish_tile(const Job& job, Tile tile, const float* slabs) {
  const LinearPlan& plan = job.plan;
  const int slab = thread_id() / kSlabThreads;
  const Finisher<4> finisher(job, tile, slab);
  if (plan.parts == 1) __syncthreads();
  finisher.write(rows_down(slabs, slab * plan.tile_tokens), tile.token,
                 tokens_from(job, tile.token));
}

template <class T, bool kTransposed, int kTokens>
__global__ void __launch_bounds__(portable_tile(kTokens).outputs / kSlabOutputs * kSlabThreads,
                                  portable_tile(kTokens).resident_blocks)
    multiply_portably(const __grid_constant__ Job job) {
  constexpr PortableTile kTile = portable_tile(kTokens);
  constexpr int kThreads = kTile.outputs / kSlabOutputs * kSlabThreads;
  constexpr int kWarpsDown = kTile.outputs / kTile.warp_outputs;
  constexpr int kWarpTokens = kTokens * kWarpsDown * kWarpSize / kThreads;
  using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, float>;
  struct Stage {
    Panel<Bits, portable_tile(kTokens).outputs, kTransposed> weights;
    Panel<Bits, kTokens, false> tokens;
  };
  extern __shared__ __align__(16) std::byte memory[];
  auto* const stages = reinterpret_cast<Stage*>(memory);

  const Tile tile = tile_at(job.plan, Cluster::index());
  const Steps<std::int64_t> steps(job.plan);
  WarpProduct<T, kTile.warp_outputs / 16, kWarpTokens / 8> product{
      warp_id() % kWarpsDown * kTile.warp_outputs, warp_id() / kWarpsDown * kWarpTokens};
  wait_for_prior_kernel();
  admit_next_kernel();

  // Each turn starts one step's loads, and multiplies the step that is `kAhead` before it.
  constexpr int kAhead = kTile.stages - 1;
  int filling = 0;
  int chain_left = job.plan.chain_steps;
#pragma unroll 1
  for (std::int64_t step = steps.begin; step < steps.end + kAhead; ++step) {
    cute::cp_async_wait<kAhead - 1>();
    __syncthreads();
    if (step < steps.end) {
      const std::int64_t depth = job.product.depth;
      const std::int64_t first = step * decltype(Stage::tokens)::kDepth;
      Stage& stage = stages[filling];
      stage.tokens.template load<kThreads>(job.x, depth, true, tile.token, first);
      stage.weights.template load<kThreads>(job.weight, depth, job.aligned, tile.output, first);
    }
    cute::cp_async_fence();
    filling = filling == kAhead ? 0 : filling + 1;
    if (step < steps.begin + kAhead) continue;
    product.add(stages[filling].weights, stages[filling].tokens);
    if (--chain_left == 0 || step + 1 == steps.end + kAhead) {
      product.end_chain();
      chain_left = job.plan.chain_steps;
    }
  }

  __syncthreads();
  auto* const slabs = reinterpret_cast<float*>(memory);
  float* const corner = rows_down(slabs, product.output / kSlabOutputs * kTokens + product.token) +
                        product.output % kSlabOutputs;
#pragma unroll
  for (int down = 0; down < kTile.warp_outputs / 16; ++down) {
#pragma unroll
    for (int across = 0; across < kWarpTokens / 8; ++across) {
      stage_atom(product.sums[down][across], product.lane(),
                 rows_down(corner, across * 8) + down * std::ptrdiff_t{16});
    }
  }
  finish_tile(job, tile, slabs);
}

template <class T, bool kTransposed, std::size_t... kIndex>
auto kernel_for(int tokens, std::index_sequence<kIndex...> /*indices*/) {
  constexpr std::array kKernels{multiply_portably<T, kTransposed, kPortableWidths[kIndex]>...};
  return kKernels[std::ranges::find(kPortableWidths, tokens) - kPortableWidths.begin()];
}

}  // namespace

bool linear_has_clusters(Device device) {
  return can_start_early<multiply_portably<BFloat16, false, kPortableWidths[0]>>(device);
}

void launch_portable(const Context& context, const Job& job) {
  const LinearPlan& plan = job.plan;
  const auto kernel = dispatch_float(job.product.x.dtype, [&]<class T>(std::type_identity<T>) {
    constexpr std::make_index_sequence<kPortableWidths.size()> kWidths;
    return job.transposed ? kernel_for<T, true>(plan.tile_tokens, kWidths)
                          : kernel_for<T, false>(plan.tile_tokens, kWidths);
  });
  allow_shared_bytes(reinterpret_cast<const void*>(kernel), plan.shared_bytes);
  launch(kernel, launch_shape(plan, linear_has_clusters(context.device())), context, job);
}

}  // namespace logitkit::cuda
