#pragma once

// Writes floats to a row of any float type and layout: one, or a warp's 32 neighbouring octets.

#include "cuda/octet.cuh"

namespace logitkit::cuda {

/// Rounds to nearest even.
template <class T>
__device__ __forceinline__ T narrow(float x) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {__half_as_ushort(__float2half_rn(x))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(x))};
  } else {
    return x;
  }
}

template <class T>
__device__ __forceinline__ std::uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, Float16>) {
    return reinterpret<std::uint32_t>(static_cast<__half2_raw>(__floats2half2_rn(low, high)));
  } else {
    return reinterpret<std::uint32_t>(
        static_cast<__nv_bfloat162_raw>(__floats2bfloat162_rn(low, high)));
  }
}

/// Writes 16 aligned bytes, but for the elements whose bits are set in `skipped`.
template <class T>
__device__ __forceinline__ void store_vector(T* to, uint4 words, unsigned skipped) {
  if (skipped == 0) {
    *reinterpret_cast<uint4*>(to) = words;
    return;
  }
  using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
  constexpr int kPerWord = sizeof(std::uint32_t) / sizeof(T);
  const std::uint32_t each[] = {words.x, words.y, words.z, words.w};
#pragma unroll
  for (int index = 0; index < 4 * kPerWord; ++index) {
    if ((skipped >> index & 1U) != 0) continue;
    reinterpret_cast<Bits*>(to)[index] =
        static_cast<Bits>(each[index / kPerWord] >> (index % kPerWord * 16));
  }
}

/// A warp's room to trade elements, so that each store covers whole sectors.
struct alignas(16) TileStage {
  float values[kWarpSize * Octet<float>::kSize];
};

/// A whole warp writes its octets from `to` on, but for the elements whose bits are set in the low
/// byte of their lane's `skipped`.
template <class T>
__device__ __forceinline__ void store_tile(T* to, std::int64_t stride,
                                           const float (&x)[Octet<float>::kSize], unsigned skipped,
                                           TileStage& stage) {
  constexpr int kSize = Octet<float>::kSize;
  const int lane = lane_id();
  const bool aligned = stride == 1 && reinterpret_cast<std::uintptr_t>(to) % sizeof(uint4) == 0;
  if constexpr (sizeof(T) == 2) {
    if (aligned) {
      store_vector(to + lane * kSize,
                   {narrow_pair<T>(x[0], x[1]), narrow_pair<T>(x[2], x[3]),
                    narrow_pair<T>(x[4], x[5]), narrow_pair<T>(x[6], x[7])},
                   skipped & 0xFFU);
      return;
    }
  }
  auto* const vectors = reinterpret_cast<float4*>(stage.values);
  vectors[2 * lane] = {x[0], x[1], x[2], x[3]};
  vectors[2 * lane + 1] = {x[4], x[5], x[6], x[7]};
  __syncwarp();
  if (sizeof(T) == 4 && aligned) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int vector = half * kWarpSize + lane;
      const unsigned bits = __shfl_sync(kFullWarp, skipped, vector / 2) >> (lane % 2 * 4);
      store_vector(to + 4 * vector, reinterpret<uint4>(vectors[vector]), bits & 0xFU);
    }
  } else {
#pragma unroll 2
    for (int index = lane; index < kWarpSize * kSize; index += kWarpSize) {
      const unsigned bits = __shfl_sync(kFullWarp, skipped, index / kSize) >> (index % kSize);
      if ((bits & 1U) == 0) to[index * stride] = narrow<T>(stage.values[index]);
    }
  }
  __syncwarp();
}

}  // namespace logitkit::cuda
