// Copies, fills and swaps of bits. Highway includes this once an instruction set.
#if defined(LOGITKIT_OPS_ARRAY_CPU_BYTES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_OPS_ARRAY_CPU_BYTES_INL_H_
#undef LOGITKIT_OPS_ARRAY_CPU_BYTES_INL_H_
#else
#define LOGITKIT_OPS_ARRAY_CPU_BYTES_INL_H_
#endif

#include <hwy/cache_control.h>

#include <cstring>

#include "cpu/vector-inl.h"
#include "math/convert.h"
#include "ops/array/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::arrays::host::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<std::uint8_t> kBytes;
inline constexpr auto kVectorBytes = static_cast<std::int64_t>(hn::MaxLanes(kBytes));

HWY_INLINE std::uint8_t* byte_at(std::int64_t address) { return pointer_to<std::uint8_t>(address); }

template <std::size_t kCount>
HWY_INLINE void copy_bytes(std::int64_t from, std::int64_t to) {
  std::memcpy(byte_at(to), byte_at(from), kCount);
}

/// Writes `vector_at(offset)` over a vector's bytes or more. The vectors at the ends may overlap
/// their neighbours.
template <class VectorAt>
HWY_INLINE void write_row(std::int64_t to, std::int64_t bytes, bool streams, VectorAt vector_at) {
  const auto store = [&](std::int64_t first, std::int64_t end) LOGITKIT_INLINE_LAMBDA {
    for (; first < end; first += kVectorBytes) {
      const std::int64_t offset = lesser(first, bytes - kVectorBytes);
      hn::StoreU(vector_at(offset), kBytes, byte_at(to + offset));
    }
  };
  if (!streams) {
    store(0, bytes);
    return;
  }
  // Only whole lines stream, and no other store may touch them: it would fetch the line.
  const std::int64_t head = -to & (kLineBytes - 1);
  const std::int64_t tail = bytes - ((to + bytes) & (kLineBytes - 1));
  const auto store_part = [&](std::int64_t first, std::int64_t end) LOGITKIT_INLINE_LAMBDA {
    for (; first < end; first += kVectorBytes) {
      const std::int64_t offset = lesser(first, bytes - kVectorBytes);
      alignas(kLineBytes) std::uint8_t held[kVectorBytes];
      hn::Store(vector_at(offset), kBytes, held);
      std::memcpy(byte_at(to + first), held + first - offset, lesser(end - first, kVectorBytes));
    }
  };
  store_part(0, head);
  for (std::int64_t line = head; line < tail; line += kLineBytes) {
    for (std::int64_t offset = line; offset < line + kLineBytes; offset += kVectorBytes) {
      hn::Stream(vector_at(offset), kBytes, byte_at(to + offset));
    }
  }
  store_part(tail, bytes);
}

/// Calls `visit(from, to)` for each line.
template <class Visit>
HWY_INLINE void for_each_line(const Panel& panel, Visit visit) {
  const Steps step = panel.lines.step;
  const std::int64_t lines = panel.lines.size;
  const Shifts shifts = panel.shifts_run ? Shifts{} : panel.shifts;
  Steps at = panel.at;
  if (!shifts) {
#pragma GCC unroll 4
    for (std::int64_t line = 0; line < lines; ++line, at = at.plus(1, step)) visit(at.from, at.to);
    return;
  }
  constexpr std::int64_t kAhead = 32;
  for (std::int64_t line = 0; line < lines; ++line, at = at.plus(1, step)) {
    if (line + kAhead < lines) __builtin_prefetch(byte_at(at.from + shifts[line + kAhead]));
    visit(at.from + shifts[line], at.to);
  }
}

/// For rows of at most `kWord` bytes times two: two words, which may overlap.
template <std::int64_t kWord>
HWY_INLINE void copy_narrow_rows(const Panel& panel, std::int64_t bytes) {
  if constexpr (kWord > 1) {
    if (bytes < kWord) {
      copy_narrow_rows<kWord / 2>(panel, bytes);
      return;
    }
  }
  const std::int64_t last = bytes - kWord;
  if (last == 0) {
    for_each_line(panel, [](std::int64_t from, std::int64_t to)
                             LOGITKIT_INLINE_LAMBDA { copy_bytes<kWord>(from, to); });
    return;
  }
  for_each_line(panel, [last](std::int64_t from, std::int64_t to) LOGITKIT_INLINE_LAMBDA {
    copy_bytes<kWord>(from, to);
    copy_bytes<kWord>(from + last, to + last);
  });
}

