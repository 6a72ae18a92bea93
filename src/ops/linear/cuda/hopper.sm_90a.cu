// The product of 16-bit matrices on Hopper, from CUTLASS's tensor-core, copy and barrier atoms.
//
// One warp feeds a ring of stages in shared memory through the tensor copy engine. One or two
// warpgroups multiply them, 64 outputs each. The weights are the operand with 64 rows, and the
// tokens the one whose width is free. So a narrow tile streams weights at memory speed, a wide one
// fills the tensor cores, and all add along the depth in one order.

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED  // Widths other than the usual seven.
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/layout.hpp>
// Needs the one above.
#include <cute/arch/mma_sm90.hpp>
#include <utility>

#include "cuda/launch.h"
#include "ops/linear/cuda/box_writer.cuh"
#include "ops/linear/cuda/finish.cuh"
#include "ops/linear/cuda/tensor_map.h"
#include "ops/linear/cuda/tiles.cuh"

namespace logitkit::cuda {
namespace {

namespace gmma = cute::SM90::GMMA;
using cutlass::arch::ClusterBarrier;
using cutlass::arch::ClusterTransactionBarrier;
using cutlass::arch::NamedBarrier;

/// Of a value that a whole warp has. The compiler then keeps it, and what follows from it, in the
/// uniform registers that copies and tensor cores take their operands from.
template <class T>
__device__ __forceinline__ T uniform(T value) {
  return __shfl_sync(kFullWarp, value, 0);
}

/// A block's stages, and one warp's place among them. A stage has a line for each output of the
/// tile's slabs, and then for each of its tokens.
class Ring {
 public:
  __device__ __forceinline__ Ring(std::byte* memory, const LinearPlan& plan)
      : plan_(plan),
        memory_(memory),
        told_block_(uniform(plan.peers > 1 ? 0 : Cluster::rank()) + lane_id()) {}

  /// One thread calls this, before a barrier.
  __device__ __forceinline__ void open() const {
    for (int stage = 0; stage < plan_.stages; ++stage) {
      ClusterBarrier::init(barriers() + stage, 1);
      ClusterBarrier::init(barriers() + plan_.stages + stage,
                           plan_.slabs() * kSlabWarps * plan_.peers);
    }
    cutlass::arch::fence_barrier_init();
  }

  [[nodiscard]] __device__ __forceinline__ std::byte* memory() const { return memory_; }
  [[nodiscard]] __device__ __forceinline__ int stage() const { return stage_; }

  /// A line of the stage.
  [[nodiscard]] __device__ __forceinline__ std::byte* at(int line) const {
    const int offset = stage_ * plan_.stage_bytes + line * kLineBytes;
    return memory_ + offset;
  }

  /// Waits until the stage is free. Returns the barrier that counts so many bytes in.
  [[nodiscard]] __device__ __forceinline__ std::uint64_t* claim(int bytes) const {
    ClusterBarrier::wait(emptied(), phase_ ^ 1);
    ClusterTransactionBarrier::arrive_and_expect_tx(filled(), bytes);
    return filled();
  }

  __device__ __forceinline__ void wait_until_full() const {
    ClusterBarrier::wait(filled(), phase_);
  }

  /// A lane tells each block that may refill `stage`, if `is_due`.
  __device__ __forceinline__ void release(int stage, bool is_due) const {
    ClusterBarrier::arrive(barriers() + plan_.stages + stage, told_block_,
                           is_due && lane_id() < plan_.peers ? 1 : 0);
  }

