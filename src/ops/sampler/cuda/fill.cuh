#pragma once

// Writes a span of a row's output as dropped tokens.

#include "cuda/octet.cuh"
#include "ops/sampler/call.h"

namespace logitkit::cuda {

/// The bits of dropped tokens, as many as fill a word.
__device__ __forceinline__ std::uint32_t dropped_word(DType dtype, bool to_probs) {
  if (to_probs) return 0;
  if (dtype == DType::kFloat32) return Octet<float>::kMinusInfinity;
  return dtype == DType::kFloat16 ? Octet<Float16>::kMinusInfinity
                                  : Octet<BFloat16>::kMinusInfinity;
}

/// Drops the tokens from `begin` to `end`. The `count` threads numbered `index` share that. One
/// short piece of code serves all types, since a small batch waits for its instructions.
__device__ __forceinline__ void fill(const sampling::Line& line, bool to_probs, std::int64_t begin,
                                     std::int64_t end, int index, int count) {
  const std::uint32_t word = dropped_word(line.dtype, to_probs);
  const int size_bits = line.dtype == DType::kFloat32 ? 2 : 1;
  const std::int64_t step = line.stride << size_bits;
  auto* const first = global(static_cast<std::byte*>(const_cast<void*>(line.data))) + begin * step;
  const std::int64_t size = end - begin;
  const auto to_aligned =
      static_cast<int>(-reinterpret_cast<std::uintptr_t>(first) % sizeof(uint4));
  const std::int64_t head =
      line.stride == 1 ? lesser<std::int64_t>(size, to_aligned >> size_bits) : size;
  const int vector_bits = 4 - size_bits;
  const std::int64_t vectors = (size - head) >> vector_bits;
#pragma unroll 4
  for (std::int64_t vector = index; vector < vectors; vector += count) {
    __stcs(reinterpret_cast<uint4*>(first + to_aligned) + vector, {word, word, word, word});
  }
  const std::int64_t done = vectors << vector_bits;
#pragma unroll 1
  for (std::int64_t other = index; other < size - done; other += count) {
    std::byte* const element = first + (other < head ? other : other + done) * step;
    if (size_bits == 2) {
      *reinterpret_cast<std::uint32_t*>(element) = word;
    } else {
      *reinterpret_cast<std::uint16_t*>(element) = static_cast<std::uint16_t>(word);
    }
  }
}

}  // namespace logitkit::cuda
