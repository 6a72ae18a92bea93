// Some of the array ops on tiny arrays, called from C++.

#include <array>

#include "bench/native/loop.h"
#include "logitkit/logitkit.h"

namespace lk = logitkit;

/// Makes `calls` calls on dense f32 arrays of 4 x 100. For `take`, `second` holds the indices.
/// measure.py numbers the ops.
BENCH_EXPORT void bench_array(int op, const void* first, const void* second, void* to, int calls) {
  constexpr lk::DType kF32 = lk::DType::kFloat32;
  const lk::Context context = lk::Context::cpu();
  const lk::View x(first, kF32, {4, 100});
  const std::array pair{x, lk::View(second, kF32, x.shape)};
  const lk::View indices(second, lk::DType::kInt64, {4});
  const lk::Output out = lk::MutableView(to, kF32, x.shape);
  const lk::Output joined = lk::MutableView(to, kF32, {4, 200});
  const lk::Output stacked = lk::MutableView(to, kF32, {2, 4, 100});
  const lk::Output halves = lk::MutableView(to, lk::DType::kFloat16, x.shape);
  const lk::IsMaxOptions last{.axes = lk::Dims{-1}};
  for (int call = 0; call < calls; ++call) {
    if (op == 0) lk::concatenate(context, pair, joined, {.axis = -1});
    if (op == 1) lk::stack(context, pair, stacked);
    if (op == 2) lk::cast(context, x, halves);
    if (op == 3) lk::take(context, x, indices, out, {.axis = 0});
    if (op == 4) lk::is_max(context, x, out, last);
    if (op == 5) lk::sum_of(context, pair, out);
  }
}
