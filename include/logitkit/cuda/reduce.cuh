#pragma once

// Warp and block reductions for your own kernels. This header needs no library.
//
// Every thread of the warp or block makes the call. A block may have any shape and from 1 to 1024
// threads, and calls may follow one another with no barrier between. The operator must be
// commutative and associative, and the type trivially copyable. The order of operations depends on
// the number of threads alone, so results are reproducible.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace logitkit::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kFullWarp = 0xFFFFFFFFU;

/// `__half` and `__nv_bfloat16` are summed as float, and rounded once.
struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return static_cast<T>(a + b);
  }
};

/// A NaN wins.
struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<T, float>) {
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      return a;
    } else
#endif
    {
      return (a > b || a != a) ? a : b;  // NOLINT(misc-redundant-expression)
    }
  }
};

/// What the caller promises about the block.
enum class BlockShape : std::uint8_t {
  kAny,
  kWholeWarps,  ///< One-dimensional, with a multiple of 32 threads. The code is then shorter.
};

namespace detail {

/// The calling thread's place in its block.
template <BlockShape kShape>
struct Place {
  static constexpr bool kWhole = kShape == BlockShape::kWholeWarps;

  unsigned threads = kWhole ? blockDim.x : blockDim.x* blockDim.y* blockDim.z;
  unsigned thread =
      kWhole ? threadIdx.x : threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);

  [[nodiscard]] __device__ unsigned lane() const { return thread % kWarpSize; }
  [[nodiscard]] __device__ unsigned warp() const { return thread / kWarpSize; }
  [[nodiscard]] __device__ unsigned warps() const {
    return (kWhole ? threads : threads + kWarpSize - 1) / kWarpSize;
  }
  [[nodiscard]] __device__ bool all_warps_whole() const {
    return kWhole || threads % kWarpSize == 0;
  }
  /// Of this thread's warp.
  [[nodiscard]] __device__ unsigned lanes() const {
    return min(threads - warp() * kWarpSize, unsigned{kWarpSize});
  }
};

template <class Op>
inline constexpr bool kIsOurs = std::is_same_v<Op, Sum> || std::is_same_v<Op, Max>;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

/// The type that a reduction works in.
template <class T, class Op>
using Working = std::conditional_t<
    kIsOurs<Op> && kIsHalf<T>, float,
    std::conditional_t<kIsOurs<Op> && std::is_integral_v<T> && sizeof(T) < sizeof(int), int, T>>;

/// Whether `redux` serves.
template <class T, class Op>
inline constexpr bool kHasRedux =
#if __CUDA_ARCH__ >= 800
    (kIsOurs<Op> && std::is_integral_v<T> && sizeof(T) <= 8) ||
    (std::is_same_v<Op, Max> && std::is_same_v<T, float>);
#else
    false;
#endif

/// redux.sync reduces 32-bit integers in about the time of one shuffle, so even 64 bits are quicker
/// in pieces than as five dependent rounds of two shuffles.
template <class T, class Op>
__device__ __forceinline__ T redux(T value, Op op) {
  if constexpr (std::is_same_v<T, float>) {
    // Adding zero gives a NaN the greatest bits. Those of negative numbers run backward.
    const auto ordered = [](int bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); };
    return __int_as_float(ordered(redux(ordered(__float_as_int(value + 0.0F)), op)));
  } else if constexpr (sizeof(T) == 4) {
    return std::is_same_v<Op, Sum> ? __reduce_add_sync(kFullWarp, value)
                                   : __reduce_max_sync(kFullWarp, value);
  } else if constexpr (std::is_same_v<Op, Sum>) {
    constexpr int kPieceBits = 22;  // Leaves room for the carries of 32 addends.
    std::uint64_t total = 0;
#pragma unroll
    for (int shift = 0; shift < 64; shift += kPieceBits) {
      const auto piece = static_cast<std::uint32_t>(value >> shift) & ((1U << kPieceBits) - 1);
      total += std::uint64_t{redux(piece, op)} << shift;
    }
    return static_cast<T>(total);
  } else {
    const auto high = static_cast<std::conditional_t<std::is_signed_v<T>, int, unsigned>>(value >> 32);
    const auto best_high = redux(high, op);
    const std::uint32_t low = high == best_high ? static_cast<std::uint32_t>(value) : 0;
    return static_cast<T>(static_cast<std::uint64_t>(best_high) << 32 | redux(low, op));
  }
}

