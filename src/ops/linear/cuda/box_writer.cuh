#pragma once

// Hopper's short way from whole sums to plain 16-bit results. The epilogue runs in the registers
// that hold the sums, and the copy engine writes while the next tile is multiplied.

#include <cutlass/arch/barrier.h>

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90.hpp>

#include "cuda/tile_store.cuh"
#include "ops/linear/cuda/epilogue.cuh"
#include "ops/linear/cuda/tensor_map.h"
#include "ops/linear/cuda/tiles.cuh"

namespace logitkit::cuda {

/// For the copy engine. L2 evicts first what `streams` through it.
__device__ __forceinline__ std::uint64_t cache_hint(bool streams) {
  using Hint = cute::TMA::CacheHintSm90;
  return static_cast<std::uint64_t>(streams ? Hint::EVICT_FIRST : Hint::EVICT_NORMAL);
}

/// A warpgroup, which writes `kChunk` tokens at a time. Chunks take turns in two buffers, where a
/// token is a swizzled line. Each warp sends one box of them.
template <int kChunk>
class BoxWriter {
 public:
  /// `warp` is counted within the block.
  __device__ __forceinline__ BoxWriter(const CUtensorMap& map, const Job& job, int warp,
                                       std::byte* buffers)
      : map_(map), job_(job), warp_(warp), buffers_(buffers) {}

  [[nodiscard]] __device__ __forceinline__ Bias<2> load_bias(Tile tile) const {
    return {job_.product, tile.output + (warp_ * 16 + lane_id() / 4), 8};
  }

  template <int kCount>
  __device__ __forceinline__ void write(const float (&sums)[kCount], const Bias<2>& loaded,
                                        Tile tile, int count) {
    const Product& product = job_.product;
    float bias[2];
    loaded.read(product, bias);
    float values[kChunk / 2] = {};
#pragma unroll 1
    for (int first = 0; first < count; first += kChunk, buffer_ ^= kChunk * kLineBytes) {
      // Registers have no run-time index, so each chunk has its own instructions here.
#pragma unroll
      for (int chunk = 0; chunk < 2 * kCount; chunk += kChunk) {
        if (chunk != first) continue;
#pragma unroll
        for (int index = 0; index < lesser(kChunk / 2, kCount - chunk / 2); ++index) {
          values[index] =
              epilogue::add_scaled(bias[index / 2 % 2], product.alpha, sums[chunk / 2 + index]);
        }
      }
      squash(product, values);
      wait_for_buffer();
      if (product.out.dtype == DType::kBFloat16) {
        fill<BFloat16>(values);
      } else {
        fill<Float16>(values);
      }
      send(tile.token + first, tile.output, lesser(count - first, kChunk));
    }
  }

  /// The buffers must outlast the copies from them.
  __device__ __forceinline__ void close() const { cute::tma_store_wait<0>(); }

 private:
  /// The last chunk's copy may go on: it can queue for microseconds behind the loads.
  __device__ __forceinline__ void wait_for_buffer() const {
    cute::tma_store_wait<1>();
    cutlass::arch::NamedBarrier::sync(kSlabThreads, warp_ / kSlabWarps);
  }

  /// Transposes four 8 by 8 matrices at a time. Each eight lanes name the lines of one.
  template <class T>
  __device__ __forceinline__ void fill(const float (&values)[kChunk / 2]) const {
    const int line = lane_id() / 16 * 8 + lane_id() % 8;
    const int piece = (warp_ % kSlabWarps * 2 + lane_id() / 8 % 2) ^ line % 8;
#pragma unroll
    for (int token = 0; token < kChunk; token += kBoxTokens) {
      const auto pair = [&](int index) {
        return narrow_pair<T>(values[token / 2 + index], values[token / 2 + index + 1]);
      };
      cute::SM90_U16x8_STSM_T::copy(pair(0), pair(2), pair(4), pair(6),
                                    reinterpret_cast<cute::uint128_t*>(at(token + line))[piece]);
    }
  }

  __device__ __forceinline__ void send(int token, std::int64_t output, int count) const {
    const int slab = warp_ / kSlabWarps;
    const int line = warp_ % kSlabWarps * kBoxTokens;
    cute::tma_store_fence();
    cutlass::arch::NamedBarrier::sync(kSlabThreads, slab);
    if (line < count && cute::elect_one_sync() != 0) {
      // CUTLASS's atom takes no hint.
      asm volatile(
          "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint "
          "[%0, {%1, %2}], [%3], %4;" ::"l"(&map_),
          "r"(static_cast<int>(output) + slab * kSlabOutputs), "r"(token + line),
          "r"(cute::cast_smem_ptr_to_uint(at(line))), "l"(cache_hint(job_.plan.streams_results))
          : "memory");
    }
    cute::tma_store_arrive();  // Even with no box, so that each chunk counts as one.
  }

  [[nodiscard]] __device__ __forceinline__ std::byte* at(int line) const {
    const int offset = buffer_ + line * kLineBytes;
    return buffers_ + offset;
  }

  const CUtensorMap& map_;
  const Job& job_;
  int warp_;
  std::byte* buffers_;
  int buffer_ = 0;
};

}  // namespace logitkit::cuda