inline void copy_rows(const Panel& panel, std::int64_t bytes, bool streams) {
  constexpr std::int64_t kLibraryBytes = 2048;  // From here memcpy knows better.
  streams &= bytes >= kStreamedRowBytes;
  if (bytes <= kLineBytes) {
    copy_narrow_rows<kLineBytes / 2>(panel, bytes);
    return;
  }
  // Along a long row, or else a few rows on.
  const std::int64_t ahead =
      bytes >= kBytesAhead ? kBytesAhead : kBytesAhead / bytes * panel.lines.step.from;
  for_each_line(panel, [=](std::int64_t from, std::int64_t to) LOGITKIT_INLINE_LAMBDA {
    if (!streams && bytes >= kLibraryBytes) {
      std::memcpy(byte_at(to), byte_at(from), bytes);
      return;
    }
    write_row(to, bytes, streams, [=](std::int64_t offset) LOGITKIT_INLINE_LAMBDA {
      __builtin_prefetch(byte_at(from + offset + ahead));
      return hn::LoadU(kBytes, byte_at(from + offset));
    });
  });
}

template <class Bits>
HWY_INLINE void fill_run(std::int64_t to, std::int64_t step, std::int64_t count, Bits bits,
                         bool streams) {
  constexpr std::int64_t kSize = sizeof(Bits);
  if (step != kSize || count * kSize < kVectorBytes) {
    for (; count > 0; --count, to += step) std::memcpy(byte_at(to), &bits, kSize);
    return;
  }
  const auto all = hn::BitCast(kBytes, hn::Set(hn::ScalableTag<Bits>(), bits));
  write_row(to, count * kSize, streams && count * kSize >= kStreamedRowBytes,
            [&](std::int64_t /*offset*/) LOGITKIT_INLINE_LAMBDA { return all; });
}

template <class Bits>
void copy_elements(Panel panel) {
  panel.lengthen();
  const std::int64_t count = panel.run.size;
  const Steps step = panel.run.step;
  const Shifts shifts = panel.shifts_run ? panel.shifts : Shifts{};
  for_each_line(panel, [=](std::int64_t from, std::int64_t to) LOGITKIT_INLINE_LAMBDA {
    if (shifts) {
#pragma GCC unroll 4
      for (std::int64_t item = 0; item < count; ++item) {
        copy_bytes<sizeof(Bits)>(from + item * step.from + shifts[item], to + item * step.to);
      }
    } else if (step.from == 0) {
      Bits bits;
      std::memcpy(&bits, byte_at(from), sizeof(bits));
      fill_run(to, step.to, count, bits, false);
    } else {
#pragma GCC unroll 4
      for (std::int64_t item = 0; item < count; ++item) {
        copy_bytes<sizeof(Bits)>(from + item * step.from, to + item * step.to);
      }
    }
  });
}

/// Transposes a square of 16-byte rows.
template <class Bits>
HWY_INLINE void transpose_square(std::int64_t from, std::int64_t from_step, std::int64_t to,
                                 std::int64_t to_step) {
  constexpr int kSide = 16 / sizeof(Bits);
  const hn::Full128<Bits> tag;
  hn::Vec<decltype(tag)> rows[kSide];
#pragma GCC unroll 16
  for (int row = 0; row < kSide; ++row) {
    rows[row] = hn::LoadU(tag, pointer_to<Bits>(from + row * from_step));
  }
#pragma GCC unroll 4
  for (int width = kSide; width > 1; width /= 2) {
    hn::Vec<decltype(tag)> next[kSide];
#pragma GCC unroll 8
    for (int pair = 0; pair < kSide / 2; ++pair) {
      next[pair + pair] = hn::InterleaveLower(tag, rows[pair], rows[pair + kSide / 2]);
      next[pair + pair + 1] = hn::InterleaveUpper(tag, rows[pair], rows[pair + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int row = 0; row < kSide; ++row) rows[row] = next[row];
  }
#pragma GCC unroll 16
  for (int row = 0; row < kSide; ++row) {
    hn::StoreU(rows[row], tag, pointer_to<Bits>(to + row * to_step));
  }
}

/// The target is contiguous along the run, and the source across the lines. The squares at the
/// edges may overlap their neighbours.
template <class Bits>
void transpose(const Panel& panel) {
  constexpr std::int64_t kSize = sizeof(Bits);
  constexpr std::int64_t kSide = 16 / kSize;
  constexpr std::int64_t kRowsAhead = 16;  // The hardware does not follow such strides.
  const std::int64_t from_step = panel.run.step.from;
  const std::int64_t to_step = panel.lines.step.to;
  const std::int64_t lines = panel.lines.size;
  for (std::int64_t first = 0; first < panel.run.size; first += kSide) {
    const Steps at = panel.at.plus(lesser(first, panel.run.size - kSide), panel.run.step);
    for (std::int64_t row = kRowsAhead; row < kRowsAhead + kSide; ++row) {
      for (std::int64_t offset = 0; offset < lines * kSize; offset += kLineBytes) {
        __builtin_prefetch(byte_at(at.from + row * from_step + offset), 0, 2);
      }
    }
    for (std::int64_t next = 0; next < lines; next += kSide) {
      const std::int64_t line = lesser(next, lines - kSide);
      transpose_square<Bits>(at.from + line * kSize, from_step, at.to + line * to_step, to_step);
    }
  }
}

inline void copy(Panel panel, int size, bool streams) {
  if (panel.is_dense(&Steps::from, size) && panel.is_dense(&Steps::to, size)) {
    panel.run = {panel.count(), {.from = size, .to = size}};
    panel.lines.size = 1;
  }
  const bool is_plain = !panel.shifts;
  if (is_plain && panel.lines.size > 1 && panel.lines.step.to == size) {
    std::swap(panel.run, panel.lines);
  }
  const bool writes_rows = panel.run.step.to == size;
  if (writes_rows && panel.run.step.from == size && (is_plain || !panel.shifts_run)) {
    copy_rows(panel, panel.run.size * size, streams);
    return;
  }
  const bool transposes = is_plain && writes_rows && panel.lines.step.from == size &&
                          panel.run.step.from != 0 &&
                          lesser(panel.run.size, panel.lines.size) * size >= 16;
  dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) {
    transposes ? transpose<Bits>(panel) : copy_elements<Bits>(panel);
  });
}

