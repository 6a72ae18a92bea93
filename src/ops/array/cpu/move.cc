// Copies on the CPU: of many walks, and by indices.

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "ops/array/cpu/mover.h"
#include "ops/array/weave.h"

namespace logitkit::arrays::host {
namespace {

/// Goes down the rows once for all the walks, so that each cache line is fetched once.
void move_woven(const Context& context, std::span<const Walk* const> walks) {
  constexpr std::int64_t kLeastRows = 64;
  constexpr std::size_t kFewStreams = 4;
  const Walk& model = *walks[0];
  const auto [rows, down] = rows_of(model);
  const int from_size = size_of(model.from_type);
  const int size = size_of(model.to_type);
  const auto columns_of = [&](const Walk* walk) {
    return walk->rank == 2 ? walk->axes[0] : Axis{};
  };
  std::int64_t columns = 0;
  std::int64_t lowest = INT64_MAX;  // Of the targets' first row.
  std::int64_t highest = INT64_MIN;
  for (const Walk* walk : walks) {
    const Axis own = columns_of(walk);
    columns += own.size;
    lowest = lesser(lowest, walk->origin.to);
    highest = rows_of(*walk).step.to != down.to || own.step.to < 0
                  ? INT64_MAX
                  : greater(highest, walk->origin.plus(own.size - 1, own.step).to);
  }
  const std::int64_t row_bytes = columns * size;
  const bool fetches_ahead = walks.size() > kFewStreams;
  const std::int64_t height = greater(
      (fetches_ahead ? kPanelBytes / 4 : kPanelBytes) / (columns * greater(size, from_size)),
      kLeastRows);
  // Whole rows of one target are put together in a buffer, and then streamed.
  const bool streams = should_stream(rows * row_bytes) && down.to == row_bytes &&
                       highest == lowest + row_bytes - size && height * row_bytes <= kPanelBytes;
  share_ranges(
      context, divide_up(rows, height), rows * row_bytes,
      [&](std::int64_t first, std::int64_t end) {
        Mover mover(false);
        alignas(kLineBytes) std::byte joined[kPanelBytes];
        for (std::int64_t row = first * height; row < lesser(end * height, rows); row += height) {
          const std::int64_t count = lesser(height, rows - row);
          const Steps block{.from = address_of(joined), .to = lowest + row * row_bytes};
          for (const Walk* walk : walks) {
            const Axis across = columns_of(walk);
            const Axis lines{count, rows_of(*walk).step};
            Steps at = walk->origin.plus(row, lines.step);
            if (streams) at.to += block.from - block.to;
            if (fetches_ahead && lines.step.from == across.size * from_size)
              prefetch(at.plus(height, lines.step).from, count * lines.step.from);
            mover.move(walk->rank == 2 ? Panel{at, across, lines} : Panel{at, lines, {}}, *walk);
          }
          if (streams)
            mover.kernel.copy({block, {count * row_bytes, {.from = 1, .to = 1}}, {}}, 1, true);
        }
        if (streams) mover.kernel.fence();
      });
}

/// A walk over a few narrow pieces of each row, as a walk for each piece; or else none.
std::vector<Walk> strands_of(const Walk& walk) {
  constexpr std::int64_t kMostStrands = 8;
  if (walk.rank != 3 || walk.axes[1].size > kMostStrands) return {};
  Walk strand = walk;
  const Axis pieces = strand.take(1);
  std::vector<Walk> strands(is_narrow(strand) ? pieces.size : 0, strand);
  for (std::int64_t place = 0; Walk& each : strands)
    each.origin = walk.origin.plus(place++, pieces.step);
  return strands;
}

void move_in_turn(const Context& context, std::span<const Walk* const> walks) {
  struct Cut {
    Panels panels;
    std::int64_t end;  ///< Counting all panels so far.
  };
  std::vector<Cut> cuts;
  cuts.reserve(walks.size());
  std::int64_t count = 0;
  std::int64_t bytes = 0;
  for (const Walk* walk : walks) {
    const Panels panels(*walk, panel_elements(*walk));
    count += panels.count();
    bytes += walk->count() * size_of(walk->to_type);
    cuts.push_back({panels, count});
  }
  share_ranges(context, count, bytes, [&](std::int64_t first, std::int64_t end) {
    Mover mover(should_stream(bytes));
    for (auto cut = std::ranges::upper_bound(cuts, first, {}, &Cut::end); first < end; ++first) {
      if (first == cut->end) ++cut;
      const Walk& walk = *walks[cut - cuts.begin()];
      mover.move(cut->panels.at(walk, first - cut->end + cut->panels.count()), walk);
    }
  });
}

/// The shifts along an axis of a panel. Those that cannot be read as they lie go into `room`.
Shifts shifts_along(std::int64_t first, const Axis& axis, const Lookup& lookup,
                    std::int64_t* room) {
  Shifts shifts{pointer_to<const std::int64_t>(first), lookup.size,
                lookup.source.axes[0].step.from};
  if (lookup.dtype != DType::kInt64 || axis.step.index != sizeof(std::int64_t)) {
    const auto widen = [step = axis.step.index, count = axis.size, first,
                        room]<class Index>(Index) {
      for (std::int64_t item = 0; item < count; ++item)
        room[item] = *pointer_to<const Index>(first + item * step);
    };
    lookup.dtype == DType::kInt32 ? widen(std::int32_t{}) : widen(std::int64_t{});
    shifts.indices = room;
  }
  if (lookup.source.rank <= 1) return shifts;
  shifts.step = 1;
  for (std::int64_t item = 0; item < axis.size; ++item)
    room[item] = lookup.source.at(shifts[item], {}).from;
  return {.indices = room};
}

}  // namespace

bool should_stream(std::int64_t bytes) {
  static const std::int64_t cache_bytes =
      std::clamp<std::int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), 16 << 20, 32 << 20);
  return bytes >= cache_bytes * 3 / 8;
}

