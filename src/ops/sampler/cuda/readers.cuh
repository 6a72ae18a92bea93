#pragma once

// A reader turns logits into values before any entry applies (stage 2, and the dense bias). The
// host picks one for the whole call, so that the usual kernel holds none of the general code.

#include "cuda/block.cuh"
#include "cuda/math.cuh"
#include "cuda/octet.cuh"
#include "math/penalties.h"
#include "ops/sampler/cuda/shared.cuh"

namespace logitkit::cuda {

/// For logits of type `T`, with no softcap and no dense bias. `kRoomy` kernels have 128 registers
/// a thread, and the others 64.
template <class T, bool kRoomy>
struct PlainReader {
  using Group = Octet<T>;
  static constexpr bool kIsRoomy = kRoomy;
  static constexpr bool kIsNested = false;
  static constexpr bool kKeeps = false;
  static constexpr bool kSurveys = false;
  /// How many tiles a warp loads before it uses the first: 64 bytes a thread.
  static constexpr int kBatch = 8 / sizeof(T);
  /// The same when tiles are opened again, with much else in registers.
  static constexpr int kOpenBatch = kRoomy ? kBatch : 2;

  template <int kCount, class FirstOf>
  static __device__ __forceinline__ void load(const sampling::Line& logits, int vocab_size,
                                              FirstOf first_of, Group (&groups)[kCount]) {
    load_octets(static_cast<const T*>(logits.data), logits.stride, vocab_size, first_of, groups);
  }

  /// Calls `on_raw()` while the groups hold the values of raw logprobs.
  template <int kCount, class FirstOf, class OnRaw>
  static __device__ __forceinline__ void transform(FirstOf /*first_of*/,
                                                   Group (& /*groups*/)[kCount], OnRaw on_raw) {
    on_raw();
  }

  static __device__ __forceinline__ float raw_value(int token) { return value(token); }

  static __device__ __forceinline__ float value(int token) {
    return widen(global(
        static_cast<const T*>(shared().row.logits.data))[token * shared().row.logits.stride]);
  }
};

/// For calls with a softcap or a dense bias, whose types it finds out as it runs.
template <bool kRoomy>
struct TransformingReader {
  /// Until `transform`, it holds the elements as stored: 16-bit ones in its first four words.
  using Group = Octet<float>;
  static constexpr bool kIsRoomy = kRoomy;
  static constexpr bool kIsNested = false;
  static constexpr bool kKeeps = false;
  static constexpr bool kSurveys = false;
  static constexpr int kBatch = kRoomy ? 4 : 2;
  static constexpr int kOpenBatch = kBatch;

  template <int kCount, class FirstOf>
  static __device__ __forceinline__ void load(const sampling::Line& line, int vocab_size,
                                              FirstOf first_of, Group (&groups)[kCount]) {
    const int prefix = aligned_prefix(line.data, line.stride, vocab_size);
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      const int first = first_of(item);
      if (first >= prefix) {
        groups[item] = load_ragged(line, vocab_size, first);
      } else if (line.dtype == DType::kFloat32) {
        groups[item] = load_aligned_octet(static_cast<const float*>(line.data) + first);
      } else {
        groups[item] =
            recast<float>(load_aligned_octet(static_cast<const Float16*>(line.data) + first));
      }
    }
  }

  template <int kCount, class FirstOf, class OnRaw>
  static __device__ __forceinline__ void transform(FirstOf first_of, Group (&groups)[kCount],
                                                   OnRaw on_raw) {
    const sampling::Row& row = shared().row;
    Group biases[kCount] = {};
    if (row.bias.data != nullptr) load(row.bias, row.vocab_size, first_of, biases);
#pragma unroll
    for (int item = 0; item < kCount; ++item) groups[item] = capped(groups[item]);
    on_raw();
    if (row.bias.data == nullptr) return;
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      const Group bias = widened(biases[item], row.bias.dtype);
#pragma unroll
      for (int index = 0; index < kGroupSize; ++index) {
        groups[item].set(index, add_bias(groups[item][index], bias[index]));
      }
    }
  }

  static __device__ __forceinline__ float raw_value(int token) {
    const sampling::Row& row = shared().row;
    float x[] = {row.logits.real(token)};
    if (row.softcap != 0) softcap<Infinities::kStay>(x, row.softcap);
    return x[0];
  }

  static __device__ __noinline__ float value(int token) {
    const sampling::Row& row = shared().row;
    const float bias = row.bias.data != nullptr ? row.bias.real(token) : 0.0F;
    return add_bias(raw_value(token), bias);
  }

 private:
  /// The same first words, and zeros for any others.
  template <class To, class From>
  static __device__ __forceinline__ Octet<To> recast(const Octet<From>& from) {
    Octet<To> to{};
#pragma unroll
    for (int word = 0; word < lesser(Octet<To>::kWords, Octet<From>::kWords); ++word) {
      to.words[word] = from.words[word];
    }
    return to;
  }

  static __device__ __noinline__ Group load_ragged(sampling::Line line, int vocab_size, int first) {
    const auto load_as = [&]<class T>(std::type_identity<T>) {
      return recast<float>(load_elements(static_cast<const T*>(line.data) + first * line.stride,
                                         line.stride, vocab_size - first));
    };
    if (line.dtype == DType::kFloat32) return load_as(std::type_identity<float>{});
    if (line.dtype == DType::kFloat16) return load_as(std::type_identity<Float16>{});
    return load_as(std::type_identity<BFloat16>{});
  }

  static __device__ __forceinline__ Group widened(const Group& stored, DType dtype) {
    if (dtype == DType::kFloat32) return stored;
    if (dtype == DType::kFloat16) return recast<Float16>(stored).widened();
    return recast<BFloat16>(stored).widened();
  }

  static __device__ __forceinline__ Group capped(Group group) {
    const sampling::Row& row = shared().row;
    group = widened(group, row.logits.dtype);
    if (row.softcap != 0) {
      float x[kGroupSize];
#pragma unroll
      for (int index = 0; index < kGroupSize; ++index) x[index] = group[index];
      softcap<Infinities::kStay>(x, row.softcap);
#pragma unroll
      for (int index = 0; index < kGroupSize; ++index) group.set(index, x[index]);
    }
    return group;
  }
};

/// A reader for a pass that has little else in registers.
template <class Reader>
struct Unburdened : Reader {
  static constexpr int kOpenBatch = Reader::kBatch;
};

/// A reader in a kernel for nested calls, whose rows may have drafts.
template <class Reader>
struct Nested : Reader {
  static constexpr bool kIsNested = true;
};

/// One in a kernel that finds what the filters keep, for which several blocks may finish a row.
template <class Reader>
struct Keeping : Nested<Reader> {
  static constexpr bool kKeeps = true;
};

/// One in a kernel that also has all of the block's `survey`.
template <class Reader>
struct Surveying : Keeping<Reader> {
  static constexpr bool kSurveys = true;
};

}  // namespace logitkit::cuda
