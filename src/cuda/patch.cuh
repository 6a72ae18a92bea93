#pragma once

// A thread's share of a tile: some quads of floats, from and to arrays of any float type.

#include "core/dispatch.h"
#include "cuda/octet.cuh"
#include "cuda/quad.h"
#include "cuda/tile_store.cuh"

namespace logitkit::cuda {

/// Where a patch begins in an array, and the array's strides.
struct Placement {
  std::int64_t first;
  std::int64_t along;   ///< Within a line.
  std::int64_t across;  ///< From line to line.
};

/// If `kAcross`, a quad holds one element of each of four lines. Otherwise all are of one line.
/// Neighbouring threads take turns: by quads if those are aligned, and else by elements.
template <int kQuads, bool kAcross, bool kInLoop>
struct Patch {
  static constexpr int kLines = kAcross ? kQuad : 1;
  static constexpr int kLength = kQuads * kQuad / kLines;

  int lines;      ///< How many of `kLines` exist.
  int length;     ///< How many of `kLength` exist; 0 if no line does.
  bool in_quads;  ///< Whether each quad is aligned, contiguous, and whole or absent.
  int team;       ///< How many threads take turns along a line.
  int span;       ///< The same from line to line.
  float values[kLines][kLength];

  /// How far along its line the value at `place` lies from the first.
  [[nodiscard]] __device__ __forceinline__ int distance_of(int place) const {
    return kAcross || !in_quads ? place * team : (place & -kQuad) * team + place % kQuad;
  }

  __device__ __forceinline__ float& at(int quad, int element) {
    return kAcross ? values[element][quad] : values[0][quad * kQuad + element];
  }

  /// Whether the quad's first element exists.
  [[nodiscard]] __device__ __forceinline__ bool has(int quad) const {
    return quad * (kQuad / kLines) < length;
  }

  /// Elements that do not exist become -inf.
  __device__ __forceinline__ void load(const void* data, DType dtype, const Placement& place) {
    dispatch_float(dtype, [&]<class T>(std::type_identity<T>) {
      const T* const from = static_cast<const T*>(data) + place.first;
      if (__builtin_expect(in_quads, 1)) {
        load_quads(from, quad_step(place));
      } else {
        load_singly(from, place);
      }
    });
  }

  __device__ __forceinline__ void store(void* data, DType dtype, const Placement& place) {
    dispatch_float(dtype, [&]<class T>(std::type_identity<T>) {
      T* const to = global(static_cast<T*>(data)) + place.first;
      if (__builtin_expect(in_quads, 1)) {
        store_quads(to, quad_step(place));
      } else {
        store_singly(to, place);
      }
    });
  }

  /// Starts to bring the patch into L2. `kQuads` neighbouring threads share the cache lines of
  /// their quads, and ask for one each.
  __device__ __forceinline__ void prefetch(const void* data, DType dtype,
                                           const Placement& place) const {
    const int quad = thread_id() % kQuads;
    if (!has(quad) || (!in_quads && (kAcross ? place.across : place.along) != 1)) return;
    const std::int64_t offset =
        place.first + quad * (kAcross ? team * place.along : std::int64_t{team} * kQuad);
    prefetch_to_l2(static_cast<const std::byte*>(data) +
                   offset * (dtype == DType::kFloat32 ? 4 : 2));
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
  /// Hides that a step is the same in each turn of a loop: all its multiples would be kept in
  /// registers.
  static __device__ __forceinline__ std::int64_t afresh(std::int64_t step) {
    if (kInLoop) asm volatile("" : "+l"(step));
    return step;
  }

  [[nodiscard]] __device__ __forceinline__ std::int64_t quad_step(const Placement& place) const {
    return afresh(kAcross ? team * place.along : std::int64_t{team} * kQuad);
  }

  template <class T>
  __device__ __forceinline__ void load_quads(const T* from, std::int64_t step) {
    Octet<T> octets[kQuads / 2];
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad, from += step) {
      if (quad % 2 == 0) octets[quad / 2] = Octet<T>::minus_infinity();
      if (has(quad)) load_aligned_quad(from, quad % 2, octets[quad / 2]);
    }
#pragma unroll
    for (int index = 0; index < kQuads * kQuad; ++index) {
      at(index / kQuad, index % kQuad) = octets[index / 8][index % 8];
    }
  }

  template <class T>
  __device__ __forceinline__ void load_singly(const T* from, const Placement& place) {
    constexpr int kEach = divide_up(kLength, 8);
    const std::int64_t step = afresh(team * place.along);
    Octet<T> octets[kLines][kEach];
#pragma unroll
    for (int octet = 0; octet < kLines * kEach; ++octet) {
      const int line = octet / kEach;
      const int first = octet % kEach * 8;
      octets[line][octet % kEach] = load_elements(from + place.across * span * line + first * step,
                                                  step, line < lines ? length - first : 0);
    }
#pragma unroll
    for (int index = 0; index < kLines * kLength; ++index) {
      const int at = index % kLength;
      values[index / kLength][at] = octets[index / kLength][at / 8][at % 8];
    }
  }

  template <class T>
  __device__ __forceinline__ void store_quads(T* to, std::int64_t step) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad, to += step) {
      if (has(quad)) store_aligned_quad(to, {at(quad, 0), at(quad, 1), at(quad, 2), at(quad, 3)});
    }
  }

  template <class T>
  __device__ __forceinline__ void store_singly(T* to, const Placement& place) {
    const std::int64_t step = afresh(team * place.along);
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      T* element = to + place.across * span * line;
#pragma unroll
      for (int index = 0; index < kLength; ++index, element += step) {
        if (line < lines && index < length) *element = narrow<T>(values[line][index]);
      }
    }
  }
};

}  // namespace logitkit::cuda
