#pragma once

// Copies by indices.

#include <algorithm>
#include <memory>

#include "ops/array/cpu/move.h"

namespace logitkit::arrays::host {

/// The shifts along an axis of a panel. Those that cannot be read as they lie go into `room`.
inline Shifts shifts_along(std::int64_t first, const Axis& axis, const Lookup& lookup,
                           std::int64_t* room) {
  Shifts shifts{pointer_to<const std::int64_t>(first), lookup.size,
                lookup.source.axes[0].step.from};
  if (lookup.dtype != DType::kInt64 || axis.step.index != sizeof(std::int64_t)) {
    const auto widen = [step = axis.step.index, count = axis.size, first,
                        room]<class Index>(Index) {
      for (std::int64_t item = 0; item < count; ++item) {
        room[item] = *pointer_to<const Index>(first + item * step);
      }
    };
    lookup.dtype == DType::kInt32 ? widen(std::int32_t{}) : widen(std::int64_t{});
    shifts.indices = room;
  }
  if (lookup.source.rank <= 1) return shifts;
  shifts.step = 1;
  for (std::int64_t item = 0; item < axis.size; ++item) {
    room[item] = lookup.source.at(shifts[item], {}).from;
  }
  return {.indices = room};
}

inline void pick(const Context& context, const Walk& walk, const Lookup& lookup) {
  constexpr std::int64_t kMostShifts = 4096;
  const std::int64_t most = walk.axes[0].step.index == 0 && walk.axes[0].size >= kMostShifts
                                ? panel_elements(walk, true)
                                : lesser(panel_elements(walk, true), kMostShifts);
  const std::int64_t span =
      lookup.source.rank == 1 ? lookup.size * lookup.source.axes[0].step.from : 0;
  for_each_panel(context, walk, most, true, [&](Mover& mover, Panel panel) {
    std::int64_t room[kMostShifts];
    panel.shifts_run = panel.run.step.index != 0;
    // The hardware would not foresee that a small source is about to be read whole.
    if (panel.shifts_run && span <= panel.run.size * 8) prefetch(panel.at.from, span);
    const bool varies_twice = panel.shifts_run && panel.lines.step.index != 0;
    for (std::int64_t left = varies_twice ? std::exchange(panel.lines.size, 1) : 1; left > 0;
         --left) {
      panel.shifts =
          shifts_along(panel.at.index, panel.shifts_run ? panel.run : panel.lines, lookup, room);
      mover.move(panel, walk);
      panel.at = panel.at.plus(1, panel.lines.step);
    }
  });
}

inline void repeat(const Context& context, const Repetition& job) {
  constexpr std::int64_t kAtOnce = 8;  // A short count costs no branch: the next writes over it.
  constexpr std::int64_t kLong = 256;  // From here a count is a broadcast, and needs no indices.
  constexpr std::int64_t kPart = 1 << 15;
  const auto indices =
      std::make_unique_for_overwrite<std::int64_t[]>(lesser(job.axis.size, kPart) + kLong);
  const Column counts = job.counts;
  std::int64_t done = 0;
  std::int64_t listed = 0;
  const auto pick_listed = [&] {
    if (listed > 0) pick(context, job.part(done, listed, indices.get()), job.lookup);
    done += std::exchange(listed, 0);
  };
  for (std::int64_t slices = job.lookup.size, slice = 0; slice < slices; ++slice) {
    const std::int64_t count = counts.integer(slice);
    if (count < kLong) {
      std::fill_n(indices.get() + listed, kAtOnce, slice);
      if (count > kAtOnce) std::fill_n(indices.get() + listed, count, slice);
      listed += count;
      if (listed >= kPart) pick_listed();
      continue;
    }
    pick_listed();
    Walk walk = job.slice;
    walk.origin = job.lookup.source.at(slice, walk.origin.plus(done, job.axis.step));
    walk.add({count, job.axis.step});
    walk.fold();
    move(context, {&walk, 1});
    done += count;
  }
  pick_listed();
}

}  // namespace logitkit::arrays::host
