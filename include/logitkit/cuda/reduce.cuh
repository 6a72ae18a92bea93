#pragma once

// Warp and block reductions for your own kernels. This header needs no library.
//
// Every thread of the warp or block makes the call. A block may have any shape and from 1 to 1024
// threads, and calls may follow one another with no barrier between. The operator must be
// commutative and associative, and the type copyable as bytes. The order of operations is fixed by
// the call and the number of threads, so results are reproducible.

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
  __device__ T operator()(const T& a, const T& b) const {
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

/// A reduction's first template argument is what you promise about the block, for shorter code: its
/// number of threads, or one of these. With any promise, the block is one-dimensional.
inline constexpr int kAnyBlock = 0;
inline constexpr int kWholeWarps = -1;  ///< Some multiple of 32.

namespace detail {

/// The calling thread's place in its block.
struct Place {
  unsigned threads;
  unsigned thread;

  [[nodiscard]] __device__ unsigned lane() const { return thread % kWarpSize; }
  [[nodiscard]] __device__ unsigned warp() const { return thread / kWarpSize; }
  [[nodiscard]] __device__ unsigned warps() const { return (threads + kWarpSize - 1) / kWarpSize; }
};

/// Calls `body(place, whole)`, where the type of `whole` tells whether all warps are.
template <int kThreads, class Body>
__device__ __forceinline__ void in_block(Body body) {
  static_assert(kThreads >= kWholeWarps && kThreads <= 1024, "a block has 1 to 1024 threads");
  if constexpr (kThreads == kWholeWarps) {
    body(Place{blockDim.x / kWarpSize * kWarpSize, threadIdx.x}, std::true_type{});
  } else if constexpr (kThreads != kAnyBlock) {
    body(Place{kThreads, threadIdx.x}, std::bool_constant<kThreads % kWarpSize == 0>{});
  } else {
    const Place place{blockDim.x * blockDim.y * blockDim.z,
                      threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)};
    if (__builtin_expect(place.threads % kWarpSize == 0, 1)) {
      body(place, std::true_type{});
    } else {
      body(place, std::false_type{});
    }
  }
}

template <class Op>
inline constexpr bool kIsOurs = std::is_same_v<Op, Sum> || std::is_same_v<Op, Max>;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

/// The type that a reduction works in.
template <class T, class Op>
using Working = std::conditional_t<
    kIsOurs<Op> && kIsHalf<T>, float,
    std::conditional_t<kIsOurs<Op> && std::is_integral_v<T> && sizeof(T) < sizeof(int), int, T>>;

/// PyTorch's extensions are compiled without the conversion operators of the 16-bit floats.
template <class To, class From>
__device__ __forceinline__ To convert(From value) {
  if constexpr (std::is_same_v<From, __half>) {
    return __half2float(value);
  } else if constexpr (std::is_same_v<From, __nv_bfloat16>) {
    return __bfloat162float(value);
  } else if constexpr (std::is_same_v<To, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<To, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    return static_cast<To>(value);
  }
}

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
    const auto high =
        static_cast<std::conditional_t<std::is_signed_v<T>, int, unsigned>>(value >> 32);
    const auto best_high = redux(high, op);
    const std::uint32_t low = high == best_high ? static_cast<std::uint32_t>(value) : 0;
    return static_cast<T>(static_cast<std::uint64_t>(best_high) << 32 | redux(low, op));
  }
}

