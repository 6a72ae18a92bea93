// Copies of any layout into rows of whole vectors. Highway includes this once an instruction set.
#if defined(LOGITKIT_OPS_LINEAR_CPU_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_OPS_LINEAR_CPU_PACK_INL_H_
#undef LOGITKIT_OPS_LINEAR_CPU_PACK_INL_H_
#else
#define LOGITKIT_OPS_LINEAR_CPU_PACK_INL_H_
#endif

#include <algorithm>
#include <cstring>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

/// Fills the last vector with zeros.
template <class Arithmetic, class T>
HWY_INLINE void pack_row(const T* from, std::int64_t step, std::int64_t depth, std::byte* row) {
  constexpr int kDepth = Arithmetic::kDepth;
  auto* to = reinterpret_cast<float*>(row);
  std::int64_t at = 0;
  for (; step == 1 && at + kDepth <= depth; at += kDepth, to += kLanes) {
    store(Arithmetic::read(from + at), to);
  }
  for (; at < depth; at += kDepth, to += kLanes) {
    const int count = static_cast<int>(std::min<std::int64_t>(depth - at, kDepth));
    if (step == 1) {
      store(Arithmetic::read_first(from + at, count), to);
      continue;
    }
    T gathered[kDepth] = {};
    for (int index = 0; index < count; ++index) {  // Weights may begin at any byte.
      std::memcpy(&gathered[index], static_cast<const void*>(from + (at + index) * step),
                  sizeof(T));
    }
    store(Arithmetic::read(gathered), to);
  }
}

HWY_INLINE void transpose(Floats (&square)[kLanes]) {
  HWY_UNROLL(4)
  for (int width = kLanes; width > 1; width /= 2) {
    Floats next[kLanes];
    HWY_UNROLL(8)
    for (int pair = 0; pair < kLanes / 2; ++pair) {
      next[pair] = hn::ConcatEven(kFloats, square[pair + pair + 1], square[pair + pair]);
      next[pair + kLanes / 2] =
          hn::ConcatOdd(kFloats, square[pair + pair + 1], square[pair + pair]);
    }
    HWY_UNROLL(16)
    for (int index = 0; index < kLanes; ++index) square[index] = next[index];
  }
}

/// Lane i is what row i holds in its `word`-th lane, where `line(k)` has the rows' k-th elements.
template <class Arithmetic, class Line>
HWY_INLINE Floats word_across_rows(int word, Line line) {
  if constexpr (Arithmetic::kDepth == kLanes) {
    return line(word);
  } else {
    const hn::RebindToUnsigned<FloatTag> words;
    const auto low = hn::ShiftRight<16>(hn::BitCast(words, line(2 * word)));
    return hn::Or(hn::BitCast(kFloats, low), line(2 * word + 1));
  }
}

/// The same as `pack_row`, for `rows` that lie side by side. It writes whole vectors' worth of
/// rows.
template <class Arithmetic, class T>
void pack_transposed(const T* from, std::int64_t step, int rows, int depth, std::byte* to,
                     std::int64_t row_bytes) {
  constexpr int kDepth = Arithmetic::kDepth;
  constexpr int kLinesAhead = 32;  // The hardware does not follow such strides.
  for (int at = 0; at < depth; at += kDepth, from += kDepth * step, to += sizeof(Floats)) {
    for (int row = 0; row < rows; row += kLanes) {
      Floats square[kLanes];
      const auto fill = [&](auto line) LOGITKIT_INLINE_LAMBDA {
        HWY_UNROLL(16)
        for (int word = 0; word < kLanes; ++word) {
          square[word] = word_across_rows<Arithmetic>(word, line);
        }
      };
      if (HWY_LIKELY(at + kDepth <= depth && row + kLanes <= rows)) {
        const T* next = from + row;
        fill([&](int line) LOGITKIT_INLINE_LAMBDA {
          __builtin_prefetch(next + (line + kLinesAhead) * step + kLanes - 1, 0, 2);
          return load(next + line * step);
        });
      } else {
        fill([&](int line) HWY_ATTR {
          return at + line < depth
                     ? load_first(from + line * step + row, lesser(rows - row, kLanes))
                     : splat(0);
        });
      }
      transpose(square);
      HWY_UNROLL(16)
      for (int lane = 0; lane < kLanes; ++lane) {
        store(square[lane], reinterpret_cast<float*>(to + (row + lane) * row_bytes));
      }
    }
  }
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
