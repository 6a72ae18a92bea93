// `linear` on the CPU, called from C++.

#include <cstdint>

#include "bench/native/float_types.h"
#include "bench/native/loop.h"
#include "logitkit/logitkit.h"

namespace lk = logitkit;

/// `sizes` are M, N, K and the weights' two strides. `bias` may be null.
BENCH_EXPORT void bench_linear(int type, int activation, const std::int64_t* sizes, const void* x,
                               const void* weight, const void* bias, void* out, int calls) {
  const lk::DType dtype = bench::kFloatTypes[type];
  lk::LinearOptions options{.activation = static_cast<lk::Activation>(activation)};
  if (bias != nullptr) options.bias = lk::View(bias, dtype, {sizes[1]});
  for (int call = 0; call < calls; ++call) {
    lk::linear(lk::Context::cpu(), {x, dtype, {sizes[0], sizes[2]}},
               {weight, dtype, {sizes[1], sizes[2]}, {sizes[3], sizes[4]}, {}},
               {out, dtype, {sizes[0], sizes[1]}}, options);
  }
}
