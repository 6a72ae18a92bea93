#pragma once

// A matrix product, and all that follows it, in one pass over the result.

#include <optional>

#include "logitkit/context.h"
#include "logitkit/epilogue.h"
#include "logitkit/export.h"
#include "logitkit/view.h"

namespace logitkit {

struct LinearOptions {
  std::optional<View> bias = {};  ///< [N], of any float type.
  Activation activation = Activation::kNone;
  float alpha = 1;
  float beta = 0;
  /// Shaped like `out`, and of any float type. It may be `out` itself. Unread if `beta` is 0.
  std::optional<View> c = {};
  std::optional<float> softcap = {};
  /// Gives a row the same bits whatever other rows the call has. That can be slower for few rows.
  bool batch_invariant = false;
};

/// out[..., N] = softcap(act(alpha * x[..., K] * weight[N, K]^T + beta * c + bias)).
///
/// `x` and `weight` share a type: f32, f16 or bf16. `out` has any of the three. Sums are f32, and
/// the result is rounded once.
LOGITKIT_API void linear(const Context& context, const View& x, const View& weight,
                         const MutableView& out, const LinearOptions& options = {});

/// The same with a tag of epilogue.h. `source` is its bias, or its `c`.
template <class Tag>
void linear(const Context& context, const Tag& tag, const View& x, const View& weight,
            const std::optional<View>& source, const MutableView& out) {
  using Traits = epilogue::Traits<Tag>;
  LinearOptions options{.activation = Traits::kActivation, .alpha = tag.alpha};
  if constexpr (Traits::kHasBias) {
    options.bias = source;
  } else {
    options.beta = tag.beta;
    options.c = source;
  }
  linear(context, x, weight, out, options);
}

}  // namespace logitkit
