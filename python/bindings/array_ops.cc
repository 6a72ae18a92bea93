// The array ops. logitkit/_array_ops.py gives them their signatures.

#include <vector>

#include "arrays.h"
#include "framework.h"
#include "logitkit/array.h"
#include "module.h"

namespace logitkit::python {
namespace {

using nb::handle;

nb::object python_helper(const char* name) {
  return nb::module_::import_("logitkit._arrays").attr(name);
}

/// One call. Its first array says where it runs, and which library makes its result.
class ArrayCall {
 public:
  explicit ArrayCall(const char* op) : op_(op) {}

  [[nodiscard]] Argument argument(const char* name, handle value) const {
    return {op_, name, value};
  }

  View input(const char* name, handle value) {
    return noted(value, arrays.numbers({op_, name, value}));
  }
  MutableView written(const char* name, handle value, std::optional<DType> named = {}) {
    return noted(value, arrays.output({op_, name, value}, named));
  }

  /// `read(name, item)` for each item of a list or a tuple.
  template <class Read>
  auto each(const char* name, handle list, Read read) {
    if (!PyList_Check(list.ptr()) && !PyTuple_Check(list.ptr())) {
      argument(name, list).fail_type("a list or a tuple of arrays");
    }
    // Another thread may change a list, and must not free an array while it is in use.
    items_ = nb::steal<nb::tuple>(PySequence_Tuple(list.ptr()));
    std::vector<decltype(read(name, list))> views;
    views.reserve(items_.size());
    for (const handle item : items_) {
      try {
        views.push_back(read(name, item));
      } catch (const Error&) {  // Only now is it worth naming the item.
        read((name + ('[' + std::to_string(views.size()) + ']')).c_str(), item);
        throw;
      }
    }
    return views;
  }

  std::vector<View> inputs(handle list) {
    return each("arrays", list, [&](const char* name, handle item) { return input(name, item); });
  }

  std::vector<MutableView> all_written(const char* name, handle list,
                                       std::optional<DType> named = {}) {
    return each(name, list,
                [&](const char* label, handle item) { return written(label, item, named); });
  }

  /// They may lie on the host, whatever the call's device.
  View indices(const char* name, handle value) {
    const bool is_nested = (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) &&
                           nb::len(value) > 0 && nb::len_hint(value[0]) > 0;
    return is_nested ? arrays.numbers({op_, name, value})
                     : arrays.read({op_, name, value}, Arrays::Items::kIntegers);
  }

  template <class Array>
  Array noted(handle value, const Array& view) {
    if (!device_) {
      first_ = value;
      device_ = view.device;
      api_ = arrays.api();
    }
    return view;
  }

  [[nodiscard]] std::optional<DType> named(handle dtype) const {
    if (dtype.is_none()) return std::nullopt;
    // Printing a NumPy type takes longer than a small op, so each spelling is read only once.
    static const handle known = nb::dict().release();
    if (PyObject* const code = PyDict_GetItem(known.ptr(), dtype.ptr())) {
      return static_cast<DType>(PyLong_AsLong(code));
    }
    const DType type = argument("dtype", python_helper("any_dtype_name")(dtype)).any_type();
    known[dtype] = static_cast<int>(type);
    return type;
  }

  /// Calls `body(context)` without the GIL.
  template <class Body>
  void run(Body body) {
    run_unlocked(device_.value_or(Device::cpu()), api_, body);
  }

  /// Gives each new array to `keep`. With a `model`, it is laid out like that.
  template <class Keep>
  NewArray new_arrays(handle dtype, Keep& keep, const View* model) {
    model_ = model;
    const auto make = [this, &keep](DType type, const Dims& shape) {
      const nb::gil_scoped_acquire locked;
      const nb::object array = model_ != nullptr
                                   ? new_array_like(api_, *model_, type)
                                   : new_array(api_, device_.value_or(Device::cpu()), type, shape);
      keep(api_ != nullptr || array.type().is(first_.type())
               ? array
               : python_helper("in_kind_of")(first_, array));
      return arrays.fresh(argument("out", array));
    };
    return {.make = make, .dtype = named(dtype)};
  }

  /// Calls `body(context, output)` without the GIL, and returns `out` or the new array.
  template <class Body>
  nb::object make(handle dtype, handle out, Body body, const View* model = nullptr) {
    nb::object result = nb::borrow(out);
    auto keep = [&](const nb::object& array) { result = array; };
    const Output output = out.is_none() ? Output(new_arrays(dtype, keep, model))
                                        : Output(written("out", out, named(dtype)));
    run([&](const Context& context) { body(context, output); });
    return result;
  }

