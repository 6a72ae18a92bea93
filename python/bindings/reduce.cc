// The reductions. logitkit/_reduce.py gives them their signatures.

#include "logitkit/reduce.h"

#include "float_call.h"
#include "module.h"

namespace logitkit::python {
namespace {

using Reduce = void (*)(const Context&, const View&, const MutableView&, const ReduceOptions&);

void bind(nb::module_& module, const char* op, Reduce reduce) {
  const auto function = [op, reduce](nb::handle x, nb::handle axis, nb::handle keepdims,
                                     nb::handle dtype, nb::handle out) {
    FloatCall call(op, "x", x);
    const ReduceOptions options{.axes = call.argument("axis", axis).optional(&Argument::dims),
                                .keep_dims = call.argument("keepdims", keepdims).flag()};
    const Dims shape = reduced_shape(call.x.shape, options.axes, options.keep_dims);
    return call.run(out, dtype, reduce == argmax ? DType::kInt64 : call.x.dtype, shape,
                    [&](const Context& context, const MutableView& written) {
                      reduce(context, call.x, written, options);
                    });
  };
  module.def(op, function, kAny, kAny, kAny, kAny, kAny);
}

}  // namespace

void bind_reduce(nb::module_& module) {
  bind(module, "sum", sum);
  bind(module, "max", max);
  bind(module, "argmax", argmax);
  bind(module, "logsumexp", logsumexp);
}

}  // namespace logitkit::python