  /// Waits until every stage is free: a block's barriers must outlast its peer's use of them.
  __device__ __forceinline__ void drain() {
#pragma unroll 1
    for (int left = plan_.stages; left > 0; --left, advance()) {
      ClusterBarrier::wait(emptied(), phase_ ^ 1);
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
  int told_block_;  ///< By this lane, of its warp's releases.
  int stage_ = 0;
  unsigned phase_ = 0;
};

struct Maps {
  CUtensorMap weight;
  CUtensorMap x;       ///< If there are several tiles of tokens.
  CUtensorMap last_x;  ///< Its box ends at the edge: each line past that would take eight cycles.
  CUtensorMap out;     ///< If `writes_boxes`.
};

LOGITKIT_RULE bool writes_boxes(const Job& job) {
  return job.in_boxes && job.plan.parts == 1 && job.plan.has_whole_slabs();
}

/// Calls `visit(line, inner, outer)` with the place and coordinates of a step's boxes of weights. A
/// box's lines are 128 bytes, so transposed weights take one for each slab.
template <class Visit>
__device__ __forceinline__ void each_weight_box(const Job& job, Tile tile, int step, Visit visit) {
  const int depth = step * kBoxDepth;
  const int output = static_cast<int>(tile.output);
  if (!job.transposed) return visit(0, depth, output);
  visit(0, output, depth);
  if (job.plan.tile_outputs > kSlabOutputs) visit(kSlabOutputs, output + kSlabOutputs, depth);
}

/// Keeps memory busy while the kernel before ends. That one may yet write the weights, which L2
/// would see.
__device__ __forceinline__ void prefetch_weights(const Maps& maps, const Job& job) {
  const Steps<int> steps(job.plan);
  const Tile tile = tile_at(job.plan, Cluster::index());
#pragma unroll 1
  for (int step = steps.begin; step < lesser(steps.begin + job.plan.early_steps, steps.end);
       ++step) {
    each_weight_box(job, tile, step, [&](int /*line*/, int inner, int outer) {
      cute::SM90_TMA_LOAD_2D::PREFETCH::copy(&maps.weight, inner, outer);
    });
  }
}

/// One thread's loop, in which every instruction waits for the one before. The blocks of a pair
/// take turns to load the weights, for both.
template <bool kPaired>
__device__ __forceinline__ void produce(const Maps& maps, const Job& job, Ring ring) {
  const LinearPlan& plan = job.plan;
  const std::uint64_t weight_hint = cache_hint(plan.streams_weights);
  const Steps<int> steps(plan);
  for (unsigned turn = Cluster::index(); turn < plan.turns(); turn += plan.clusters) {
    const Tile tile = tile_at(plan, turn);
    const int bytes = (plan.tile_outputs + tokens_from(job, tile.token)) * kLineBytes;
    const CUtensorMap* const x =
        tile.token + plan.tile_tokens < job.x.count ? &maps.x : &maps.last_x;
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step, ring.advance()) {
      std::uint64_t* const barrier = ring.claim(bytes);
      each_weight_box(job, tile, step, [&](int line, int inner, int outer) {
        if constexpr (!kPaired) {
          cute::SM90_TMA_LOAD_2D::copy(&maps.weight, barrier, weight_hint, ring.at(line), inner,
                                       outer);
        } else if ((step & 1) == Cluster::rank()) {
          cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&maps.weight, barrier, 0b11, weight_hint,
                                                 ring.at(line), inner, outer);
        }
      });
      cute::SM90_TMA_LOAD_2D::copy(x, barrier, cache_hint(false), ring.at(plan.token_line()),
                                   step * kBoxDepth, tile.token);
    }
  }
  admit_next_kernel();  // Any sooner, its prefetches would only compete with these loads.
  if constexpr (kPaired) ring.drain();
}

/// The word of a descriptor that says where a box begins, in units of 16 bytes.
__device__ __forceinline__ unsigned place_of(const std::byte* box) {
  constexpr unsigned kLeadingOffset = 1 << 16;
  return kLeadingOffset + ((cute::cast_smem_ptr_to_uint(box) & 0x3FFFFU) >> 4);
}

/// Of a box whose lines are swizzled in groups, as the copy engine leaves them.
__device__ __forceinline__ std::uint64_t describe(unsigned place, int bytes_in) {
  cute::GmmaDescriptor descriptor;
  descriptor.bitfield.stride_byte_offset_ = kGroupLines * kLineBytes >> 4;
  descriptor.bitfield.layout_type_ = static_cast<std::uint8_t>(gmma::LayoutType::B128);
  descriptor.reg32_[0] = place + (bytes_in >> 4);
  return descriptor.desc_;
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
  constexpr int kAlongLine = kAtomDepth * sizeof(Element);
  constexpr int kAlongWeights = kMajor == gmma::Major::K ? kAlongLine : kAtomDepth * kLineBytes;
#pragma unroll
  for (float& sum : sums) {
    sum = 0;
    cute::warpgroup_fence_operand(sum);
  }
  const unsigned first_weights =
      place_of(ring.memory() + std::ptrdiff_t{slab} * kSlabOutputs * kLineBytes);
  const unsigned first_tokens =
      place_of(ring.memory() + std::ptrdiff_t{plan.token_line()} * kLineBytes);
  const unsigned pitch = plan.stage_bytes >> 4;
  int last_stage = 0;
  // This loop's own instructions bound a small tile's speed, so it has no branch to spare.
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const unsigned weights = first_weights + ring.stage() * pitch;
    const unsigned tokens = first_tokens + ring.stage() * pitch;
    ring.wait_until_full();
    cute::warpgroup_arrive();
#pragma unroll
    for (int atom = 0; atom < kBoxDepth / kAtomDepth; ++atom) {
      issue<Atom>(describe(weights, atom * kAlongWeights), describe(tokens, atom * kAlongLine),
                  sums, std::make_index_sequence<kCount>());
    }
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<1>();
    ring.release(last_stage, step > 0);
    last_stage = ring.stage();
  }
  cute::warpgroup_wait<0>();
  ring.release(last_stage, true);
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
  const int column = warp_id() % kSlabWarps * 16;
  float* const corner = rows_down(slab, -first) + column;
#pragma unroll
  for (int chunk = 0; chunk < 2 * kCount; chunk += kChunk) {
    if (!is_whole && chunk != first) continue;
#pragma unroll
    for (int token = chunk; token < lesser(chunk + kChunk, 2 * kCount); token += 8) {
      stage_atom(&sums[token / 2], lane_id(), rows_down(corner, token));
    }
  }
}

/// A split tile is its block's only one, and is staged whole, over the ring. Any other goes chunk
/// by chunk through a slab of its warpgroup's own, while the ring fills for the next tile.
template <int kChunk, int kCount>
__device__ __forceinline__ void finish_through_slab(const Job& job, int slab,
                                                    const float (&sums)[kCount], float* staged,
                                                    Tile tile, int count) {
  const LinearPlan& plan = job.plan;
  const Finisher<lesser(kCount / 4, 4)> finisher(job, tile, slab);
  const bool is_split = plan.parts > 1;
  const int round = is_split ? 2 * kCount : kChunk;
#pragma unroll 1
  for (int first = 0; first < count; first += round) {
    NamedBarrier::sync(is_split ? plan.slabs() * kSlabThreads : kSlabThreads, is_split ? 0 : slab);
    stage_chunks<kChunk>(sums, is_split, first, staged);
    if (!is_split) NamedBarrier::sync(kSlabThreads, slab);
    finisher.write(staged, tile.token + first, lesser(count - first, round));
  }
}

template <int kTokens>
__device__ __forceinline__ void consume(const Maps& maps, const Job& job, int warp, Ring ring) {
  constexpr int kChunk = chunk_tokens(kTokens);
  const LinearPlan& plan = job.plan;
  const int slab = warp / kSlabWarps;
  const int own_offset = plan.slab_offset + slab * plan.slab_bytes;
  std::byte* const own = ring.memory() + own_offset;
  BoxWriter<kChunk> writer(maps.out, job, warp, own);
  for (unsigned turn = Cluster::index(); turn < plan.turns(); turn += plan.clusters) {
    const Tile tile = tile_at(plan, turn);
    const Bias<2> bias = writer.load_bias(tile);
    float sums[kTokens / 2];
    sum_tile(job, slab, ring, sums);
    const int count = tokens_from(job, tile.token);
    if (writes_boxes(job)) {
      writer.write(sums, bias, tile, count);
    } else {
      finish_through_slab<kChunk>(job, slab, sums, reinterpret_cast<float*>(own), tile, count);
    }
  }
  writer.close();
}

template <int kTokens>
__global__ void __launch_bounds__(3 * kSlabThreads, 1)
    multiply_on_hopper(const __grid_constant__ Maps maps, const __grid_constant__ Job job) {
  // The swizzle repeats every 1,024 bytes of address.
  extern __shared__ __align__(1024) std::byte memory[];
  const Ring ring(static_cast<std::byte*>(
                      __cvta_shared_to_generic(uniform(cute::cast_smem_ptr_to_uint(memory)))),
                  job.plan);
  const int warp = uniform(warp_id());
  const int consumers = job.plan.slabs() * kSlabWarps;
  if (warp == 0 && cute::elect_one_sync() != 0) ring.open();
  if (warp == consumers && cute::elect_one_sync() != 0) {
    cute::prefetch_tma_descriptor(reinterpret_cast<const cute::TmaDescriptor*>(&maps.last_x));
    prefetch_weights(maps, job);
  }
  if (job.plan.peers > 1) {
    Cluster::arrive();
    Cluster::wait();
  } else {
    __syncthreads();
  }
  wait_for_prior_kernel();
  if (warp < consumers) {
    cutlass::arch::warpgroup_reg_alloc<232>();
    consume<kTokens>(maps, job, warp, ring);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<40>();
    if (warp == consumers && cute::elect_one_sync() != 0) {
      if (job.plan.peers > 1) {
        produce<true>(maps, job, ring);
      } else {
        produce<false>(maps, job, ring);
      }
    }
  }
}

template <int... kIndex>
auto kernel_for(int tokens, std::integer_sequence<int, kIndex...> /*indices*/) {
  constexpr std::array kKernels{multiply_on_hopper<(kIndex + 1) * kBoxTokens>...};
  return kKernels[tokens / kBoxTokens - 1];
}

}  // namespace

