#include "logitkit/reduce.h"

#include "ops/reduce/arguments.h"
#include "ops/reduce/backend.h"

namespace logitkit {
namespace {

void reduce(std::string_view op, Reduction reduction, const Context& context, const View& x,
            const MutableView& out, const ReduceOptions& options) {
  constexpr static std::initializer_list<DType> kPlaceTypes = {DType::kInt64};
  const bool counts_places = reduction == Reduction::kArgmax;
  SweepBuilder builder(op, context, "x", x);
  builder.lines_along(options.axes);
  builder.write_lines("out", out, counts_places ? kPlaceTypes : kFloatTypes, options.keep_dims);
  const auto sweep =
      builder.reduction(counts_places || reduction == Reduction::kMax, counts_places);
  if (sweep) run_reduction(context, reduction, *sweep);
}

}  // namespace

void sum(const Context& context, const View& x, const MutableView& out,
         const ReduceOptions& options) {
  reduce("sum", Reduction::kSum, context, x, out, options);
}

void max(const Context& context, const View& x, const MutableView& out,
         const ReduceOptions& options) {
  reduce("max", Reduction::kMax, context, x, out, options);
}

void argmax(const Context& context, const View& x, const MutableView& out,
            const ReduceOptions& options) {
  reduce("argmax", Reduction::kArgmax, context, x, out, options);
}

void logsumexp(const Context& context, const View& x, const MutableView& out,
               const ReduceOptions& options) {
  reduce("logsumexp", Reduction::kLogSumExp, context, x, out, options);
}

}  // namespace logitkit