/// Passes each word of `value` through `shuffle`.
template <class T, class Shuffle>
__device__ __forceinline__ T by_words(T value, Shuffle shuffle) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = shuffle(word);
  memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

/// Combines each lane's values with those of the lane whose number differs by the bit `distance`.
template <class T, int kCount, class Op>
__device__ __forceinline__ void butterfly(T (&values)[kCount], int distance, Op op) {
#pragma unroll
  for (T& value : values) {
    value = op(value, by_words(value, [&](unsigned word) {
                 return __shfl_xor_sync(kFullWarp, word, distance);
               }));
  }
}

template <class T, int kCount, class Op>
__device__ __forceinline__ void reduce_whole_warp(T (&values)[kCount], Op op) {
  if constexpr (kHasRedux<T, Op>) {
#pragma unroll
    for (T& value : values) value = redux(value, op);
  } else {
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) butterfly(values, distance, op);
  }
}

/// For a block whose last warp is short. No lane reads one that is missing.
template <class T, int kCount, class Op>
__device__ __forceinline__ void reduce_lanes(T (&values)[kCount], Op op, unsigned lane,
                                             unsigned lanes) {
  const unsigned mask = kFullWarp >> (kWarpSize - lanes);
  const auto from = [&](const T& value, unsigned source) {
    return by_words(value, [&](unsigned word) {
      return __shfl_sync(mask, word, static_cast<int>(source));
    });
  };
#pragma unroll
  for (T& value : values) {
#pragma unroll
    for (unsigned distance = kWarpSize / 2; distance > 0; distance /= 2) {
      const T other = from(value, min(lane + distance, lanes - 1));
      if (lane + distance < lanes) value = op(value, other);
    }
    value = from(value, 0);
  }
}

template <BlockShape kShape, class T, int kCount, class Op>
__device__ __forceinline__ void reduce_warp(T (&values)[kCount], Op op) {
  const Place<kShape> place;
  if (__builtin_expect(place.all_warps_whole(), 1)) {
    reduce_whole_warp(values, op);
  } else {
    reduce_lanes(values, op, place.lane(), place.lanes());
  }
}

/// Room for `kBytes` a warp. All of a kernel's reductions of one size share one.
template <std::size_t kBytes>
__device__ __forceinline__ void* partials_storage() {
  __shared__ uint4 storage[kWarpSize * kBytes / sizeof(uint4)];
  return storage;
}

/// Combines the first `count` of `kMost` values, as a tree. The others may hold anything.
template <unsigned kMost, class T, class Op>
__device__ __forceinline__ T fold(const T* values, unsigned first, unsigned count, Op op) {
  if constexpr (kMost == 1) {
    return values[first];
  } else {
    const T low = fold<kMost / 2>(values, first, count, op);
    if constexpr (kIsOurs<Op>) {  // They can do no harm, so nothing need wait for a branch.
      const T high = fold<kMost / 2>(values, first + kMost / 2, count, op);
      return first + kMost / 2 < count ? op(low, high) : low;
    } else {
      if (first + kMost / 2 >= count) return low;
      return op(low, fold<kMost / 2>(values, first + kMost / 2, count, op));
    }
  }
}

/// Combines the warps' partials. Every lane of the calling warp gets the result.
template <BlockShape kShape, class T, int kCount, class Op>
__device__ __forceinline__ void combine(T (&values)[kCount], const T* partials, Op op) {
  constexpr unsigned kFew = 8;
  const Place<kShape> place;
  const unsigned warps = place.warps();
  if (kIsOurs<Op> && place.all_warps_whole() && (kHasRedux<T, Op> || warps > 2 * kFew)) {
    const bool is_spare = place.lane() >= warps;
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      values[item] = partials[item * kWarpSize + (is_spare ? 0 : place.lane())];
      if constexpr (std::is_same_v<Op, Sum>) values[item] = is_spare ? T{} : values[item];
    }
    reduce_whole_warp(values, op);
    return;
  }
  // A few wide loads and additions take less time than five rounds of shuffles.
