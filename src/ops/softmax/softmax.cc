#include "logitkit/softmax.h"

#include "ops/reduce/arguments.h"
#include "ops/reduce/backend.h"
#include "ops/softmax/backend.h"

namespace logitkit {
namespace {

void run_softmax(bool takes_log, const Context& context, const View& x, const MutableView& out,
                 const SoftmaxOptions& options) {
  SweepBuilder builder(takes_log ? "log_softmax" : "softmax", context, "x", x);
  builder.lines_along(Dims{options.axis});
  builder.write_elements("out", out);
  if (const auto sweep = builder.reduction(false, false)) {
    (context.device().is_cuda() ? softmax_on_cuda : softmax_on_cpu)(context, takes_log, *sweep);
  }
}

void run_map(Map map, const Context& context, SweepBuilder& builder, const MutableView& out) {
  builder.write_elements("out", out);
  if (const auto sweep = builder.map()) {
    (context.device().is_cuda() ? map_on_cuda : map_on_cpu)(context, map, *sweep);
  }
}

}  // namespace

void softmax(const Context& context, const View& x, const MutableView& out,
             const SoftmaxOptions& options) {
  run_softmax(false, context, x, out, options);
}

void log_softmax(const Context& context, const View& x, const MutableView& out,
                 const SoftmaxOptions& options) {
  run_softmax(true, context, x, out, options);
}

void exp(const Context& context, const View& x, const MutableView& out) {
  SweepBuilder builder("exp", context, "x", x);
  run_map(Map::kExp, context, builder, out);
}

void tanh(const Context& context, const View& x, const MutableView& out) {
  SweepBuilder builder("tanh", context, "x", x);
  run_map(Map::kTanh, context, builder, out);
}

void softcap(const Context& context, const View& x, float cap, const MutableView& out) {
  SweepBuilder builder("softcap", context, "x", x);
  builder.check().positive("cap", cap);
  builder.read_total("cap", cap);
  run_map(Map::kSoftcap, context, builder, out);
}

void sum_exp(const Context& context, const View& x, const PerRow<float>& shift,
             const MutableView& total, const std::optional<MutableView>& exps) {
  SweepBuilder builder("sum_exp", context, "x", x);
  builder.rows();
  builder.write_lines("out", total, {DType::kFloat32}, total.rank() == x.rank());
  if (exps) builder.write_elements("exps", *exps);
  builder.read_shift("shift", shift);
  if (const auto sweep = builder.reduction(false, false)) {
    run_reduction(context, Reduction::kSumExp, *sweep);
  }
}

void normalize(const Context& context, const View& exps, const PerRow<float>& total,
               const MutableView& out) {
  SweepBuilder builder("normalize", context, "exps", exps);
  builder.rows();
  builder.read_total("total", total);
  run_map(Map::kNormalize, context, builder, out);
}

void log_normalize(const Context& context, const View& x, const PerRow<float>& shift,
                   const PerRow<float>& log_total, const MutableView& out) {
  SweepBuilder builder("log_normalize", context, "x", x);
  builder.rows();
  builder.read_shift("shift", shift);
  builder.read_total("log_total", log_total);
  run_map(Map::kLogNormalize, context, builder, out);
}

}  // namespace logitkit
