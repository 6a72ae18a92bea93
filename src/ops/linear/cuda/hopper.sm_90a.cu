// The product of 16-bit matrices on Hopper, from CUTLASS's tensor-core, copy and barrier atoms.
//
// One warp feeds a ring of stages in shared memory through the tensor copy engine. One or two
// warpgroups multiply them, 64 outputs each. The weights are the operand with 64 rows, and the
// tokens the one whose width is free. So a narrow tile streams weights at memory speed, a wide one
// fills the tensor cores, and all add along the depth in one order.

#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/layout.hpp>
// Needs the one above.
#include <cute/arch/mma_sm90.hpp>
#include <utility>

#include "cuda/launch.h"
#include "ops/linear/cuda/finish.cuh"
#include "ops/linear/cuda/tensor_map.h"
#include "ops/linear/cuda/tiles.cuh"

namespace logitkit::cuda {
namespace {

namespace gmma = cute::SM90::GMMA;
using cutlass::arch::ClusterBarrier;
using cutlass::arch::ClusterTransactionBarrier;
using cutlass::arch::NamedBarrier;

/// A block's stages, and one warp's place among them. A stage is `plan.slices` slices of depth, and
/// a slice is a box of weights for each warpgroup and then a box of tokens.
class Ring {
 public:
  __device__ __forceinline__ Ring(std::byte* memory, const LinearPlan& plan)
      : plan_(plan), memory_(memory) {}

  /// One thread calls this, before a barrier.
  __device__ __forceinline__ void open() const {
    for (int stage = 0; stage < plan_.stages; ++stage) {
      ClusterBarrier::init(barriers() + stage, 1);
      ClusterBarrier::init(barriers() + plan_.stages + stage,
                           plan_.peers * plan_.slabs() * kSlabThreads / kWarpSize);
    }
    cutlass::arch::fence_barrier_init();
  }

  /// A line of the stage.
  [[nodiscard]] __device__ __forceinline__ std::byte* at(int slice, int line) const {
    const int offset = stage_ * plan_.stage_bytes + slice * plan_.slice_bytes() + line * kLineBytes;
    return memory_ + offset;
  }

  /// Waits until the stage is free in every peer. Returns the barrier that counts its bytes in.
  [[nodiscard]] __device__ __forceinline__ std::uint64_t* claim() const {
    ClusterBarrier::wait(emptied(), phase_ ^ 1);
    ClusterTransactionBarrier::arrive_and_expect_tx(filled(), plan_.stage_bytes);
    return filled();
  }

  __device__ __forceinline__ void wait_until_full() const {
    ClusterBarrier::wait(filled(), phase_);
  }

  __device__ __forceinline__ void release() const {
    if (plan_.peers > 1) {
      ClusterBarrier::arrive(emptied(), lane_id(), lane_id() < plan_.peers ? 1 : 0);
    } else if (lane_id() == 0) {
      ClusterBarrier::arrive(emptied());
    }
  }

