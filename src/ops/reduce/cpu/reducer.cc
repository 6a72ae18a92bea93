#include "ops/reduce/cpu/reducer.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "core/threads.h"
#include "ops/reduce/backend.h"

namespace logitkit::cpu {
namespace {

/// Numbered sets of states for a unit's lines.
class Shelf {
 public:
  Shelf(const Panels& panels, Reduction reduction, std::int64_t sets)
      : lines_(panels.padded_lines()),
        floats_(2 * sets * lines_),
        indices_(reduction == Reduction::kArgmax ? sets * lines_ : 0) {}

  States operator[](std::int64_t set) {
    float* const max = floats_.data() + 2 * set * lines_;
    return {max, max + lines_, indices_.empty() ? nullptr : indices_.data() + set * lines_};
  }

 private:
  std::size_t lines_;
  std::vector<float> floats_;
  std::vector<std::int64_t> indices_;
};

void copy(const States& from, const States& to, int lines) {
  std::copy_n(from.max, lines, to.max);
  std::copy_n(from.sum, lines, to.sum);
  if (from.index != nullptr) std::copy_n(from.index, lines, to.index);
}

/// One thread's part in a reduction.
class Reducer {
 public:
  Reducer(const Panels& panels, Reduction reduction, bool keeps_terms)
      : panels_(panels),
        kernels_(keeps_terms
                     ? panels.kernels.keeping_terms(panels.sweep.x.dtype, panels.sweep.across)
                     : panels.kernels.reduce(reduction, panels.sweep.x.dtype, panels.sweep.across)),
        shifted_exp_(reduction == Reduction::kSumExp
                         ? panels.kernels.shifted_exp(panels.sweep.x.dtype, panels.sweep.across)
                         : nullptr),
        stage_(panels, shifted_exp_ != nullptr),
        stack_(panels, reduction, std::bit_width(static_cast<std::uint64_t>(panels.chunks))) {}

  [[nodiscard]] const Stage& stage() const { return stage_; }

  /// The states last until the next call.
  States reduce(const Unit& unit, std::int64_t first_chunk, std::int64_t end_chunk,
                const Terms* terms) {
    stage_.read_shifts(unit);
    return pairwise(end_chunk - first_chunk, unit.lines,
                    [&](std::int64_t number, const States& states) {
                      const Chunk chunk = panels_.chunk(unit, first_chunk + number);
                      if (terms == nullptr) {
                        absorb(chunk, states, number > 0 ? stack_[0].max : nullptr);
                        return;
                      }
                      kernels_.absorb(terms->to_fill(first_chunk + number, stage_.open(chunk)),
                                      states, nullptr);
                      std::copy_n(states.max, unit.lines, terms->maxima(first_chunk + number));
                    });
  }

  /// Merges `count` states, which `make(number, states)` gives in turn. Any aligned power of two of
  /// them is a subtree, so those may be merged beforehand.
  template <class Make>
  States pairwise(std::int64_t count, int lines, Make make) {
    int depth = 0;
    for (std::int64_t number = 0; number < count; ++number) {
      make(number, stack_[depth++]);
      const int kept =
          number + 1 == count ? 1 : std::popcount(static_cast<std::uint64_t>(number + 1));
      for (; depth > kept; --depth) kernels_.merge(stack_[depth - 2], stack_[depth - 1], lines);
    }
    return stack_[0];
  }

 private:
  void absorb(const Chunk& chunk, const States& states, const float* rivals) const {
    Panel panel = stage_.open(chunk);
    if (shifted_exp_ != nullptr) {
      shifted_exp_(panel, stage_.shifts, stage_.totals);
      stage_.close(chunk, panel);
      panel.x = panel.y;
      panel.x_step = panel.y_step;
    }
    kernels_.absorb(panel, states, rivals);
    if (states.index != nullptr) {
      panels_.kernels.count_places(states, chunk.lines, chunk.origin.index,
                                   panels_.sweep.run.step.index);
    }
  }

