// The softmax family on the CPU.

#include "core/threads.h"
#include "ops/reduce/cpu/reducer.h"
#include "ops/softmax/cpu/kernels.h"

namespace logitkit {
namespace {

void map_chunk(cpu::MapKernel kernel, const cpu::Stage& stage, const cpu::Chunk& chunk) {
  const cpu::Panel panel = stage.open(chunk);
  kernel(panel, stage.shifts, stage.totals);
  stage.close(chunk, panel);
}

/// A softmax that takes each exponential once.
void scale_kept_terms(const Context& context, const cpu::Panels& panels) {
  const cpu::SoftmaxKernels kernels = cpu::softmax_kernels();
  const cpu::MapKernel kernel =
      kernels.scaled_terms(cpu::Stage::written_type(panels.sweep), panels.sweep.across);
  const auto write = [&](const cpu::Reduced& reduced) {
    const cpu::Stage& stage = reduced.stage;
    // The latest terms are the likeliest to be in the cache.
    for (std::int64_t number = reduced.end_chunk - 1; number >= reduced.first_chunk; --number) {
      const cpu::Chunk chunk = panels.chunk(reduced.unit, number);
      const cpu::Panel panel = stage.open(chunk, false);
      kernels.prepare_scales(reduced.states, reduced.terms->maxima(number), chunk.lines,
                             stage.totals);
      kernel(reduced.terms->to_scale(number, panel), stage.shifts, stage.totals);
      stage.close(chunk, panel);
    }
  };
  cpu::reduce_units(context, panels, Reduction::kLogSumExp, true, std::cref(write));
}

void read_twice(const Context& context, const cpu::Panels& panels, bool takes_log) {
  const Sweep& sweep = panels.sweep;
  const cpu::SoftmaxKernels kernels = cpu::softmax_kernels();
  const DType out = cpu::Stage::written_type(sweep);
  const cpu::MapKernel kernel =
      takes_log ? kernels.map(Map::kLogNormalize, sweep.x.dtype, out, sweep.across)
                : kernels.probabilities(sweep.x.dtype, out, sweep.across);
  const auto write = [&](const cpu::Reduced& reduced) {
    const cpu::Stage& stage = reduced.stage;
    kernels.prepare(reduced.states, reduced.unit.lines, takes_log, stage.shifts, stage.totals);
    for (std::int64_t number = reduced.first_chunk; number < reduced.end_chunk; ++number) {
      map_chunk(kernel, stage, panels.chunk(reduced.unit, number));
    }
  };
  cpu::reduce_units(context, panels, Reduction::kLogSumExp, false, std::cref(write));
}

}  // namespace

void map_on_cpu(const Context& context, Map map, const Sweep& sweep) {
  const cpu::Panels panels(sweep, cpu::Use::kMap);
  const cpu::MapKernel kernel =
      cpu::softmax_kernels().map(map, sweep.x.dtype, cpu::Stage::written_type(sweep), sweep.across);
  const std::int64_t count = panels.units * panels.chunks;
  const std::int64_t each = panels.task_size(1);
  share_tasks(
      context, threads_for(context, sweep.elements()), divide_up(count, each),
      [&] { return cpu::Stage(panels, false); },
      [&](const cpu::Stage& stage, std::int64_t task) {
        for (std::int64_t number = task * each; number < lesser(count, (task + 1) * each);
             ++number) {
          const cpu::Unit unit = panels.unit(number / panels.chunks);
          stage.read_shifts(unit);
          stage.read_totals(unit);
          map_chunk(kernel, stage, panels.chunk(unit, number % panels.chunks));
        }
      });
}

void softmax_on_cpu(const Context& context, bool takes_log, const Sweep& sweep) {
  const cpu::Panels panels(sweep, cpu::Use::kFoldAgain);
  if (!takes_log && panels.units_stay_cached()) {
    scale_kept_terms(context, panels);
  } else {
    read_twice(context, panels, takes_log);
  }
}

}  // namespace logitkit
