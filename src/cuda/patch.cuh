#pragma once

// A thread's share of a tile: some quads of floats, from and to arrays of any float type.

#include "core/dispatch.h"
#include "cuda/octet.cuh"
#include "cuda/tile_store.cuh"

namespace logitkit::cuda {

/// Four elements are 8 or 16 bytes, so a warp's quads fill whole sectors whatever the two types.
inline constexpr int kQuad = 4;

/// Element j of quad q lies at `first + q * quad + j * element`.
struct Placement {
  std::int64_t first;
  std::int64_t quad;
  std::int64_t element;
};

/// If `kAcross`, a quad holds one element of each of four lines. Otherwise all are of one line.
template <int kQuads, bool kAcross>
struct Patch {
  static constexpr int kLines = kAcross ? kQuad : 1;
  static constexpr int kLength = kQuads * kQuad / kLines;

  int lines;      ///< How many of `kLines` exist.
  int length;     ///< How many of `kLength` exist; 0 if no line does.
  bool in_quads;  ///< Whether each quad is aligned, contiguous, and whole or absent.
  float values[kLines][kLength];

  __device__ __forceinline__ float& at(int quad, int element) {
    return kAcross ? values[element][quad] : values[0][quad * kQuad + element];
  }

  [[nodiscard]] __device__ __forceinline__ bool has(int quad, int element) const {
    return kAcross ? quad < length && element < lines : quad * kQuad + element < length;
  }

  /// Elements that do not exist become -inf.
  __device__ __forceinline__ void load(const void* data, DType dtype, const Placement& place) {
    dispatch_float(dtype, [&]<class T>(std::type_identity<T>) {
      const T* const from = static_cast<const T*>(data) + place.first;
      if (__builtin_expect(in_quads, 1)) {
        load_quads(from, place.quad);
      } else {
        load_singly(from, place);
      }
    });
  }

  __device__ __forceinline__ void store(void* data, DType dtype, const Placement& place) {
    dispatch_float(dtype, [&]<class T>(std::type_identity<T>) {
      T* const to = global(static_cast<T*>(data)) + place.first;
      if (__builtin_expect(in_quads, 1)) {
        store_quads(to, place.quad);
      } else {
        store_singly(to, place);
      }
    });
  }

  /// Replaces each value by `map(value, line)`.
  template <class Map>
  __device__ __forceinline__ void apply(Map map) {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
#pragma unroll
      for (float& value : values[line]) value = map(value, line);
    }
  }

  /// Zeroes the elements past the end of the lines.
  __device__ __forceinline__ void zero_spare() {
    if (length == kLength) return;
#pragma unroll
    for (auto& line : values) {
#pragma unroll
      for (int index = 0; index < kLength; ++index) line[index] = index < length ? line[index] : 0;
    }
  }

 private:
  static constexpr int kOctets = kQuads / 2;

  template <class T>
  __device__ __forceinline__ void load_quads(const T* from, std::int64_t step) {
    Octet<T> octets[kOctets];
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad, from += step) {
      if (quad % 2 == 0) octets[quad / 2] = Octet<T>::minus_infinity();
      if (has(quad, 0)) load_aligned_quad(from, quad % 2, octets[quad / 2]);
    }
#pragma unroll
    for (int index = 0; index < kQuads * kQuad; ++index) {
      at(index / kQuad, index % kQuad) = octets[index / 8][index % 8];
    }
  }

  template <class T>
  __device__ __forceinline__ void load_singly(const T* from, const Placement& place) {
    constexpr int kEach = kLength / 8;
    const std::int64_t step = kAcross ? place.quad : place.element;
    Octet<T> octets[kOctets];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int line = octet / kEach;
      const int first = octet % kEach * 8;
      octets[octet] = load_elements(from + line * place.element + first * step, step,
                                    line < lines ? length - first : 0);
    }
#pragma unroll
    for (int index = 0; index < kQuads * kQuad; ++index) {
      values[index / kLength][index % kLength] = octets[index / 8][index % 8];
    }
  }

  template <class T>
  __device__ __forceinline__ void store_quads(T* to, std::int64_t step) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad, to += step) {
      if (has(quad, 0)) store_aligned_quad(to, {at(quad, 0), at(quad, 1), at(quad, 2), at(quad, 3)});
    }
  }

  template <class T>
  __device__ __forceinline__ void store_singly(T* to, const Placement& place) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad, to += place.quad) {
#pragma unroll
      for (int element = 0; element < kQuad; ++element) {
        if (has(quad, element)) to[element * place.element] = narrow<T>(at(quad, element));
      }
    }
  }
};

}  // namespace logitkit::cuda