/// Passes each word of `value` through `shuffle`.
template <class T, class Shuffle>
__device__ __forceinline__ T by_words(T value, Shuffle shuffle) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, static_cast<const void*>(&value), sizeof(T));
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
__device__ __forceinline__ void reduce_warp(T (&values)[kCount], Op op, Place /*place*/,
                                            std::true_type /*whole*/) {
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
__device__ __forceinline__ void reduce_warp(T (&values)[kCount], Op op, Place place,
                                            std::false_type /*whole*/) {
  const unsigned lane = place.lane();
  const unsigned lanes = min(place.threads - place.warp() * kWarpSize, unsigned{kWarpSize});
  const unsigned mask = kFullWarp >> (kWarpSize - lanes);
  const auto from = [&](const T& value, unsigned source) {
    return by_words(
        value, [&](unsigned word) { return __shfl_sync(mask, word, static_cast<int>(source)); });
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

/// Room for `kBytes` a warp, and once more. All of a kernel's reductions of one size share one.
template <std::size_t kBytes>
__device__ __forceinline__ std::byte* storage() {
  __shared__ uint4 words[((kWarpSize + 1) * kBytes + sizeof(uint4) - 1) / sizeof(uint4)];
  return reinterpret_cast<std::byte*>(words);
}

/// Combines so many values, as a tree.
template <int kCount, class T, class Op>
__device__ __forceinline__ T fold(const T* values, Op op) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    return op(fold<kCount / 2>(values, op), fold<kCount - kCount / 2>(values + kCount / 2, op));
  }
}

inline constexpr int kFewWarps = 8;

/// Whether the first warp sums the partials in groups, with zeros for warps that are missing.
template <int kThreads, class Op>
inline constexpr bool kSumsInGroups =
    std::is_same_v<Op, Sum> && (kThreads <= 0 || kThreads > kFewWarps * kWarpSize);

/// For the first warp. A few wide loads and a tree take less time than five rounds of shuffles.
template <int kThreads, class T, int kCount, class Op>
__device__ __forceinline__ void fold_warps(T (&values)[kCount], const T (*partials)[kWarpSize],
                                           Op op, Place place) {
#pragma unroll
  for (int item = 0; item < kCount; ++item) {
    if constexpr (kSumsInGroups<kThreads, Op>) {
      const unsigned group = place.warps() > kFewWarps ? place.thread % 4 : 0;
      values[item] = fold<kFewWarps>(partials[item] + group * kFewWarps, op);
    } else if constexpr (kThreads > 0) {
      values[item] = fold<(kThreads + kWarpSize - 1) / kWarpSize>(partials[item], op);
    } else {
      values[item] = partials[item][0];
#pragma unroll 4
      for (unsigned warp = 1; warp < place.warps(); ++warp) {
        values[item] = op(values[item], partials[item][warp]);
      }
    }
  }
  if (kSumsInGroups<kThreads, Op> && place.warps() > kFewWarps) {
    butterfly(values, 1, op);
    butterfly(values, 2, op);
  }
}

/// Calls `visit(item)` for each of so many.
template <int kCount, class Visit>
__device__ __forceinline__ void for_items(Visit visit) {
#pragma unroll
  for (int item = 0; item < kCount; ++item) visit(item);
}

// Of the two barriers in each of these, the second lets the next call overwrite the partials.

/// Every warp reduces the partials, which with `redux` is sooner done than passing a result on.
template <bool kToAll, class T, int kCount, class Op>
__device__ __forceinline__ void end_in_each_warp(T (&values)[kCount],
                                                 const T (*partials)[kWarpSize], Op op,
                                                 Place place) {
  const bool is_spare = place.lane() >= place.warps();
  __syncthreads();
  for_items<kCount>([&](int item) {
    values[item] = partials[item][is_spare ? 0 : place.lane()];
    if (std::is_same_v<Op, Sum> && is_spare) values[item] = 0;
  });
  __syncthreads();
  if (kToAll || place.thread < kWarpSize) reduce_warp(values, op, place, std::true_type{});
}

/// The next call's first barrier comes before it writes `results`.
template <int kThreads, bool kToAll, class T, int kCount, class Op>
__device__ __forceinline__ void end_in_first_warp(T (&values)[kCount], T (*partials)[kWarpSize],
                                                  T* results, Op op, Place place) {
  if constexpr (kSumsInGroups<kThreads, Op>) {
    if (place.thread < kWarpSize && place.lane() >= place.warps()) {
      for_items<kCount>([&](int item) { partials[item][place.thread] = T{}; });
    }
  }
  __syncthreads();
  if (place.thread < kWarpSize) {
    fold_warps<kThreads>(values, partials, op, place);
    if (kToAll && place.thread == 0) {
      for_items<kCount>([&](int item) { results[item] = values[item]; });
    }
  }
  __syncthreads();
  if (kToAll) for_items<kCount>([&](int item) { values[item] = results[item]; });
}

template <int kThreads, bool kToAll, class T, int kCount, class Op, class Whole>
__device__ __forceinline__ void reduce_block(T (&values)[kCount], Op op, Place place, Whole whole) {
  constexpr std::size_t kBytes = sizeof(values) < 8 ? 8 : sizeof(values);
  auto* const partials = reinterpret_cast<T(*)[kWarpSize]>(storage<kBytes>());
  reduce_warp(values, op, place, whole);
  if (!Whole::value && place.threads < kWarpSize) {
    __syncthreads();
    return;
  }
  if (place.lane() == 0) {
    for_items<kCount>([&](int item) { partials[item][place.warp()] = values[item]; });
  }
  if constexpr (kHasRedux<T, Op> && Whole::value &&
                (kSumsInGroups<kThreads, Op> || std::is_same_v<Op, Max>)) {
    end_in_each_warp<kToAll>(values, partials, op, place);
  } else {
    end_in_first_warp<kThreads, kToAll>(
        values, partials, reinterpret_cast<T*>(storage<kBytes>() + kWarpSize * kBytes), op, place);
  }
}

/// Calls `reduce(values, place, whole)` with the values in their working type.
template <int kThreads, class Op, class T, int kCount, class Reduce>
__device__ __forceinline__ void in_working_type(T (&values)[kCount], Reduce reduce) {
  // Not "trivially copyable", which CUDA's own __half2 is not.
  static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= alignof(uint4),
                "logitkit reduces types that can be copied as bytes, aligned to at most 16");
  if constexpr (std::is_same_v<Working<T, Op>, T>) {
    in_block<kThreads>([&](Place place, auto whole) { reduce(values, place, whole); });
  } else {
    Working<T, Op> wide[kCount];
#pragma unroll
    for (int item = 0; item < kCount; ++item) wide[item] = convert<Working<T, Op>>(values[item]);
    in_working_type<kThreads, Op>(wide, reduce);
#pragma unroll
    for (int item = 0; item < kCount; ++item) values[item] = convert<T>(wide[item]);
  }
}

}  // namespace detail