template <class Bits>
void fill_panel(const Panel& panel, Bits bits, bool streams) {
  constexpr std::int64_t kSize = sizeof(Bits);
  constexpr std::int64_t kRowsAhead = 8;
  const Axis run = panel.run;
  // Lines that are written in part must be read, and the hardware does not follow short rows.
  const bool is_ragged =
      run.step.index != 0 && run.step.to == kSize && run.size * kSize < 2 * kStreamedRowBytes;
  Steps at = panel.at;
  for (std::int64_t line = 0; line < panel.lines.size; ++line, at = at.plus(1, panel.lines.step)) {
    std::int64_t first = 0;
    std::int64_t end = run.size;
    if (run.step.index > 0) {
      first = greater(first, -at.index);
    } else if (run.step.index < 0 || at.index < 0) {
      end = lesser(end, at.index + 1);
    }
    if (is_ragged) {
      prefetch(at.plus(first, run.step).plus(kRowsAhead, panel.lines.step).to,
               (end - first) * kSize);
    }
    fill_run(at.to + first * run.step.to, run.step.to, end - first, bits, streams);
  }
}

inline void fill(Panel panel, int size, std::uint64_t bits, bool streams) {
  panel.lengthen();
  dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) {
    fill_panel(panel, static_cast<Bits>(bits), streams);
  });
}

HWY_INLINE void write(const void* from, std::int64_t to, std::int64_t bytes, bool streams) {
  if (!streams || bytes < kLineBytes) {
    std::memcpy(byte_at(to), from, bytes);
    return;
  }
  write_row(to, bytes, true, [from](std::int64_t offset) LOGITKIT_INLINE_LAMBDA {
    return hn::LoadU(kBytes, static_cast<const std::uint8_t*>(from) + offset);
  });
}

inline void fence() { hwy::FlushStream(); }

template <class Bits>
void swap_run(Steps at, const Axis& run) {
  constexpr std::int64_t kSize = sizeof(Bits);
  const Steps step = run.step;
  std::int64_t left = run.size;
  if (step.from == kSize && step.to == kSize) {
    for (; left * kSize >= kVectorBytes; left -= kVectorBytes / kSize) {
      const auto held = hn::LoadU(kBytes, byte_at(at.to));
      hn::StoreU(hn::LoadU(kBytes, byte_at(at.from)), kBytes, byte_at(at.to));
      hn::StoreU(held, kBytes, byte_at(at.from));
      at = at.plus(kVectorBytes, {.from = 1, .to = 1});
    }
  }
  for (; left > 0; --left, at = at.plus(1, step)) {
    Bits held;
    std::memcpy(&held, byte_at(at.to), kSize);
    copy_bytes<kSize>(at.from, at.to);
    std::memcpy(byte_at(at.from), &held, kSize);
  }
}

inline void swap(const Steps& at, const Axis& run, int size) {
  dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) { swap_run<Bits>(at, run); });
}

}  // namespace logitkit::arrays::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
