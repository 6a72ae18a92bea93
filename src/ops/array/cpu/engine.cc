// The array ops' engine on the CPU, but for the copies in move.cc.

#include "ops/array/engine.h"

#include <cstring>

#include "math/convert.h"
#include "ops/array/cpu/mover.h"

namespace logitkit::arrays::host {
namespace {

void fill(const Context& context, const Fill& job) {
  const int size = size_of(job.walk.to_type);
  for_each_panel(context, job.walk, kTaskBytes / size, true, [&](Mover& mover, const Panel& panel) {
    mover.kernel.fill(panel, size, job.bits, mover.streams);
  });
}

/// Writes the `one` of each line along an axis. `offset_of(index)` is its place in the line.
template <class OffsetOf>
void mark_ones(const Marks& job, Steps at, Axis lines, OffsetOf offset_of) {
  const auto depth = static_cast<std::uint64_t>(job.line.count());
  const DType index_type = job.lines.from_type;
  dispatch_size(size_of(job.lines.to_type), [&]<class Bits>(std::type_identity<Bits>) {
    const auto one = static_cast<Bits>(job.one);
    for (; lines.size > 0; --lines.size, at = at.plus(1, lines.step)) {
      const std::int64_t index = read_index(at.from, index_type);
      if (static_cast<std::uint64_t>(index) >= depth) continue;
      std::memcpy(pointer_to(at.to + offset_of(index)), &one, sizeof(one));
    }
  });
}

void mark(const Context& context, const Marks& job) {
  const DType dtype = job.lines.to_type;
  const int size = size_of(dtype);
  const Axis& along = job.line.axes[0];
  if (job.line.rank == 1 && job.has_short_lines() && along.step.to == size) {
    // The ones are many, so they join the zeros in the cache.
    Walk whole = job.lines;
    whole.add(along);
    for_each_panel(context, whole, kPanelBytes / size, true, [&](Mover& mover, const Panel& panel) {
      alignas(64) std::byte lines[kPanelBytes];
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

DType find_max(const Context& /*context*/, const Walk& walk, std::int64_t /*line_size*/) {
  const Panels panels(walk, kPanelBytes / size_of(walk.to_type));
  const Kernels kernel = kernels();
  for (std::int64_t index = 0; index < panels.count(); ++index) {
    kernel.find_max(panels.at(walk, index), walk.to_type);
  }
  return DType::kInt64;
}

/// The same panel, written where it was read.
Panel backward(Panel panel) {
  for (Steps* steps : {&panel.at, &panel.run.step, &panel.lines.step})
    std::swap(steps->from, steps->to);
  return panel;
}

/// Takes the terms a few at a time, or one by one if they must first be gathered.
void add_panel(Mover& mover, const Sum& sum, const Panels& panels, std::int64_t index) {
  alignas(kLineBytes) std::byte room[kPanelBytes];
  const Dense totals{address_of(room), sum.accumulator};
  const Panel panel = panels.at(sum.terms[0], index);
  const DType dtype = sum.terms[0].to_type;
  const bool is_direct = !sum.propagates && panel.is_dense(&Steps::to, size_of(dtype));
  Dense terms[Addition::kMostTerms];
  std::size_t count = 0;
  for (const Walk& term : sum.terms) {
    const Panel own = panels.at(term, index);
    terms[count++] = mover.read(own, term.from_type);
    const bool is_last = &term == &sum.terms.back();
    if (!is_last && count < std::size(terms) && terms[count - 1].address == own.at.from) continue;
    const bool ends = is_last && is_direct;
    mover.kernel.add({.terms = {terms, count},
                      .result = ends ? Dense{panel.at.to, dtype} : totals,
                      .count = panel.count(),
                      .accumulator = sum.accumulator,
                      .divisor = is_last && sum.divides ? std::ssize(sum.terms) : 1,
                      .streams = ends && mover.streams});
    terms[0] = totals;
    count = 1;
  }
  if (!is_direct) mover.write(totals, panel, dtype);
  if (!sum.propagates) return;
  for (const Walk& term : sum.terms)
    mover.write(totals, backward(panels.at(term, index)), term.from_type);
}

void add(const Context& context, const Sum& sum) {
  const Walk& model = sum.terms[0];
  const Panels panels(model, kPanelBytes / sizeof(double));
  const std::int64_t bytes = model.count() * size_of(model.to_type);
  // A result that lies over a term is in the cache by the time it is written.
  const auto is_result = [](const Walk& term) { return term.origin.from == term.origin.to; };
  const bool may_stream = !sum.propagates && std::ranges::none_of(sum.terms, is_result);
  share_ranges(context, panels.count(), bytes * std::ssize(sum.terms),
               [&](std::int64_t index, std::int64_t end) {
                 Mover mover(may_stream && should_stream(bytes));
                 for (; index < end; ++index) add_panel(mover, sum, panels, index);
               });
}

void swap(const Context& context, const Walk& walk) {
  const DType dtype = walk.to_type;
  const int size = size_of(dtype);
  const bool is_crossed = walk.crossing() != 0;
  for_each_panel(context, walk, kPanelBytes / size, false, [&](Mover& mover, Panel panel) {
    if (is_crossed) {
      alignas(64) std::byte held[kPanelBytes];
      mover.kernel.copy(backward(panel).with(&Steps::to, held, size), size, false);
      mover.write(mover.read(panel, dtype), panel, dtype);
      mover.write({address_of(held), dtype}, backward(panel), dtype);
      return;
    }
    panel.lengthen();
    for (std::int64_t line = 0; line < panel.lines.size; ++line) {
      mover.kernel.swap(panel.at.plus(line, panel.lines.step), panel.run, size);
    }
  });
}

/// Each task makes all the swaps, on a strip of every slice.
void swap_slices(const Context& context, const SliceSwaps& job) {
  constexpr std::int64_t kAhead = 4;
  constexpr std::int64_t kStripBytes = 4096;
  const int size = size_of(job.slice.to_type);
  const Steps between{.from = job.axis.step.to, .to = job.axis.step.to};
  Walk strips = job.slice;
  // Where slices interleave, an element of each is a strip.
  const bool has_runs = coarseness(strips.axes[0]) < coarseness(job.axis);
  const Axis run = has_runs ? strips.take(0) : Axis{};
  const std::int64_t width = kStripBytes / size;
  const std::int64_t across = divide_up(run.size, width);
  const std::int64_t bytes = job.slice.count() * job.count * size;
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

std::shared_ptr<void> scratch(const Context& /*context*/, std::size_t bytes) {
  return std::make_shared_for_overwrite<std::uint64_t[]>(divide_up(bytes, sizeof(std::uint64_t)));
}

}  // namespace
}  // namespace logitkit::arrays::host

const logitkit::arrays::Engine& logitkit::arrays::cpu_engine() {
  static constexpr Engine kEngine{.move = host::move,
                                  .pick = host::pick,
                                  .repeat = host::repeat,
                                  .fill = host::fill,
                                  .mark = host::mark,
                                  .find_max = host::find_max,
                                  .add = host::add,
                                  .swap = host::swap,
                                  .swap_slices = host::swap_slices,
                                  .scratch = host::scratch,
                                  .check_indices = nullptr};
  return kEngine;
}
