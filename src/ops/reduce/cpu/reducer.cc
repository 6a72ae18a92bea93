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
    const auto make = [&](std::int64_t done, const States& states) {
      const std::int64_t number = first_chunk + done;
      const Chunk chunk = panels_.chunk(unit, number);
      if (terms == nullptr) {
        absorb(chunk, states, done > 0 ? stack_[0].max : nullptr);
        return;
      }
      kernels_.absorb(terms->to_fill(number, stage_.open(chunk)), states, nullptr);
      std::copy_n(states.max, unit.lines, terms->maxima(number));
    };
    return pairwise(end_chunk - first_chunk, unit.lines, make);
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

/// What both ways of sharing out a reduction need.
struct Job {
  const Context& context;
  const Panels& panels;
  Reduction reduction;
  bool keeps_terms;
  const std::function<void(const Reduced&)>& finish;
  int threads;

  [[nodiscard]] Reducer make_reducer() const { return {panels, reduction, keeps_terms}; }

  [[nodiscard]] std::vector<Terms> make_terms(std::int64_t units) const {
    std::vector<Terms> terms;
    while (keeps_terms && std::ssize(terms) < units) terms.emplace_back(panels);
    return terms;
  }
};

void share_units(const Job& job) {
  const Panels& panels = job.panels;
  const std::int64_t each = panels.task_size(panels.chunks);
  const auto make_space = [&] { return std::pair(job.make_reducer(), job.make_terms(1)); };
  const auto visit = [&](auto& space, std::int64_t task) {
    Reducer& reducer = space.first;
    const Terms* const terms = job.keeps_terms ? space.second.data() : nullptr;
    const std::int64_t end = lesser(panels.units, (task + 1) * each);
    for (std::int64_t number = task * each; number < end; ++number) {
      const Unit unit = panels.unit(number);
      const States states = reducer.reduce(unit, 0, panels.chunks, terms);
      job.finish({reducer.stage(), unit, states, 0, panels.chunks, terms});
    }
  };
  share_tasks(job.context, job.threads, divide_up(panels.units, each), make_space, visit);
}

/// In two rounds. All memory is taken before the first, which may write.
void share_slices(const Job& job, std::int64_t chunks_each) {
  const Panels& panels = job.panels;
  const std::int64_t slices = divide_up(panels.chunks, chunks_each);
  Shelf partials(panels, job.reduction, panels.units * slices);
  const std::vector<Terms> all_terms = job.make_terms(panels.units);
  std::vector<Reducer> reducers;
  reducers.reserve(job.threads);
  for (int thread = 0; thread < job.threads; ++thread) reducers.push_back(job.make_reducer());
  for (const bool finishes : {false, true}) {
    const auto visit = [&](Reducer* reducer, std::int64_t task) {
      const Unit unit = panels.unit(task / slices);
      const std::int64_t first = task % slices * chunks_each;
      const std::int64_t end = lesser(first + chunks_each, panels.chunks);
      const Terms* const terms = job.keeps_terms ? &all_terms[task / slices] : nullptr;
      if (!finishes) {
        copy(reducer->reduce(unit, first, end, terms), partials[task], unit.lines);
        return;
      }
      const auto recall = [&](std::int64_t slice, const States& to) {
        copy(partials[task / slices * slices + slice], to, unit.lines);
      };
      job.finish({reducer->stage(), unit, reducer->pairwise(slices, unit.lines, recall), first, end,
                  terms});
    };
    Reducer* unused = reducers.data();
    share_tasks(job.context, job.threads, panels.units * slices, [&] { return unused++; }, visit);
  }
}

}  // namespace

void reduce_units(const Context& context, const Panels& panels, Reduction reduction,
                  bool keeps_terms, const std::function<void(const Reduced&)>& finish) {
  constexpr std::int64_t kTasksPerThread = 4;
  const int threads = threads_for(context, panels.sweep.elements());
  const Job job{context, panels, reduction, keeps_terms, finish, threads};
  const std::int64_t slices = threads == 1 ? 1 : divide_up(kTasksPerThread * threads, panels.units);
  const std::uint64_t least_chunks = greater(divide_up(panels.chunks, slices), panels.task_size(1));
  const auto chunks_each = static_cast<std::int64_t>(std::bit_ceil(least_chunks));
  if (chunks_each >= panels.chunks) {
    share_units(job);
  } else {
    share_slices(job, chunks_each);
  }
}

}  // namespace logitkit::cpu

void logitkit::reduce_on_cpu(const Context& context, Reduction reduction, const Sweep& sweep) {
  const bool folds_once = reduction == Reduction::kSum || reduction == Reduction::kMax;
  const cpu::Panels panels(sweep, folds_once ? cpu::Use::kFoldOnce : cpu::Use::kFoldAgain);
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
