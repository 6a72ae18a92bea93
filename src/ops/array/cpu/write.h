#pragma once

// The jobs that only write: fills, and lines that hold a single 1.

#include <cstring>

#include "math/convert.h"
#include "ops/array/cpu/mover.h"

namespace logitkit::arrays::host {

inline void fill(const Context& context, const Fill& job) {
  const int size = size_of(job.walk.to_type);
  for_each_panel(context, job.walk, kTaskBytes / size, true, [&](Mover& mover, const Panel& panel) {
    mover.kernel.fill(panel, size, job.bits, mover.streams);
  });
}

/// Writes the `one` of each line along an axis. `offset_of(index)` is its place in the line.
template <class OffsetOf>
void mark_ones(const Marks& job, Steps at, Axis lines, OffsetOf offset_of) {
  const std::int64_t depth = job.line.count();
  const DType index_type = job.lines.from_type;
  dispatch_size(size_of(job.lines.to_type), [&]<class Bits>(std::type_identity<Bits>) {
    const auto one = static_cast<Bits>(job.one);
    for (; lines.size > 0; --lines.size, at = at.plus(1, lines.step)) {
      const std::int64_t index = read_index(at.from, index_type);
      if (index < 0 || index >= depth) continue;
      std::memcpy(pointer_to(at.to + offset_of(index)), &one, sizeof(one));
    }
  });
}

inline void mark(const Context& context, const Marks& job) {
  const DType dtype = job.lines.to_type;
  const int size = size_of(dtype);
  const Axis& along = job.line.axes[0];
  if (job.line.rank == 1 && job.has_short_lines() && along.step.to == size) {
    // The ones are many, so they join the zeros in the cache.
    Walk whole = job.lines;
    whole.add(along);
    for_each_panel(context, whole, kPanelBytes / size, true, [&](Mover& mover, const Panel& panel) {
      alignas(kLineBytes) std::byte lines[kPanelBytes];
      std::memset(lines, 0, panel.count() * size);
      const Panel buffered = panel.with(&Steps::to, lines, size);
      mark_ones(job, buffered.at, buffered.lines,
                [size](std::int64_t index) { return index * size; });
      mover.write({address_of(lines), dtype}, panel, dtype);
    });
    return;
  }
  fill(context, job.zeros());
  Walk outer = job.lines;
  const Axis lines = outer.take(0);
  for (std::int64_t count = outer.count(), place = 0; place < count; ++place) {
    mark_ones(job, outer.at(place, outer.origin), lines,
              [&](std::int64_t index) { return job.line.at(index, {}).to; });
  }
}

}  // namespace logitkit::arrays::host