  const Panels& panels_;
  ReduceKernels kernels_;
  MapKernel shifted_exp_;
  Stage stage_;
  Shelf stack_;
};

}  // namespace

void reduce_units(const Context& context, const Panels& panels, Reduction reduction,
                  bool keeps_terms, const std::function<void(const Reduced&)>& finish) {
  constexpr std::int64_t kTasksPerThread = 4;
  const int threads = threads_for(context, panels.sweep.elements());
  const auto make_reducer = [&] { return Reducer(panels, reduction, keeps_terms); };
  const auto make_terms = [&](std::int64_t units) {
    std::vector<Terms> terms;
    while (keeps_terms && std::ssize(terms) < units) terms.emplace_back(panels);
    return terms;
  };
  const std::int64_t wanted_slices =
      threads == 1 ? 1 : divide_up(kTasksPerThread * threads, panels.units);
  const auto slice = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(
      greater(divide_up(panels.chunks, wanted_slices), panels.task_size(1)))));
  const std::int64_t slices = divide_up(panels.chunks, slice);
  if (slices == 1) {
    const std::int64_t each = panels.task_size(panels.chunks);
    const auto make_space = [&] { return std::pair(make_reducer(), make_terms(1)); };
    share_tasks(context, threads, divide_up(panels.units, each), make_space,
                [&](auto& space, std::int64_t task) {
                  Reducer& reducer = space.first;
                  const Terms* const terms = keeps_terms ? space.second.data() : nullptr;
                  for (std::int64_t number = task * each;
                       number < lesser(panels.units, (task + 1) * each); ++number) {
                    const Unit unit = panels.unit(number);
                    finish({reducer.stage(), unit, reducer.reduce(unit, 0, panels.chunks, terms), 0,
                            panels.chunks, terms});
                  }
                });
    return;
  }

  // Both rounds' memory is taken before the first, which may write.
  Shelf partials(panels, reduction, panels.units * slices);
  const std::vector<Terms> all_terms = make_terms(panels.units);
  std::vector<Reducer> reducers;
  reducers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) reducers.push_back(make_reducer());
  for (const bool finishes : {false, true}) {
    Reducer* unused = reducers.data();
    share_tasks(
        context, threads, panels.units * slices, [&] { return unused++; },
        [&](Reducer* reducer, std::int64_t task) {
          const Unit unit = panels.unit(task / slices);
          const std::int64_t first = task % slices * slice;
          const std::int64_t end = lesser(first + slice, panels.chunks);
          const Terms* const terms = keeps_terms ? &all_terms[task / slices] : nullptr;
          if (!finishes) {
            copy(reducer->reduce(unit, first, end, terms), partials[task], unit.lines);
            return;
          }
          const States states =
              reducer->pairwise(slices, unit.lines, [&](std::int64_t number, const States& to) {
                copy(partials[task / slices * slices + number], to, unit.lines);
              });
          finish({reducer->stage(), unit, states, first, end, terms});
        });
  }
}

}  // namespace logitkit::cpu

void logitkit::reduce_on_cpu(const Context& context, Reduction reduction, const Sweep& sweep) {
  const cpu::Panels panels(sweep, reduction != Reduction::kSum && reduction != Reduction::kMax);
  const auto finish = panels.kernels.reduce(reduction, sweep.x.dtype, sweep.across).finish;
  const auto write = [&](const cpu::Reduced& reduced) {
    if (reduced.first_chunk != 0) return;
    const auto [origin, lines] = reduced.unit;
    const std::int64_t stride = sweep.lines.step.total;
    void* const to = sweep.total.at(origin.total);
    if (reduction != Reduction::kArgmax) {
      panels.kernels.write(finish(reduced.states, lines), lines, to, sweep.total.dtype, stride);
      return;
    }
    auto* const places = static_cast<std::int64_t*>(to);
    if (stride == 1) {
      std::copy_n(reduced.states.index, lines, places);
      return;
    }
    for (int line = 0; line < lines; ++line) places[line * stride] = reduced.states.index[line];
  };
  cpu::reduce_units(context, panels, reduction, false, std::cref(write));
}
