#pragma once

#include <optional>

#include "arrays.h"
#include "framework.h"

namespace logitkit::python {

/// A call that makes one array from one array of floats.
class FloatCall {
 public:
  FloatCall(const char* op, const char* name, nb::handle input)
      : x(arrays.floats_as_they_lie({op, name, input})), op_(op), api_(arrays.api()) {}

  [[nodiscard]] Argument argument(const char* name, nb::handle value) const {
    return {op_, name, value};
  }

  /// Calls `body(context, out)` without the GIL, and returns `out`. If that is None, it is a new
  /// array, of the type that `dtype` names, or else of `usual`. With no `shape` it is laid out like
  /// `x`.
  template <class Body>
  nb::object run(nb::handle out, nb::handle dtype, DType usual, const std::optional<Dims>& shape,
                 Body body) {
    const std::optional<DType> named = argument("dtype", dtype).optional(&Argument::float_type);
    const DType type = named.value_or(usual);
    nb::object result = nb::borrow(out);
    if (out.is_none()) {
      result = shape ? new_array(api_, x.device, type, *shape) : new_array_like(api_, x, type);
    }
    const MutableView written = arrays.output(argument("out", result), named);
    run_unlocked(x.device, api_, [&](const Context& context) { body(context, written); });
    return result;
  }

  Arrays arrays;
  View x;

 private:
  const char* op_;
  const DLPackExchangeAPI* api_;
};

/// `shape` after a reduction over `axes`. For axes that the library will refuse, it is anything.
inline Dims reduced_shape(const Dims& shape, const std::optional<Dims>& axes, bool keeps_axes) {
  std::array<std::int64_t, kMaxRank> sizes{};
  std::size_t rank = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool goes = !axes || std::ranges::any_of(*axes, [&](std::int64_t named) {
      const bool is_bad = named >= shape.rank() || named < -shape.rank();
      return named == axis || named == axis - shape.rank() || is_bad;
    });
    if (!goes || keeps_axes) sizes.at(rank++) = goes ? 1 : shape[axis];
  }
  return Dims(std::span(sizes).first(rank));
}

}  // namespace logitkit::python