  __device__ __forceinline__ void advance() {
    if (++stage_ < plan_.stages) return;
    stage_ = 0;
    phase_ ^= 1;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ std::uint64_t* barriers() const {
    return reinterpret_cast<std::uint64_t*>(memory_ + plan_.barrier_offset);
  }
  [[nodiscard]] __device__ __forceinline__ std::uint64_t* filled() const {
    return barriers() + stage_;
  }
  [[nodiscard]] __device__ __forceinline__ std::uint64_t* emptied() const {
    return filled() + plan_.stages;
  }

  const LinearPlan& plan_;
  std::byte* memory_;
  int stage_ = 0;
  unsigned phase_ = 0;
};

struct Maps {
  CUtensorMap weight;
  CUtensorMap x;
};

/// Calls `visit(slice, slab, inner, outer)` with the coordinates of a step's boxes of weights.
template <class Visit>
__device__ __forceinline__ void each_weight_box(const Job& job, Tile tile, int step, Visit visit) {
#pragma unroll 1
  for (int slice = 0; slice < job.plan.slices; ++slice) {
    const int depth = (step * job.plan.slices + slice) * kSliceDepth;
#pragma unroll 1
    for (int slab = 0; slab < job.plan.slabs(); ++slab) {
      const int output = static_cast<int>(tile.output) + slab * kSlabOutputs;
      visit(slice, slab, job.transposed ? output : depth, job.transposed ? depth : output);
    }
  }
}

/// Keeps memory busy while the kernel before ends. That one may yet write the weights, which L2
/// would see.
__device__ __forceinline__ void prefetch_weights(const Maps& maps, const Job& job) {
  const Steps<int> steps(job.plan);
  const Tile tile = tile_at(job.plan, Cluster::index());
#pragma unroll 1
  for (int step = steps.begin; step < lesser(steps.begin + job.plan.early_steps, steps.end);
       ++step) {
    each_weight_box(job, tile, step, [&](int /*slice*/, int /*slab*/, int inner, int outer) {
      cute::SM90_TMA_LOAD_2D::PREFETCH::copy(&maps.weight, inner, outer);
    });
  }
}

/// Peers have the same tokens, so each loads a share of them for all.
__device__ __forceinline__ void load_step(const Maps& maps, const Job& job, Tile tile, int step,
                                          const Ring& ring) {
  using Hint = cute::TMA::CacheHintSm90;
  const LinearPlan& plan = job.plan;
  constexpr auto kKeep = static_cast<std::uint64_t>(Hint::EVICT_NORMAL);
  const auto weight_hint = plan.streams ? static_cast<std::uint64_t>(Hint::EVICT_FIRST) : kKeep;
  std::uint64_t* const barrier = ring.claim();
  each_weight_box(job, tile, step, [&](int slice, int slab, int inner, int outer) {
    cute::SM90_TMA_LOAD_2D::copy(&maps.weight, barrier, weight_hint,
                                 ring.at(slice, slab * kSlabOutputs), inner, outer);
  });
  const int share = plan.peers > 1 ? Cluster::rank() * plan.tile_tokens / kMostPeers : 0;
#pragma unroll 1
  for (int slice = 0; slice < plan.slices; ++slice) {
    std::byte* const to = ring.at(slice, plan.tile_outputs + share);
    const int depth = (step * plan.slices + slice) * kSliceDepth;
    if (plan.peers > 1) {
      cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&maps.x, barrier, (1 << kMostPeers) - 1, kKeep, to,
                                             depth, tile.token + share);
    } else {
      cute::SM90_TMA_LOAD_2D::copy(&maps.x, barrier, kKeep, to, depth, tile.token);
    }
  }
}

__device__ __forceinline__ void produce(const Maps& maps, const Job& job, Ring ring) {
  const Steps<int> steps(job.plan);
  for (unsigned turn = Cluster::index(); turn < job.plan.turns(); turn += job.plan.clusters) {
    const Tile tile = tile_at(job.plan, turn);
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step, ring.advance()) {
      load_step(maps, job, tile, step, ring);
    }
  }
}

/// Of a box whose lines are swizzled in groups of eight, as the copy engine leaves them.
__device__ __forceinline__ std::uint64_t describe(const std::byte* box) {
  cute::GmmaDescriptor descriptor;
  descriptor.bitfield.leading_byte_offset_ = 1;
  descriptor.bitfield.stride_byte_offset_ = 8 * kLineBytes >> 4;
  descriptor.bitfield.layout_type_ = static_cast<std::uint8_t>(gmma::LayoutType::B128);
  return descriptor.desc_ | (cute::cast_smem_ptr_to_uint(box) & 0x3FFFFU) >> 4;
}

template <class Atom, int kCount, std::size_t... kIndex>
__device__ __forceinline__ void issue(std::uint64_t weights, std::uint64_t tokens,
                                      float (&sums)[kCount],
                                      std::index_sequence<kIndex...> /*indices*/) {
  Atom::fma(weights, tokens, sums[kIndex]...);
}

/// Sets `sums` to a warpgroup's product over the next `steps` stages.
template <class Element, gmma::Major kMajor, int kCount>
__device__ __forceinline__ void multiply(const LinearPlan& plan, int slab, int steps, Ring& ring,
                                         float (&sums)[kCount]) {
  constexpr int kAtomDepth = 16;
  using Shape = cute::Shape<cute::Int<kSlabOutputs>, cute::Int<2 * kCount>, cute::Int<kAtomDepth>>;
  using Atom = decltype(gmma::ss_op_selector<Element, Element, float, Shape, kMajor>());
  // Descriptors count in 16 bytes.
  constexpr int kAlongLine = kAtomDepth * sizeof(Element) / 16;
  constexpr int kAlongWeights =
      kMajor == gmma::Major::K ? kAlongLine : kAtomDepth * kLineBytes / 16;
#pragma unroll
  for (float& sum : sums) {
    sum = 0;
    cute::warpgroup_fence_operand(sum);
  }
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    std::uint64_t weights = describe(ring.at(0, slab * kSlabOutputs));
    std::uint64_t tokens = describe(ring.at(0, plan.tile_outputs));
    ring.wait_until_full();
#pragma unroll 1
    for (int slice = 0; slice < plan.slices; ++slice) {
      cute::warpgroup_arrive();
#pragma unroll
      for (int atom = 0; atom < kSliceDepth / kAtomDepth; ++atom) {
        issue<Atom>(weights + atom * kAlongWeights, tokens + atom * kAlongLine, sums,
                    std::make_index_sequence<kCount>());
      }
      cute::warpgroup_commit_batch();
      weights += plan.slice_bytes() / 16;
      tokens += plan.slice_bytes() / 16;
    }
    cute::warpgroup_wait<0>();
    ring.release();
  }
#pragma unroll
  for (float& sum : sums) cute::warpgroup_fence_operand(sum);
}

