// Some of the softmax family and the reductions, called from C++.

#include <cstdint>

#include "bench/native/float_types.h"
#include "bench/native/loop.h"
#include "logitkit/logitkit.h"

namespace lk = logitkit;

/// Makes `calls` calls along the last axis of dense arrays. measure.py numbers the ops.
BENCH_EXPORT void bench_softmax(int op, int type, int rows, int width, const void* from, void* to,
                                int calls) {
  const lk::Context context = lk::Context::cpu();
  const lk::View x(from, bench::kFloatTypes[type], {rows, width});
  const lk::MutableView out(to, x.dtype, x.shape);
  const lk::ReduceOptions last{.axes = lk::Dims{-1}};
  for (int call = 0; call < calls; ++call) {
    if (op == 0) lk::softmax(context, x, out);
    if (op == 1) lk::exp(context, x, out);
    if (op == 2) lk::tanh(context, x, out);
    if (op == 3) lk::softcap(context, x, 30, out);
    if (op == 4) lk::sum(context, x, {to, x.dtype, {rows}}, last);
    if (op == 5) lk::argmax(context, x, {to, lk::DType::kInt64, {rows}}, last);
  }
}