/// Reduces each of `values` over the warp, in place. Every lane gets the results.
template <int kThreads = kAnyBlock, class T, int kCount, class Op>
__device__ __forceinline__ void warp_reduce(T (&values)[kCount], Op op) {
  detail::in_working_type<kThreads, Op>(
      values, [&](auto& own, auto... block) { detail::reduce_warp(own, op, block...); });
}

/// The same over the block. Only the first warp gets the results. It is also a barrier.
template <int kThreads = kAnyBlock, class T, int kCount, class Op>
__device__ __forceinline__ void block_reduce(T (&values)[kCount], Op op) {
  detail::in_working_type<kThreads, Op>(values, [&](auto& own, auto... block) {
    detail::reduce_block<kThreads, false>(own, op, block...);
  });
}

/// The same, but every thread gets the results.
template <int kThreads = kAnyBlock, class T, int kCount, class Op>
__device__ __forceinline__ void block_all_reduce(T (&values)[kCount], Op op) {
  detail::in_working_type<kThreads, Op>(values, [&](auto& own, auto... block) {
    detail::reduce_block<kThreads, true>(own, op, block...);
  });
}

// The three for one value.

template <int kThreads = kAnyBlock, class T, class Op>
  requires(!std::is_array_v<T>)
[[nodiscard]] __device__ __forceinline__ T warp_reduce(const T& value, Op op) {
  T values[] = {value};
  warp_reduce<kThreads>(values, op);
  return values[0];
}

template <int kThreads = kAnyBlock, class T, class Op>
  requires(!std::is_array_v<T>)
[[nodiscard]] __device__ __forceinline__ T block_reduce(const T& value, Op op) {
  T values[] = {value};
  block_reduce<kThreads>(values, op);
  return values[0];
}

template <int kThreads = kAnyBlock, class T, class Op>
  requires(!std::is_array_v<T>)
[[nodiscard]] __device__ __forceinline__ T block_all_reduce(const T& value, Op op) {
  T values[] = {value};
  block_all_reduce<kThreads>(values, op);
  return values[0];
}

}  // namespace logitkit::cuda