void move(const Context& context, std::span<const Walk> walks) {
  const std::vector<Walk> strands = walks.size() == 1 ? strands_of(walks[0]) : std::vector<Walk>();
  if (!strands.empty()) walks = strands;
  if (walks.size() == 1) {
    for_each_panel(context, walks[0], panel_elements(walks[0]), true,
                   [&](Mover& mover, const Panel& panel) { mover.move(panel, walks[0]); });
    return;
  }
  const auto [woven, others] = sort_out(walks);
  if (!woven.empty()) move_woven(context, woven);
  move_in_turn(context, others);
}

void pick(const Context& context, const Walk& walk, const Lookup& lookup) {
  constexpr std::int64_t kMostShifts = 4096;
  const std::int64_t most = walk.axes[0].step.index == 0 && walk.axes[0].size >= kMostShifts
                                ? panel_elements(walk)
                                : lesser(panel_elements(walk), kMostShifts);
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

void repeat(const Context& context, const Repetition& job) {
  constexpr std::int64_t kAtOnce = 8;  // A short count costs no branch: the next writes over it.
  const std::int64_t total = job.axis.size;
  const std::int64_t part = lesser<std::int64_t>(total, 1 << 15);
  const auto indices = std::make_unique_for_overwrite<std::int64_t[]>(part + kAtOnce);
  const Column counts = job.counts;
  std::int64_t slice = -1;
  std::int64_t end = 0;  // Of that slice, from the start of the part.
  for (std::int64_t first = 0; first < total; first += part, end -= part) {
    const std::int64_t size = lesser(part, total - first);
    std::fill_n(indices.get(), lesser(end, size), slice);
    while (end < size) {
      std::int64_t* const from = indices.get() + end;
      const std::int64_t count = counts.integer(++slice);
      std::fill_n(from, kAtOnce, slice);
      if (count > kAtOnce) std::fill_n(from, lesser(count, size - end), slice);
      end += count;
    }
    pick(context, job.part(first, size, indices.get()), job.lookup);
  }
}

}  // namespace logitkit::arrays::host
