#pragma once

// Writes floats to a row of any float type and layout: one, a quad, or a warp's 32 neighbouring
// octets.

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

/// Four aligned neighbours. They are the first to leave the cache.
template <class T>
__device__ __forceinline__ void store_aligned_quad(T* to, float4 x) {
  if constexpr (sizeof(T) == 2) {
    __stcs(reinterpret_cast<uint2*>(to), {narrow_pair<T>(x.x, x.y), narrow_pair<T>(x.z, x.w)});
  } else {
    __stcs(reinterpret_cast<float4*>(to), x);
  }
}

/// A warp's room to trade elements, so that each store covers whole sectors.
struct alignas(16) TileStage {
  static constexpr int kSize = kWarpSize * Octet<float>::kSize;

  float values[kSize];

  __device__ __forceinline__ void put(const float (&x)[Octet<float>::kSize]) {
    __syncwarp();
    auto* const vectors =
        &reinterpret_cast<float4*>(values)[2 * static_cast<std::size_t>(lane_id())];
    vectors[0] = {x[0], x[1], x[2], x[3]};
    vectors[1] = {x[4], x[5], x[6], x[7]};
    __syncwarp();
  }
};

/// A whole warp writes its octets to neighbouring elements that are aligned to 16 bytes. They
/// are the first to leave the cache, which spares what is still to be read.
template <class T>
__device__ __forceinline__ void store_aligned_tile(T* to, const float (&x)[Octet<float>::kSize],
                                                   TileStage& stage) {
  uint4* const vectors = reinterpret_cast<uint4*>(to) + lane_id();
  if constexpr (sizeof(T) == 2) {
    __stcs(vectors, {narrow_pair<T>(x[0], x[1]), narrow_pair<T>(x[2], x[3]),
                     narrow_pair<T>(x[4], x[5]), narrow_pair<T>(x[6], x[7])});
  } else {
    stage.put(x);
    const uint4* const staged = reinterpret_cast<const uint4*>(stage.values) + lane_id();
    __stcs(vectors, staged[0]);
    __stcs(vectors + kWarpSize, staged[kWarpSize]);
  }
}

/// The same at any stride and alignment, but for the elements whose bits are set in the low byte of
/// their lane's `spared`.
template <class T>
__device__ __forceinline__ void store_tile(T* to, std::int64_t stride,
                                           const float (&x)[Octet<float>::kSize], unsigned spared,
                                           TileStage& stage) {
  constexpr int kSize = Octet<float>::kSize;
  stage.put(x);
  to += lane_id() * stride;
#pragma unroll
  for (int turn = 0; turn < kSize; ++turn, to += kWarpSize * stride) {
    const int index = turn * kWarpSize + lane_id();
    const unsigned bits = __shfl_sync(kFullWarp, spared, index / kSize) >> (lane_id() % kSize);
    if ((bits & 1U) == 0) *to = narrow<T>(stage.values[index]);
  }
}

}  // namespace logitkit::cuda
