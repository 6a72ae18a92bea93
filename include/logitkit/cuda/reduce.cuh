#pragma once

// Warp and block reductions for device code. Every thread of the warp or block makes the call, and
// the block is one-dimensional with a multiple of 32 threads.

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace logitkit::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kFullWarp = 0xFFFFFFFFU;

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// A NaN wins.
struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return (a > b || a != a) ? a : b;  // NOLINT(misc-redundant-expression)
  }
};

/// Combines one value a lane under a commutative and associative `op`. Every lane gets the result.
template <class T, class Op>
__device__ __forceinline__ T warp_reduce(T value, Op op) {
#if __CUDA_ARCH__ >= 800
  // redux.sync does a 32-bit integer reduction in about the time of one shuffle, so even a 64-bit
  // one is quicker in pieces than as five dependent rounds of two shuffles.
  constexpr bool kWord = std::is_integral_v<T> && sizeof(T) == 4;
  constexpr bool kDoubleWord = std::is_unsigned_v<T> && sizeof(T) == 8;
  if constexpr (kWord && std::is_same_v<Op, Sum>) {
    return __reduce_add_sync(kFullWarp, value);
  } else if constexpr (kWord && std::is_same_v<Op, Max>) {
    return __reduce_max_sync(kFullWarp, value);
  } else if constexpr (kDoubleWord && std::is_same_v<Op, Sum>) {
    constexpr int kPieceBits = 22;  // Leaves room for the carries of 32 addends.
    T total = 0;
#pragma unroll
    for (int shift = 0; shift < 64; shift += kPieceBits) {
      const auto piece = static_cast<std::uint32_t>(value >> shift) & ((1U << kPieceBits) - 1);
      total += T{__reduce_add_sync(kFullWarp, piece)} << shift;
    }
    return total;
  } else if constexpr (kDoubleWord && std::is_same_v<Op, Max>) {
    const auto high = static_cast<std::uint32_t>(value >> 32);
    const std::uint32_t best_high = __reduce_max_sync(kFullWarp, high);
    const std::uint32_t low = high == best_high ? static_cast<std::uint32_t>(value) : 0;
    return T{best_high} << 32 | __reduce_max_sync(kFullWarp, low);
  } else
#endif
  {
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      value = op(value, __shfl_xor_sync(kFullWarp, value, distance));
    }
    return value;
  }
}

namespace detail {

/// Room for a value a warp. All of a kernel's reductions of small types share one.
template <std::size_t kBytes>
__device__ __forceinline__ void* partials_storage() {
  __shared__ uint4 storage[kWarpSize * kBytes / sizeof(uint4)];
  return storage;
}

}  // namespace detail

/// Combines one value a thread. Every thread gets the result. It is also a barrier, and may be
/// called back to back or in a loop.
template <class T, class Op>
__device__ __forceinline__ T block_all_reduce(T value, Op op) {
  static_assert(alignof(T) <= alignof(uint4));
  auto* const partials =
      static_cast<T*>(detail::partials_storage<(sizeof(T) < 8 ? 8 : sizeof(T))>());
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warps = blockDim.x / kWarpSize;
  value = warp_reduce(value, op);
  if (lane == 0) partials[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  if constexpr (std::is_same_v<Op, Sum>) {
    value = lane < warps ? partials[lane] : T{};
  } else if constexpr (std::is_same_v<Op, Max>) {
    value = partials[lane < warps ? lane : 0];
  } else {  // Nothing is known that could pad the spare lanes.
    value = partials[0];
    for (unsigned warp = 1; warp < warps; ++warp) value = op(value, partials[warp]);
  }
  __syncthreads();  // The next call may now overwrite the partials.
  constexpr bool kPadded = std::is_same_v<Op, Sum> || std::is_same_v<Op, Max>;
  return kPadded ? warp_reduce(value, op) : value;
}

}  // namespace logitkit::cuda