#pragma unroll
  for (int item = 0; item < kCount; ++item) {
    values[item] = fold<kFew>(partials + item * kWarpSize, 0, warps, op);
  }
#pragma unroll 1
  for (unsigned first = kFew; first < warps; first += kFew) {
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      values[item] = op(values[item], fold<kFew>(partials + item * kWarpSize, first, warps, op));
    }
  }
}

template <BlockShape kShape, bool kToAll, class T, int kCount, class Op>
__device__ __forceinline__ void reduce_block(T (&values)[kCount], Op op) {
  static_assert(alignof(T) <= alignof(uint4));
  constexpr std::size_t kBytes = sizeof(values) < 8 ? 8 : sizeof(values);
  auto* const partials = static_cast<T*>(partials_storage<kBytes>());
  const Place<kShape> place;
  reduce_warp<kShape>(values, op);
  if (place.lane() == 0) {
#pragma unroll
    for (int item = 0; item < kCount; ++item) partials[item * kWarpSize + place.warp()] = values[item];
  }
  __syncthreads();
  if (kToAll || place.warp() == 0) combine<kShape>(values, partials, op);
  __syncthreads();  // The next call may now overwrite the partials.
}

/// Calls `reduce` on the values as their working type.
template <class Op, class T, int kCount, class Reduce>
__device__ __forceinline__ void in_working_type(T (&values)[kCount], Reduce reduce) {
  static_assert(std::is_trivially_copyable_v<T> || kIsHalf<T>,
                "logitkit reduces only trivially copyable types");
  if constexpr (std::is_same_v<Working<T, Op>, T>) {
    reduce(values);
  } else {
    Working<T, Op> wide[kCount];
#pragma unroll
    for (int item = 0; item < kCount; ++item) wide[item] = static_cast<Working<T, Op>>(values[item]);
    reduce(wide);
#pragma unroll
    for (int item = 0; item < kCount; ++item) values[item] = static_cast<T>(wide[item]);
  }
}

}  // namespace detail

/// Reduces each of `values` over the warp, in place. Every lane gets the results.
template <BlockShape kShape = BlockShape::kAny, class T, int kCount, class Op>
__device__ __forceinline__ void warp_reduce(T (&values)[kCount], Op op) {
  detail::in_working_type<Op>(values, [&](auto& own) { detail::reduce_warp<kShape>(own, op); });
}

/// The same over the block. Only the first warp gets the results. It is also a barrier.
template <BlockShape kShape = BlockShape::kAny, class T, int kCount, class Op>
__device__ __forceinline__ void block_reduce(T (&values)[kCount], Op op) {
  detail::in_working_type<Op>(values,
                              [&](auto& own) { detail::reduce_block<kShape, false>(own, op); });
}

/// The same, but every thread gets the results.
template <BlockShape kShape = BlockShape::kAny, class T, int kCount, class Op>
__device__ __forceinline__ void block_all_reduce(T (&values)[kCount], Op op) {
  detail::in_working_type<Op>(values,
                              [&](auto& own) { detail::reduce_block<kShape, true>(own, op); });
}

// The three for one value.

template <BlockShape kShape = BlockShape::kAny, class T, class Op>
  requires(!std::is_pointer_v<T>)
[[nodiscard]] __device__ __forceinline__ T warp_reduce(T value, Op op) {
  T values[] = {value};
  warp_reduce<kShape>(values, op);
  return values[0];
}

template <BlockShape kShape = BlockShape::kAny, class T, class Op>
  requires(!std::is_pointer_v<T>)
[[nodiscard]] __device__ __forceinline__ T block_reduce(T value, Op op) {
  T values[] = {value};
  block_reduce<kShape>(values, op);
  return values[0];
}

template <BlockShape kShape = BlockShape::kAny, class T, class Op>
  requires(!std::is_pointer_v<T>)
[[nodiscard]] __device__ __forceinline__ T block_all_reduce(T value, Op op) {
  T values[] = {value};
  block_all_reduce<kShape>(values, op);
  return values[0];
}

}  // namespace logitkit::cuda
