#include "logitkit/linear.h"

#include <cmath>

#include "core/check.h"
#include "ops/linear/product.h"

namespace logitkit {
namespace {

constexpr const char* kOp = "linear";
constexpr std::int64_t kMostDepth = std::int64_t{1} << 40;

void check_factors(const Checker& check, const View& x, const View& weight) {
  check.array("x", x, kFloatTypes);
  check.parameter("weight", weight, kFloatTypes);
  if (weight.dtype != x.dtype) {
    fail(Error::Kind::kType, kOp, "weight must have x's type, ", name_of(x.dtype), ", got ",
         name_of(weight.dtype));
  }
  check.value(x.rank() >= 1, "x must have shape [..., K], got ", x.shape);
  check.value(weight.rank() == 2, "weight must have shape [N, K], got ", weight.shape);
  const std::int64_t depth = x.shape[x.rank() - 1];
  check.value(weight.shape[1] == depth, "weight must have shape [N, ", depth,
              "] to match x of shape ", x.shape, ", got ", weight.shape,
              weight.shape[0] == depth ? "; if it is stored as [K, N], pass its transpose" : "");
  check.value(depth <= kMostDepth, "K must be at most 2^40, got ", depth);
}

void check_numbers(const Checker& check, const LinearOptions& options) {
  check.value(options.activation <= Activation::kGelu, "activation must be an Activation, got ",
              static_cast<int>(options.activation));
  check.value(std::isfinite(options.alpha), "alpha must be finite in f32, got ", options.alpha);
  check.value(std::isfinite(options.beta), "beta must be finite in f32, got ", options.beta);
  check.value(options.beta == 0 || options.c, "c must be given unless beta is 0, got beta ",
              options.beta);
  if (options.softcap) check.positive("softcap", *options.softcap);
}

void check_addends(const Checker& check, const MutableView& out, const LinearOptions& options) {
  if (options.bias) {
    check.parameter("bias", *options.bias, kFloatTypes);
    check.shape("bias", *options.bias, {out.shape[out.rank() - 1]});
    check.apart("out", out, "bias", *options.bias);
  }
  if (options.c) {
    check.array("c", *options.c, kFloatTypes);
    check.shape("c", *options.c, out.shape);
    if (options.beta != 0 && !is_same_array(out, *options.c)) {
      check.apart("out", out, "c, unless it is that very array", *options.c);
    }
  }
}

/// An axis of one element counts as contiguous, whatever stride it came with.
template <class Void>
Factor<Void> factor_of(const BasicView<Void>& view) {
  const int last = view.rank() - 1;
  return {view.data, view.dtype, view.shape[last] > 1 ? view.strides[last] : 1};
}

Product product_of(const View& x, const View& weight, const MutableView& out,
                   const LinearOptions& options) {
  const View* const c = options.c && options.beta != 0 ? &*options.c : nullptr;
  Axes rows;
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    rows.add({x.shape[axis],
              {.x = x.strides[axis],
               .y = out.strides[axis],
               .shift = c != nullptr ? c->strides[axis] : 0}});
  }
  rows.fold();
  return {.tokens = rows.count(),
          .outputs = weight.shape[0],
          .depth = weight.shape[1],
          .x = factor_of(x),
          .weight = factor_of(weight),
          .weight_row_step = weight.strides[0],
          .bias = options.bias ? factor_of(*options.bias) : Factor<const void>{},
          .c = c != nullptr ? factor_of(*c) : Factor<const void>{},
          .out = factor_of(out),
          .alpha = options.alpha,
          .beta = options.beta,
          .softcap = options.softcap.value_or(0),
          .activation = options.activation,
          .batch_invariant = options.batch_invariant,
          .rows = rows};
}

}  // namespace

void linear(const Context& context, const View& x, const View& weight, const MutableView& out,
            const LinearOptions& options) {
  const Checker check(kOp, context.device());
  check_factors(check, x, weight);
  check_numbers(check, options);
  Dims shape = x.shape;
  shape[x.rank() - 1] = weight.shape[0];
  check.output("out", out, kFloatTypes, shape);
  check.apart("out", out, "x", x);
  check.apart("out", out, "weight", weight);
  check_addends(check, out, options);
  if (is_empty(out)) return;
  (context.device().is_cuda() ? linear_on_cuda : linear_on_cpu)(
      context, product_of(x, weight, out, options));
}

}  // namespace logitkit