template <int kCount>
__device__ __forceinline__ void multiply(const Job& job, int slab, int steps, Ring& ring,
                                         float (&sums)[kCount]) {
  const auto of_type = [&]<class Element>(Element) {
    if (job.transposed) {
      multiply<Element, gmma::Major::MN>(job.plan, slab, steps, ring, sums);
    } else {
      multiply<Element, gmma::Major::K>(job.plan, slab, steps, ring, sums);
    }
  };
  if (job.product.x.dtype == DType::kBFloat16) {
    of_type(cute::bfloat16_t{});
  } else {
    of_type(cute::half_t{});
  }
}

/// Over the block's whole share of the depth, in chains if the tile leaves registers for that.
template <int kCount>
__device__ __forceinline__ void sum_tile(const Job& job, int slab, Ring& ring,
                                         float (&sums)[kCount]) {
  const Steps<int> steps(job.plan);
  if constexpr (2 * kCount > kMostChainedTokens) {
    multiply(job, slab, steps.end - steps.begin, ring, sums);
  } else {
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll 1
    for (int left = steps.end - steps.begin; left > 0; left -= job.plan.chain_steps) {
      float chain[kCount];
      multiply(job, slab, lesser(left, job.plan.chain_steps), ring, chain);
#pragma unroll
      for (int index = 0; index < kCount; ++index) sums[index] += chain[index];
    }
  }
}

/// Stages the chunk of tokens from `first`, or all of them if `is_whole`. Registers have no
/// run-time index, so each chunk has its own stores.
template <int kChunk, int kCount>
__device__ __forceinline__ void stage_chunks(const float (&sums)[kCount], bool is_whole, int first,
                                             float* slab) {
  const int column = warp_id() % 4 * 16;
  float* const corner = rows_down(slab, -first) + column;
#pragma unroll
  for (int chunk = 0; chunk < 2 * kCount; chunk += kChunk) {
    if (!is_whole && chunk != first) continue;
#pragma unroll
    for (int token = chunk; token < chunk + kChunk; token += 8) {
      stage_atom(&sums[token / 2], rows_down(corner, token));
    }
  }
}