  Arrays arrays;

 private:
  const char* op_;
  handle first_;
  std::optional<Device> device_;
  const DLPackExchangeAPI* api_ = nullptr;
  const View* model_ = nullptr;
  nb::tuple items_;
};

/// Binds `function(call, arguments...)`, each of which may be anything.
template <class Result, class... Arguments>
void bind(nb::module_& module, const char* op, Result (*function)(ArrayCall&, Arguments...)) {
  const auto call_it = [op, function](Arguments... arguments) {
    ArrayCall call(op);  // NOLINT(misc-const-correctness): the function changes it.
    return function(call, arguments...);
  };
  module.def(op, call_it, (static_cast<void>(sizeof(Arguments)), kAny)...);
}

nb::object py_concatenate(ArrayCall& call, handle list, handle axis, handle dtype, handle out) {
  const std::vector<View> arrays = call.inputs(list);
  const auto along = call.argument("axis", axis).optional(&Argument::integer);
  return call.make(dtype, out, [&](const Context& context, const Output& output) {
    along ? concatenate(context, arrays, output, {.axis = *along})
          : flatten(context, arrays, output);
  });
}

nb::object py_stack(ArrayCall& call, handle list, handle axis, handle dtype, handle out) {
  const std::vector<View> arrays = call.inputs(list);
  const AxisOptions options{.axis = call.argument("axis", axis).integer()};
  return call.make(dtype, out, [&](const Context& context, const Output& output) {
    stack(context, arrays, output, options);
  });
}

template <auto kOp>
nb::object py_join(ArrayCall& call, handle list, handle dtype, handle out) {
  const std::vector<View> arrays = call.inputs(list);
  return call.make(dtype, out, [&](const Context& context, const Output& output) {
    kOp(context, arrays, output);
  });
}

nb::object py_flatten(ArrayCall& call, handle list, handle order, handle offset, handle dtype,
                      handle out) {
  const std::vector<View> arrays = call.inputs(list);
  const FlattenOptions options{
      .order = static_cast<Order>(call.argument("order", order).choice({"C", "F"})),
      .offset = call.argument("offset", offset).optional(&Argument::integer)};
  return call.make(dtype, out, [&](const Context& context, const Output& output) {
    flatten(context, arrays, output, options);
  });
}

nb::object py_unstack(ArrayCall& call, handle array, handle axis, handle dtype, handle out) {
  const View x = call.input("x", array);
  const UnstackOptions options{.axes = call.argument("axis", axis).dims()};
  if (!out.is_none()) {
    const std::vector<MutableView> slices = call.all_written("out", out, call.named(dtype));
    call.run([&](const Context& context) { unstack(context, x, slices, options); });
    return nb::borrow(out);
  }
  nb::list slices;
  auto keep = [&](const nb::object& slice) { slices.append(slice); };
  const NewArray output = call.new_arrays(dtype, keep, nullptr);
  call.run([&](const Context& context) { unstack(context, x, output, options); });
  return nb::tuple(slices);
}

nb::object py_cast(ArrayCall& call, handle array, handle dtype, handle out) {
  const View x = call.input("x", array);
  return call.make(
      dtype, out, [&](const Context& context, const Output& output) { cast(context, x, output); },
      &x);
}

nb::object py_tile(ArrayCall& call, handle array, handle reps, handle dtype, handle out) {
  const View x = call.input("x", array);
  const bool is_array =
      !PyLong_Check(reps.ptr()) && !PyTuple_Check(reps.ptr()) && nb::hasattr(reps, "tolist");
  const Dims times =
      call.argument("reps", is_array ? reps.attr("tolist")() : nb::borrow(reps)).dims();
  return call.make(dtype, out, [&](const Context& context, const Output& output) {
    tile(context, x, times, output);
  });
}

using Pick = void (*)(const Context&, const View&, const View&, const Output&, const PickOptions&);

/// `take`, or `repeat`.
template <Pick kOp>
nb::object py_pick(ArrayCall& call, handle array, handle picks, handle axis, handle status,
                   handle dtype, handle out) {
  const View x = call.input("x", array);
  const View indices = call.indices(kOp == take ? "indices" : "repeats", picks);
  const PickOptions options{.axis = call.argument("axis", axis).optional(&Argument::integer),
                            .status = call.arrays.optional_output(call.argument("status", status))};
  return call.make(dtype, out, [&](const Context& context, const Output& output) {
    kOp(context, x, indices, output, options);
  });
}

nb::object py_is_max(ArrayCall& call, handle array, handle axis, handle dtype, handle out) {
  const View x = call.input("x", array);
  const IsMaxOptions options{.axes = call.argument("axis", axis).optional(&Argument::dims)};
  return call.make(
      dtype, out,
      [&](const Context& context, const Output& output) { is_max(context, x, output, options); },
      &x);
}

nb::object py_one_hot(ArrayCall& call, handle places, handle depth, handle axis, handle dtype,
                      handle out) {
  const View indices = call.indices("indices", places);
  if (out.is_none()) call.noted(places, indices);
  const std::int64_t size = call.argument("depth", depth).integer();
  const OneHotOptions options{.axis = call.argument("axis", axis).integer()};
  return call.make(dtype, out, [&](const Context& context, const Output& output) {
    one_hot(context, indices, size, output, options);
  });
}

template <auto kOp>
nb::object py_add(ArrayCall& call, handle list, handle dtype, handle out) {
  const std::vector<View> arrays = call.inputs(list);
  return call.make(
      dtype, out,
      [&](const Context& context, const Output& output) { kOp(context, arrays, output); },
      arrays.data());
}

nb::object py_mean_of(ArrayCall& call, handle list, handle propagate, handle dtype, handle out) {
  if (!call.argument("propagate", propagate).flag()) return py_add<mean_of>(call, list, dtype, out);
  const std::vector<MutableView> arrays = call.all_written("arrays", list);
  const auto model = arrays.empty() ? std::nullopt : std::optional<View>(arrays[0]);
  return call.make(
      dtype, out,
      [&](const Context& context, const Output& output) {
        propagate_mean_of(context, arrays, output);
      },
      model ? &*model : nullptr);
}

template <auto kOp>
void py_fill(ArrayCall& call, handle array, handle number, handle diagonal) {
  const MutableView x = call.written("x", array);
  const Argument given = call.argument("value", number);
  if (given.is_none()) given.fail_type("a number or a rank-0 array");
  // A float is the usual value, and needs no array made of it. Nor can one hold a huge integer.
  const double real = PyFloat_Check(number.ptr()) || PyLong_Check(number.ptr()) ? given.real() : 0;
  const bool is_float = PyFloat_Check(number.ptr()) || real < -0x1p63 || real > 0x1p64;
  const View value = is_float ? view(&real, {}) : call.input("value", number);
  const FillOptions options{.diagonal = call.argument("diagonal", diagonal).integer()};
  call.run([&](const Context& context) { kOp(context, x, value, options); });
}

void py_swap(ArrayCall& call, handle first, handle second) {
  const MutableView a = call.written("a", first);
  const MutableView b = call.written("b", second);
  call.run([&](const Context& context) { swap(context, a, b); });
}

void py_swap_slices(ArrayCall& call, handle list, handle partners, handle axis, handle status) {
  const std::vector<MutableView> arrays = call.all_written("arrays", list);
  const View swaps = call.indices("swaps", partners);
  const SwapSlicesOptions options{
      .axis = call.argument("axis", axis).integer(),
      .status = call.arrays.optional_output(call.argument("status", status))};
  call.run([&](const Context& context) { swap_slices(context, arrays, swaps, options); });
}

}  // namespace

void bind_array_ops(nb::module_& module) {
  bind(module, "concatenate", py_concatenate);
  bind(module, "stack", py_stack);
  bind(module, "vstack", py_join<vstack>);
  bind(module, "hstack", py_join<hstack>);
  bind(module, "flatten", py_flatten);
  bind(module, "unstack", py_unstack);
  bind(module, "cast", py_cast);
  bind(module, "tile", py_tile);
  bind(module, "take", py_pick<take>);
  bind(module, "repeat", py_pick<repeat>);
  bind(module, "is_max", py_is_max);
  bind(module, "one_hot", py_one_hot);
  bind(module, "sum_of", py_add<sum_of>);
  bind(module, "mean_of", py_mean_of);
  bind(module, "fill_upper", py_fill<fill_upper>);
  bind(module, "fill_lower", py_fill<fill_lower>);
  bind(module, "swap", py_swap);
  bind(module, "swap_slices", py_swap_slices);
}

}  // namespace logitkit::python
