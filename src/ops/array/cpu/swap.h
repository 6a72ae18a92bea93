#pragma once

// Exchanges: of two arrays, and of an array's slices.

#include "ops/array/cpu/mover.h"

namespace logitkit::arrays::host {

inline void swap(const Context& context, const Walk& walk) {
  const DType dtype = walk.to_type;
  const int size = size_of(dtype);
  const bool is_crossed = walk.crossing() != 0;
  for_each_panel(context, walk, kPanelBytes / size, false, [&](Mover& mover, Panel panel) {
    if (is_crossed) {
      alignas(kLineBytes) std::byte held[kPanelBytes];
      mover.kernel.copy(panel.backward().with(&Steps::to, held, size), size, false);
      mover.write(mover.read(panel, dtype), panel, dtype);
      mover.write({address_of(held), dtype}, panel.backward(), dtype);
      return;
    }
    panel.lengthen();
    for (std::int64_t line = 0; line < panel.lines.size; ++line) {
      mover.kernel.swap(panel.at.plus(line, panel.lines.step), panel.run, size);
    }
  });
}

/// Each task makes all the swaps, on a strip of every slice.
inline void swap_slices_of(const Context& context, const SliceSwaps& job,
                           const SliceSwaps::Array& array) {
  constexpr std::int64_t kAhead = 4;
  constexpr std::int64_t kStripBytes = 4096;
  const int size = size_of(array.slice.to_type);
  const Steps between{.from = array.step, .to = array.step};
  Walk strips = array.slice;
  // Where slices interleave, an element of each is a strip.
  const bool has_runs = coarseness(strips.axes[0]) < coarseness(Axis{job.slices, between});
  const Axis run = has_runs ? strips.take(0) : Axis{};
  const std::int64_t width = kStripBytes / size;
  const std::int64_t across = divide_up(run.size, width);
  const std::int64_t bytes = array.slice.count() * job.count * size;
  share_ranges(context, across * strips.count(), bytes, [&](std::int64_t strip, std::int64_t end) {
    const Kernels kernel = kernels();
    for (; strip < end; ++strip) {
      const std::int64_t first = strip % across * width;
      const Steps at = strips.at(strip / across, strips.origin).plus(first, run.step);
      const Axis part{lesser(width, run.size - first), run.step};
      for (std::int64_t own = 0; own < job.count; ++own) {
        const std::int64_t later = job.swaps.integer(lesser(own + kAhead, job.count - 1));
        __builtin_prefetch(pointer_to(at.plus(greater<std::int64_t>(later, 0), between).to));
        const std::int64_t partner = job.swaps.integer(own);
        if (partner < 0 || partner == own) continue;
        kernel.swap({.from = at.plus(own, between).from, .to = at.plus(partner, between).to}, part,
                    size);
      }
    }
  });
}

inline void swap_slices(const Context& context, const SliceSwaps& job) {
  for (const SliceSwaps::Array& array : job.arrays) swap_slices_of(context, job, array);
}

}  // namespace logitkit::arrays::host
