#pragma once

// One thread's way from a panel's source to its target, through buffers where that pays.

#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <cstddef>

#include "ops/array/cpu/kernels.h"
#include "ops/array/engine.h"

namespace logitkit::arrays::host {

/// Whether a result is too large to be of use in the cache, so that fetching its lines is a waste.
inline bool should_stream(std::int64_t bytes) {
  static const std::int64_t cache_bytes =
      std::clamp<std::int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), 16 << 20, 32 << 20);
  return bytes >= cache_bytes * 3 / 8;
}

/// The most elements that a panel of a walk may have. Only one that `is_shifted` by no index can be
/// converted without a buffer.
inline std::int64_t panel_elements(const Walk& walk, bool is_shifted = false) {
  constexpr std::int64_t kNarrow = 16;
  const int size = greater(size_of(walk.from_type), size_of(walk.to_type));
  const Axis& run = walk.axes[0];
  const bool is_contiguous =
      run.step.to == size_of(walk.to_type) && run.step.from == size_of(walk.from_type);
  const bool needs_no_buffer =
      walk.converts() ? walk.rank == 1 && !is_shifted : run.size * size >= kPanelBytes;
  if (is_contiguous && needs_no_buffer) return kTaskBytes / size;
  const int crossing = walk.crossing();
  const bool is_crossed = crossing != 0 && lesser(run.size, walk.axes[crossing].size) > kNarrow;
  return (is_crossed ? kCrossedPanelBytes : kPanelBytes) / size;
}

class Mover {
 public:
  // NOLINTNEXTLINE(*-member-init): the buffers are written before they are read.
  explicit Mover(bool streams) : kernel(kernels()), streams(streams) {}
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  ~Mover() {
    if (streams) kernel.fence();
  }

  /// The source's elements. They last until the next call.
  Dense read(const Panel& panel, DType dtype) {
    const int size = size_of(dtype);
    if (panel.is_dense(&Steps::from, size)) return {panel.at.from, dtype};
    assert(panel.count() * size <= kCrossedPanelBytes);
    kernel.copy(panel.with(&Steps::to, read_, size), size, false);
    return {address_of(read_), dtype};
  }

  void write(Dense from, const Panel& panel, DType dtype) {
    const int size = size_of(dtype);
    if (from.dtype != dtype) {
      if (panel.is_dense(&Steps::to, size)) {
        kernel.convert(from, {panel.at.to, dtype}, panel.count(), streams);
        return;
      }
      assert(panel.count() * size <= kCrossedPanelBytes);
      kernel.convert(from, {address_of(converted_), dtype}, panel.count(), false);
      from.address = address_of(converted_);
    }
    kernel.copy(panel.with(&Steps::from, pointer_to(from.address), size), size, streams);
  }

  void move(const Panel& panel, const Walk& walk) {
    const int size = size_of(walk.to_type);
    const bool converts = walk.converts();
    const bool has_wide_rows =
        panel.run.step.to == size && panel.run.size * size >= kStreamedRowBytes;
    const bool copies_rows = has_wide_rows && panel.run.step.from == size && !panel.shifts_run;
    const bool gathers = streams && !copies_rows && !panel.shifts &&
                         panel.count() * size <= kCrossedPanelBytes &&
                         (has_wide_rows || panel.is_dense(&Steps::to, size));
    if (converts || gathers) {
      write(read(panel, converts ? walk.from_type : walk.to_type), panel, walk.to_type);
    } else {
      kernel.copy(panel, size, streams);
    }
  }

  const Kernels kernel;
  const bool streams;

 private:
  alignas(kLineBytes) std::byte read_[kCrossedPanelBytes];
  alignas(kLineBytes) std::byte converted_[kCrossedPanelBytes];
};

/// Calls `visit(mover, panel)` for each panel of at most `most` elements.
template <class Visit>
void for_each_panel(const Context& context, const Walk& walk, std::int64_t most, bool may_stream,
                    Visit visit) {
  const Panels panels(walk, most);
  const std::int64_t bytes = walk.count() * size_of(walk.to_type);
  share_ranges(context, panels.count(), bytes, [&](std::int64_t first, std::int64_t end) {
    Mover mover(may_stream && should_stream(bytes));
    for (; first < end; ++first) visit(mover, panels.at(walk, first));
  });
}

}  // namespace logitkit::arrays::host