void launch_hopper(const Context& context, const Job& job) {
  const LinearPlan& plan = job.plan;
  const auto kernel = kernel_for(plan.tile_tokens,
                                 std::make_integer_sequence<int, kMostHopperTokens / kBoxTokens>());
  // This also gives a new thread the context that describing a matrix needs.
  allow_shared_bytes(reinterpret_cast<const void*>(kernel), kHopperSharedBytes);
  const std::int64_t depth = job.product.depth;
  const Rows& weight = job.weight;
  const auto x_map = [&](int first) {
    return tensor_map(job.x.data, depth, job.x.count, job.x.row_step, tokens_from(job, first));
  };
  Maps maps{};
  maps.weight =
      job.transposed
          ? tensor_map(weight.data, weight.count, depth, weight.step, kBoxDepth)
          : tensor_map(weight.data, depth, weight.count, weight.row_step, plan.tile_outputs);
  if (job.x.count > plan.tile_tokens) maps.x = x_map(0);
  maps.last_x = x_map(static_cast<int>(job.x.count - 1) / plan.tile_tokens * plan.tile_tokens);
  if (writes_boxes(job)) {
    const std::int64_t step = out_row_step(job.product);
    maps.out =
        tensor_map(static_cast<std::uint16_t*>(job.product.out.data) + job.first_token * step,
                   job.product.outputs, job.x.count, step, kBoxTokens);
  }
  launch(kernel, launch_shape(plan, true), context, maps, job);
}

}  // namespace logitkit::cuda
