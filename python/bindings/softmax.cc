// The softmax family. logitkit/_softmax.py gives it its signatures.

#include "logitkit/softmax.h"

#include "float_call.h"
#include "module.h"

namespace logitkit::python {
namespace {

PerRow<float> by_row(FloatCall& call, const char* name, nb::handle value) {
  return per_row<double, float>(call.arrays, call.argument(name, value), &Argument::real,
                                Arrays::Items::kReals);
}

/// For an op whose result has the shape of its input.
template <class Body>
nb::object run_like_input(FloatCall& call, nb::handle dtype, nb::handle out, Body body) {
  return call.run(out, dtype, call.x.dtype, std::nullopt, body);
}

void bind_along_axis(nb::module_& module, const char* op, decltype(&softmax) function) {
  module.def(
      op,
      [op, function](nb::handle x, nb::handle axis, nb::handle dtype, nb::handle out) {
        FloatCall call(op, "x", x);
        const SoftmaxOptions options{.axis = call.argument("axis", axis).integer()};
        return run_like_input(call, dtype, out,
                              [&](const Context& context, const MutableView& written) {
                                function(context, call.x, written, options);
                              });
      },
      kAny, kAny, kAny, kAny);
}

void bind_unary(nb::module_& module, const char* op,
                void (*function)(const Context&, const View&, const MutableView&)) {
  module.def(
      op,
      [op, function](nb::handle x, nb::handle dtype, nb::handle out) {
        FloatCall call(op, "x", x);
        return run_like_input(call, dtype, out,
                              [&](const Context& context, const MutableView& written) {
                                function(context, call.x, written);
                              });
      },
      kAny, kAny, kAny);
}

nb::object run_softcap(nb::handle x, nb::handle cap, nb::handle dtype, nb::handle out) {
  FloatCall call("softcap", "x", x);
  const auto limit = static_cast<float>(call.argument("cap", cap).real());
  return run_like_input(call, dtype, out, [&](const Context& context, const MutableView& written) {
    softcap(context, call.x, limit, written);
  });
}

nb::object run_sum_exp(nb::handle x, nb::handle shift, nb::handle exps, nb::handle out) {
  FloatCall call("sum_exp", "x", x);
  const PerRow<float> shifts = by_row(call, "shift", shift);
  const auto terms = call.arrays.optional_output(call.argument("exps", exps));
  return call.run(out, nb::none(), DType::kFloat32, reduced_shape(call.x.shape, Dims{-1}, false),
                  [&](const Context& context, const MutableView& written) {
                    sum_exp(context, call.x, shifts, written, terms);
                  });
}

nb::object run_normalize(nb::handle exps, nb::handle total, nb::handle dtype, nb::handle out) {
  FloatCall call("normalize", "exps", exps);
  const PerRow<float> totals = by_row(call, "total", total);
  return run_like_input(call, dtype, out, [&](const Context& context, const MutableView& written) {
    normalize(context, call.x, totals, written);
  });
}

nb::object run_log_normalize(nb::handle x, nb::handle shift, nb::handle log_total, nb::handle dtype,
                             nb::handle out) {
  FloatCall call("log_normalize", "x", x);
  const PerRow<float> shifts = by_row(call, "shift", shift);
  const PerRow<float> totals = by_row(call, "log_total", log_total);
  return run_like_input(call, dtype, out, [&](const Context& context, const MutableView& written) {
    log_normalize(context, call.x, shifts, totals, written);
  });
}

}  // namespace

void bind_softmax(nb::module_& module) {
  bind_along_axis(module, "softmax", softmax);
  bind_along_axis(module, "log_softmax", log_softmax);
  bind_unary(module, "exp", exp);
  bind_unary(module, "tanh", tanh);
  module.def("softcap", run_softcap, kAny, kAny, kAny, kAny);
  module.def("sum_exp", run_sum_exp, kAny, kAny, kAny, kAny);
  module.def("normalize", run_normalize, kAny, kAny, kAny, kAny);
  module.def("log_normalize", run_log_normalize, kAny, kAny, kAny, kAny, kAny);
}

}  // namespace logitkit::python
