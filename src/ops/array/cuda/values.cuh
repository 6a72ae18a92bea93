#pragma once

// Elements whose type a kernel learns only as it runs. Each switch stands outside the unrolled
// loops, so one kernel serves all types at little cost.

#include "cuda/quad.h"
#include "cuda/tile_store.cuh"
#include "math/convert.h"
#include "ops/array/cuda/seat.cuh"

namespace logitkit::arrays::gpu {

using cuda::kQuad;

template <class T, int kCount>
struct alignas(lesser<int>(kCount * sizeof(T), kWidestWord)) Group {
  T items[kCount];
};

/// `dispatch_size`, and also 16 bytes.
#ifdef __NVCC__
#pragma nv_exec_check_disable
#endif
template <class Body>
LOGITKIT_RULE void dispatch_word(int bytes, Body body) {
  if (bytes == kWidestWord) {
    body(std::type_identity<uint4>{});
  } else {
    dispatch_size(bytes, body);
  }
}

template <class Word>
__device__ __forceinline__ Word word_of(std::uint64_t low, std::uint64_t high) {
  if constexpr (sizeof(Word) == kWidestWord) {
    return reinterpret<Word>(ulonglong2{low, high});
  } else {
    return static_cast<Word>(low);
  }
}

/// A quad if the walk allows one, and else 1.
inline int value_group(const Walk& walk, Source source = Source::kRead, std::int64_t also = 0) {
  return group_of(walk, kQuad, source, also) == kQuad ? kQuad : 1;
}

/// Calls `take(place, element)` for each of a thread's values.
template <class T, class From, class Take>
__device__ __forceinline__ void load_values(const From& from, int group, Take take) {
  if (group == 1) {
    BitsOf<T> items[kValues];
    from.load(items);
#pragma unroll
    for (int place = 0; place < kValues; ++place) take(place, reinterpret<T>(items[place]));
    return;
  }
  Group<BitsOf<T>, kQuad> quads[kValues / kQuad];
  from.load(quads);
#pragma unroll
  for (int place = 0; place < kValues; ++place) {
    take(place, reinterpret<T>(quads[place / kQuad].items[place % kQuad]));
  }
}

/// `narrowed`, to any type.
template <class To, class From>
__device__ __forceinline__ To converted(From x) {
  if constexpr (kIsHalf<To>) {
    return cuda::narrow<To>(rounded_to_odd(x));
  } else {
    return narrowed<To>(x);
  }
}

class Values {
 public:
  template <class T>
  [[nodiscard]] __device__ __forceinline__ T get(int place) const {
    return reinterpret<T>(static_cast<BitsOf<T>>(bits_[place]));
  }

  template <class T>
  __device__ __forceinline__ void set(int place, T x) {
    bits_[place] = reinterpret<BitsOf<T>>(x);
  }

  template <class From>
  __device__ __forceinline__ void load(const From& from, DType dtype, int group) {
    dispatch_size(bytes_of(dtype), [&]<class Bits>(std::type_identity<Bits>) {
      load_values<Bits>(from, group, [&](int place, Bits x) { set(place, x); });
    });
  }

  __device__ __forceinline__ void convert(DType from, DType to) {
    const DType wide = dispatch_type(from, [&]<class T>(std::type_identity<T>) {
#pragma unroll
      for (int place = 0; place < kValues; ++place) set(place, widened(get<T>(place)));
      return kTypeOf<Wide<T>>;
    });
    dispatch_type(wide, [&]<class T>(std::type_identity<T>) {
      if constexpr (std::is_same_v<T, Wide<T>>) narrow<T>(to);
    });
  }

  /// From a wide type.
  template <class From>
  __device__ __forceinline__ void narrow(DType to) {
    dispatch_type(to, [&]<class To>(std::type_identity<To>) {
#pragma unroll
      for (int place = 0; place < kValues; ++place) set(place, converted<To>(get<From>(place)));
    });
  }

  __device__ __forceinline__ void store(const Track& to, DType dtype, int group) const {
    dispatch_size(bytes_of(dtype), [&]<class Bits>(std::type_identity<Bits>) {
      if (group == 1) {
        Bits items[kValues];
#pragma unroll
        for (int place = 0; place < kValues; ++place) items[place] = get<Bits>(place);
        to.store(items);
        return;
      }
      Group<Bits, kQuad> quads[kValues / kQuad];
#pragma unroll
      for (int place = 0; place < kValues; ++place) {
        quads[place / kQuad].items[place % kQuad] = get<Bits>(place);
      }
      to.store(quads);
    });
  }

 private:
  template <class T>
  static constexpr DType kTypeOf = dtype_of<T>();

  std::uint64_t bits_[kValues];
};

}  // namespace logitkit::arrays::gpu
