// Copies on the CPU: of many walks, and by indices.

#include <algorithm>
#include <vector>

#include "ops/array/cpu/mover.h"
#include "ops/array/weave.h"

namespace logitkit::arrays::host {
namespace {

/// Goes down the rows once for all the walks, so that each cache line is fetched once.
void move_woven(const Context& context, std::span<const Walk* const> walks) {
  constexpr std::int64_t kLeastRows = 16;
  const Walk& model = *walks[0];
  const std::int64_t rows = rows_of(model).size;
  std::int64_t columns = 0;
  std::int64_t widest = 1;
  for (const Walk* walk : walks) {
    columns += walk->count() / rows;
    widest = greater(widest, walk->count() / rows);
  }
  const std::int64_t most = panel_elements(model);
  const std::int64_t height = lesser(greater(most / columns, kLeastRows), most / widest);
  const std::int64_t bytes = rows * columns * size_of(model.to_type);
  share_ranges(context, divide_up(rows, height), bytes, [&](std::int64_t first, std::int64_t end) {
    Mover mover(false);
    for (std::int64_t row = first * height; row < lesser(end * height, rows); row += height) {
      for (const Walk* walk : walks) {
        const Axis down{lesser(height, rows - row), rows_of(*walk).step};
        const Steps at = walk->origin.plus(row, down.step);
        mover.move(walk->rank == 2 ? Panel{at, walk->axes[0], down} : Panel{at, down, {}}, *walk);
      }
    }
  });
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

/// Turns the indices along an axis into offsets in the source.
template <class Index>
void locate(std::int64_t first, const Axis& axis, const Lookup& lookup, std::int64_t* shifts) {
  const auto each = [&](auto offset_of) {
    const std::int64_t size = lookup.size;
    const std::int64_t step = axis.step.index;
    for (std::int64_t count = axis.size, item = 0; item < count; ++item) {
      const std::int64_t index = *pointer_to<const Index>(first + item * step);
      shifts[item] = offset_of(index < 0 ? index + size : index);
    }
  };
  if (lookup.source.rank <= 1) {
    each([step = lookup.source.axes[0].step.from](std::int64_t index) { return index * step; });
  } else {
    each([&](std::int64_t index) { return lookup.source.at(index, {}).from; });
  }
}

template <class Index>
void repeat_by(const Context& context, const Repetition& job) {
  constexpr std::int64_t kAtOnce = 8;  // A short count costs no branch: the next writes over it.
  const std::int64_t total = job.axis.size;
  const std::int64_t part = lesser<std::int64_t>(total, 1 << 16);
  const auto indices = std::make_unique_for_overwrite<Index[]>(part + kAtOnce);
  const Column counts = job.counts;
  std::int64_t slice = -1;
  std::int64_t left = 0;
  for (std::int64_t first = 0; first < total; first += part) {
    const std::int64_t size = lesser(part, total - first);
    for (std::int64_t done = 0; done < size;) {
      if (left == 0) left = counts.integer(++slice);
      std::fill_n(indices.get() + done, kAtOnce, static_cast<Index>(slice));
      const std::int64_t written = std::min({left, kAtOnce, size - done});
      done += written;
      left -= written;
    }
    pick(context, job.part(first, size, indices.get()), job.lookup);
  }
}

}  // namespace

void move(const Context& context, std::span<const Walk> walks) {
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
  const auto locate_all =
      lookup.dtype == DType::kInt32 ? locate<std::int32_t> : locate<std::int64_t>;
  for_each_panel(context, walk, lesser(panel_elements(walk), kMostShifts), true,
                 [&](Mover& mover, Panel panel) {
                   std::int64_t shifts[kMostShifts];
                   panel.shifts = shifts;
                   panel.shifts_run = panel.run.step.index != 0;
                   const bool varies_twice = panel.shifts_run && panel.lines.step.index != 0;
                   for (std::int64_t left = varies_twice ? std::exchange(panel.lines.size, 1) : 1;
                        left > 0; --left) {
                     locate_all(panel.at.index, panel.shifts_run ? panel.run : panel.lines, lookup,
                                shifts);
                     mover.move(panel, walk);
                     panel.at = panel.at.plus(1, panel.lines.step);
                   }
                 });
}

void repeat(const Context& context, const Repetition& job) {
  (job.lookup.dtype == DType::kInt32 ? repeat_by<std::int32_t> : repeat_by<std::int64_t>)(context,
                                                                                          job);
}

}  // namespace logitkit::arrays::host
