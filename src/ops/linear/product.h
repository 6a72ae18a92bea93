#pragma once

// A checked call of `linear`, as the back ends take it. A token is a row of `x`, an output a row of
// the weights, and the depth is what the two share.

#include <cstdint>

#include "core/axes.h"
#include "logitkit/context.h"
#include "logitkit/epilogue.h"

namespace logitkit {

/// An array, and its stride along its last axis.
template <class Void>
struct Factor {
  Void* data = nullptr;  ///< Null if the array is not read.
  DType dtype = DType::kFloat32;
  std::int64_t step = 0;
};

struct Product {
  std::int64_t tokens = 0;   ///< Positive.
  std::int64_t outputs = 0;  ///< Positive.
  std::int64_t depth = 0;
  Factor<const void> x;
  Factor<const void> weight;
  std::int64_t weight_row_step = 0;
  Factor<const void> bias;
  Factor<const void> c;
  Factor<void> out;
  float alpha = 1;
  float beta = 0;
  float softcap = 0;  ///< 0 is none.
  Activation activation = Activation::kNone;
  bool batch_invariant = false;
  Axes rows;  ///< Where each token begins: `x` in `x`, `y` in `out`, and `shift` in `c`.
};

/// Calls `body(std::integral_constant<Activation, activation>{})`, unless there is none.
#ifdef __NVCC__
#pragma nv_exec_check_disable
#endif
template <class Body>
LOGITKIT_RULE void dispatch_activation(Activation activation, Body&& body) {
  using enum Activation;
  if (activation == kNone) return;
  if (activation == kRelu) return body(std::integral_constant<Activation, kRelu>{});
  if (activation == kSilu) return body(std::integral_constant<Activation, kSilu>{});
  if (activation == kGeluTanh) return body(std::integral_constant<Activation, kGeluTanh>{});
  body(std::integral_constant<Activation, kGelu>{});
}

void linear_on_cpu(const Context& context, const Product& product);
void linear_on_cuda(const Context& context, const Product& product);

}  // namespace logitkit
