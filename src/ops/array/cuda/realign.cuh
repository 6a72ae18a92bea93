#pragma once

// Long rows whose source and target are not aligned alike. Each thread writes whole aligned words,
// which it cuts from pairs of the source's.

#include "ops/array/cuda/seat.cuh"

namespace logitkit::arrays::gpu {

inline constexpr int kRealignTurns = 2;
inline constexpr int kLineBytes = 128;

/// A walk over a row's words, from the line in which its target begins, with `index` counting
/// bytes. It has words to spare, since rows may begin anywhere in a line.
inline Walk over_words(Walk walk) {
  const std::int64_t bytes = walk.axes[0].size * size_of(walk.to_type);
  walk.axes[0] = {divide_up<std::int64_t>(bytes + kLineBytes - 1, kWidestWord),
                  {kWidestWord, kWidestWord, kWidestWord}};
  return walk;
}

/// The 16 bytes from byte `shift` of two words on.
__device__ __forceinline__ uint4 cut_word(uint4 low, uint4 high, unsigned shift) {
  unsigned parts[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int skip = 2; skip > 0; --skip) {
#pragma unroll
    for (int part = 0; part < 4 + skip; ++part) {
      if ((shift & 4 * skip) != 0) parts[part] = parts[part + skip];
    }
  }
  const auto part = [&](int place) {
    return __funnelshift_r(parts[place], parts[place + 1], 8 * shift);
  };
  return {part(0), part(1), part(2), part(3)};
}

/// Up to a word's worth. Inlined, it would make the whole kernel spill registers.
static __device__ __noinline__ void copy_bytes(std::int64_t from, std::int64_t to, int count) {
  const std::uint8_t* const source = &element_at<std::uint8_t>(from);
  std::uint8_t* const target = &element_at<std::uint8_t>(to);
  std::uint8_t bytes[kWidestWord];
#pragma unroll
  for (int place = 0; place < kWidestWord; ++place) {
    bytes[place] = place < count ? source[place] : 0;
  }
#pragma unroll
  for (int place = 0; place < kWidestWord; ++place) {
    if (place < count) target[place] = bytes[place];
  }
}

/// The turns run along the row.
__device__ __forceinline__ void carry_realigned(const Seat& seat, std::int64_t row_bytes) {
  constexpr std::int64_t kFar = 1 << 20;  // More than the turns cover.
  const Steps at = seat.at.plus(-((seat.at.to - seat.at.index) & (kLineBytes - 1)), {1, 1, 1});
  // The row's ends, counting from the thread's first word.
  const auto begin = static_cast<int>(greater(-at.index, -kFar));
  const auto end = static_cast<int>(lesser(row_bytes - at.index, kFar));
  const int step = seat.lanes * kWidestWord;
  // A word near either end goes byte by byte, so that nothing outside the row is even read.
  const auto is_inner = [&](int offset) {
    return offset - kWidestWord >= begin && offset + 2 * kWidestWord <= end;
  };
  uint4 words[kRealignTurns][2] = {};
#pragma unroll
  for (int turn = 0; turn < kRealignTurns; ++turn) {
    const int offset = turn * step;
    if (!is_inner(offset)) continue;
    words[turn][0] = element_at<uint4>((at.from & -kWidestWord) + offset);
    words[turn][1] = element_at<uint4>((at.from & -kWidestWord) + offset + kWidestWord);
  }
#pragma unroll
  for (int turn = 0; turn < kRealignTurns; ++turn) {
    const int offset = turn * step;
    if (!is_inner(offset)) continue;
    element_at<uint4>(at.to + offset) =
        cut_word(words[turn][0], words[turn][1], at.from & (kWidestWord - 1));
  }
#pragma unroll 1
  for (int offset = 0; offset < kRealignTurns * step; offset += step) {
    const int first = greater(offset, begin);
    const int count = lesser(offset + kWidestWord, end) - first;
    if (count > 0 && !is_inner(offset)) copy_bytes(at.from + first, at.to + first, count);
  }
}

}  // namespace logitkit::arrays::gpu