/// A split tile is its block's only one, and is staged whole, over the ring. Any other goes chunk
/// by chunk through two slabs of its warpgroup's own, while the ring fills for the next tile.
template <int kTokens>
__device__ __forceinline__ void consume(const Job& job, std::byte* memory, Ring ring) {
  constexpr int kChunk = chunk_tokens(kTokens);
  const LinearPlan& plan = job.plan;
  const int slab = __shfl_sync(kFullWarp, thread_id() / kSlabThreads, 0);
  const bool is_split = plan.parts > 1;
  int slab_in_use = 2 * slab;
  for (unsigned turn = Cluster::index(); turn < plan.turns(); turn += plan.clusters) {
    const Tile tile = tile_at(plan, turn);
    const Finisher<kChunk / 8> finisher(job, tile.output + std::int64_t{slab} * kSlabOutputs);
    float sums[kTokens / 2];
    sum_tile(job, slab, ring, sums);

    if (is_split) NamedBarrier::sync(plan.slabs() * kSlabThreads, 2);
    const int count = lesser(static_cast<int>(job.x.count) - tile.token, kTokens);
    const int round = is_split ? kTokens : kChunk;
#pragma unroll 1
    for (int first = 0; first < count; first += round, slab_in_use ^= 1) {
      float* const staged = rows_down(reinterpret_cast<float*>(memory + plan.slab_offset),
                                      is_split ? slab * kTokens : slab_in_use * kChunk);
      stage_chunks<kChunk>(sums, is_split, first, staged);
      if (is_split) {
        Cluster::arrive();
        Cluster::wait();
      } else {
        NamedBarrier::sync(kSlabThreads, slab);
      }
      finisher.write(staged, tile.token + first, lesser(count - first, round));
    }
  }
  if (Cluster::size() > 1) {  // A block's shared memory must outlast the others' use of it.
    Cluster::arrive();
    Cluster::wait();
  }
}

template <int kTokens>
__global__ void __launch_bounds__(2 * kSlabThreads + producer_threads(kTokens),
                                  kTokens <= kMostSharingTokens ? 2 : 1)
    multiply_on_hopper(const __grid_constant__ Maps maps, const __grid_constant__ Job job) {
  // The swizzle repeats every 1,024 bytes of address.
  extern __shared__ __align__(1024) std::byte memory[];
  const Ring ring(memory, job.plan);
  const int consumers = job.plan.slabs() * kSlabThreads;
  if (thread_id() == 0) ring.open();
  if (thread_id() == consumers) {
    cute::prefetch_tma_descriptor(&maps.x);
    prefetch_weights(maps, job);
  }
  __syncthreads();
  if (job.plan.peers > 1) {
    Cluster::arrive();
    Cluster::wait();
  }
  wait_for_prior_kernel();
  admit_next_kernel();
  constexpr bool kTradesRegisters = producer_threads(kTokens) == kSlabThreads;
  if (thread_id() < consumers) {
    if constexpr (kTradesRegisters) cutlass::arch::warpgroup_reg_alloc<232>();
    consume<kTokens>(job, memory, ring);
  } else {
    if constexpr (kTradesRegisters) cutlass::arch::warpgroup_reg_dealloc<40>();
    if (thread_id() == consumers) produce(maps, job, ring);
  }
}

template <std::size_t... kIndex>
auto kernel_for(int tokens, std::index_sequence<kIndex...> /*indices*/) {
  constexpr std::array kKernels{multiply_on_hopper<kHopperWidths[kIndex]>...};
  return kKernels[std::ranges::find(kHopperWidths, tokens) - kHopperWidths.begin()];
}

}  // namespace

void launch_hopper(const Context& context, const Job& job) {
  const LinearPlan& plan = job.plan;
  const auto kernel =
      kernel_for(plan.tile_tokens, std::make_index_sequence<kHopperWidths.size()>());
  // This also gives a new thread the context that describing a matrix needs.
  allow_shared_bytes(reinterpret_cast<const void*>(kernel), kHopperSharedBytes);
  const std::int64_t depth = job.product.depth;
  const Rows& weight = job.weight;
  const Maps maps{
      job.transposed ? tensor_map(weight.data, weight.count, depth, weight.step, kSliceDepth)
                     : tensor_map(weight.data, depth, weight.count, weight.row_step, kSlabOutputs),
      tensor_map(job.x.data, depth, job.x.count, job.x.row_step, plan.tile_tokens / plan.peers)};
  launch(kernel, launch_shape(plan, true), context, maps, job);
}

}  // namespace logitkit::cuda
