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

  /// Past its barrier, the other buffer is free too.
  __device__ __forceinline__ void send(int token, std::int64_t output, int count) const {
    const int slab = warp_ / kSlabWarps;
    const int line = warp_ % kSlabWarps * kBoxTokens;
    cute::tma_store_fence();
    cute::tma_store_wait<0>();
    cutlass::arch::NamedBarrier::sync(kSlabThreads, slab);
    if (line < count && cute::elect_one_sync() != 0) {
      cute::SM90_TMA_STORE_2D::copy(&map_, at(line), static_cast<int>(output) + slab * kSlabOutputs,
                                    token + line);
      cute::tma_store_arrive();
    }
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
