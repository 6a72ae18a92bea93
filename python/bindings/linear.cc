// The fused matrix product. logitkit/_linear.py gives it its signature.

#include "logitkit/linear.h"

#include "float_call.h"
#include "module.h"

namespace logitkit::python {
namespace {

Activation activation_of(const Argument& argument) {
  using enum Activation;
  constexpr Activation kNamed[] = {kRelu, kSilu, kGeluTanh, kGelu};
  return argument.is_none() ? kNone
                            : kNamed[argument.choice({"relu", "silu", "gelu_tanh", "gelu"})];
}

/// For ranks that the library will refuse, it is anything.
Dims product_shape(const View& x, const View& weight) {
  Dims shape = x.shape;
  if (x.rank() > 0) {
    const bool fits = weight.rank() == 2 && weight.shape[1] == x.shape[x.rank() - 1];
    shape[x.rank() - 1] = fits ? weight.shape[0] : 0;
  }
  return shape;
}

nb::object run_linear(nb::handle x, nb::handle weight, nb::handle bias, nb::handle activation,
                      nb::handle alpha, nb::handle beta, nb::handle c, nb::handle softcap,
                      nb::handle batch_invariant, nb::handle dtype, nb::handle out) {
  FloatCall call("linear", "x", x);
  const auto floats = [&](const char* name, nb::handle array) {
    return call.arrays.floats_as_they_lie(call.argument(name, array));
  };
  const View weights = floats("weight", weight);
  const LinearOptions options{
      .bias = bias.is_none() ? std::nullopt : std::optional(floats("bias", bias)),
      .activation = activation_of(call.argument("activation", activation)),
      .alpha = static_cast<float>(call.argument("alpha", alpha).real()),
      .beta = static_cast<float>(call.argument("beta", beta).real()),
      .c = c.is_none() ? std::nullopt : std::optional(floats("c", c)),
      .softcap = call.argument("softcap", softcap).optional(&Argument::real),
      .batch_invariant = call.argument("batch_invariant", batch_invariant).flag()};
  return call.run(out, dtype, call.x.dtype, product_shape(call.x, weights),
                  [&](const Context& context, const MutableView& written) {
                    linear(context, call.x, weights, written, options);
                  });
}

}  // namespace

void bind_linear(nb::module_& module) {
  module.def("linear", run_linear, kAny, kAny, kAny, kAny, kAny, kAny, kAny, kAny, kAny, kAny,
             kAny);
}

}  // namespace logitkit::python
