#include "arrays.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string_view>
#include <utility>

#include "framework.h"

namespace logitkit::python {
namespace {

using namespace nb::literals;

nb::handle numpy_attribute(const char* name) {
  return nb::getattr(nb::module_::import_("numpy"), name).release();
}

bool is_ndarray(nb::handle value) {
  static const nb::handle ndarray = numpy_attribute("ndarray");
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(ndarray.ptr())) != 0;
}

std::optional<DType> dtype_from(int code, int bits) {
  const auto wider = [&](DType narrowest, int narrowest_bits, int count) -> std::optional<DType> {
    for (int step = 0; step < count; ++step) {
      if (bits == narrowest_bits << step) {
        return static_cast<DType>(static_cast<int>(narrowest) + step);
      }
    }
    return std::nullopt;
  };
  switch (code) {
    case kDLBool:
      return wider(DType::kBool, 8, 1);
    case kDLInt:
      return wider(DType::kInt8, 8, 4);
    case kDLUInt:
      return wider(DType::kUInt8, 8, 4);
    case kDLBfloat:
      return wider(DType::kBFloat16, 16, 1);
    case kDLFloat:
      return bits == 16 ? DType::kFloat16 : wider(DType::kFloat32, 32, 2);
    default:
      return std::nullopt;
  }
}

/// The DLPack type code of a `struct` format in this machine's byte order, or -1.
int code_from_format(std::string_view format) {
  constexpr char kNative = std::endian::native == std::endian::little ? '<' : '>';
  if (format.size() == 2 && (format[0] == '@' || format[0] == '=' || format[0] == kNative)) {
    format.remove_prefix(1);
  }
  const auto among = [&](std::string_view letters) {
    return format.size() == 1 && letters.contains(format[0]);
  };
  if (among("efd")) return kDLFloat;
  if (among("bhilq")) return kDLInt;
  if (among("BHILQ")) return kDLUInt;
  return among("?") ? kDLBool : -1;
}

[[noreturn]] void fail_dtype(const Argument& argument) {
  PyErr_Clear();
  const nb::str dtype(nb::getattr(argument.value, "dtype", argument.value.type()));
  argument.fail(
      Error::Kind::kType,
      std::string("must hold numbers of a supported type, in this machine's byte order, got ") +
          dtype.c_str());
}

template <class Integer>
Dims dims_from(const Argument& argument, const Integer* values, int rank) {
  if (rank > kMaxRank) {
    argument.fail(Error::Kind::kValue, "must have rank at most 8, got " + std::to_string(rank));
  }
  std::array<std::int64_t, kMaxRank> copy{};
  std::copy_n(values, rank, copy.begin());
  return Dims(std::span(copy.data(), static_cast<std::size_t>(rank)));
}

MutableView view_from(const Argument& argument, const DLTensor& tensor) {
  const DLDeviceType place = tensor.device.device_type;
  if (place != kDLCPU && place != kDLCUDAHost && place != kDLCUDA) {
    argument.fail(Error::Kind::kValue, "must be on the CPU or a CUDA GPU, got DLPack device type " +
                                           std::to_string(place));
  }
  const std::optional<DType> dtype = dtype_from(tensor.dtype.code, tensor.dtype.bits);
  if (!dtype || tensor.dtype.lanes != 1) fail_dtype(argument);
  const Dims shape = dims_from(argument, tensor.shape, tensor.ndim);
  return {static_cast<std::byte*>(tensor.data) + tensor.byte_offset, *dtype, shape,
          tensor.strides != nullptr ? dims_from(argument, tensor.strides, tensor.ndim)
                                    : dense_strides(shape),
          place == kDLCUDA ? Device::cuda(tensor.device.device_id) : Device::cpu()};
}

/// The exchange API hands over a PyTorch tensor's memory whatever these two flags say.
void check_torch_flags(const Argument& argument) {
  static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  static const nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  const nb::object needs_gradient = nb::getattr(argument.value, requires_grad, nb::none());
  if (needs_gradient.is_none()) return;
  if (needs_gradient.is(Py_True) &&
      nb::module_::import_("torch").attr("is_grad_enabled")().is(Py_True)) {
    argument.fail(Error::Kind::kValue,
                  "must not need a gradient, got a tensor that does: detach() it, or call under "
                  "torch.no_grad()");
  }
  if (argument.value.attr(is_neg)().is(Py_True)) {
    argument.fail(
        Error::Kind::kValue,
        "must hold its values as stored, got a lazily negated tensor: call resolve_neg()");
  }
}

bool is_list(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()) || PyRange_Check(value.ptr());
}

/// The value of a plain `int`, if it is small. It runs no Python code.
std::optional<std::int32_t> small_integer(PyObject* item) {
  if (!PyLong_CheckExact(item)) return std::nullopt;
#if PY_VERSION_HEX >= 0x030C0000
  const auto* const integer = reinterpret_cast<PyLongObject*>(item);
  if (PyUnstable_Long_IsCompact(integer) == 0) return std::nullopt;
  const Py_ssize_t value = PyUnstable_Long_CompactValue(integer);
#else
  int overflow = 0;
  const long value = PyLong_AsLongAndOverflow(item, &overflow);
  if (overflow != 0) return std::nullopt;
#endif
  return std::in_range<std::int32_t>(value) ? std::optional<std::int32_t>(value) : std::nullopt;
}

/// The quick way through a prompt, which as int32 is also half as much to send to a GPU. It gives
/// nothing unless `list` is a list or a tuple of small integers.
std::optional<std::vector<std::int32_t>> small_integers(nb::handle list) {
  if (!PyList_CheckExact(list.ptr()) && !PyTuple_CheckExact(list.ptr())) return std::nullopt;
  PyObject* const* item = PySequence_Fast_ITEMS(list.ptr());
  std::vector<std::int32_t> values(PySequence_Fast_GET_SIZE(list.ptr()));
  for (std::int32_t& value : values) {
    const std::optional<std::int32_t> read = small_integer(*item++);
    if (!read) return std::nullopt;
    value = *read;
  }
  return values;
}

/// DLPack asks a consumer to call again without `max_version` if the producer predates it.
nb::object export_capsule(nb::handle array) {
  try {
    return array.attr("__dlpack__")("max_version"_a = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return array.attr("__dlpack__")();
  }
}

}  // namespace

View Arrays::read(const Argument& argument, Items items) {
  if (!is_list(argument.value)) {
    if (const std::optional<Imported> imported = import(argument)) return imported->view;
  }
  return copy_of(argument, items);
}

View Arrays::numbers(const Argument& argument) {
  if (!is_list(argument.value)) {
    if (const std::optional<Imported> imported = import(argument)) return imported->view;
    if (PyNumber_Check(argument.value.ptr()) == 0) argument.fail_type("an array");
  }
  static const nb::handle asarray = numpy_attribute("asarray");
  try {
    return from_buffer(argument.part(hold(asarray(argument.value)))).view;
  } catch (const nb::python_error& error) {
    argument.fail(Error::Kind::kValue, std::string("must hold numbers, in rows of one length: ") +
                                           nb::str(error.value()).c_str());
  }
}

View Arrays::indices(const Argument& argument, Items items) {
  const View view = read(argument, items);
  return view.rank() == 0 ? View(view.data, view.dtype, {1}, view.device) : view;
}

std::optional<View> Arrays::optional_indices(const Argument& argument, Items items) {
  return argument.is_none() ? std::nullopt : std::optional(indices(argument, items));
}

View Arrays::floats(const Argument& argument) {
  const View wide = read(argument, Items::kReals);
  if (wide.dtype != DType::kFloat64 || wide.device.is_cuda()) return wide;
  if (wide.rank() < 1 || wide.rank() > 3) {
    argument.fail(Error::Kind::kValue,
                  "must have rank 1 to 3, got rank " + std::to_string(wide.rank()));
  }
  const int last = wide.rank() - 1;
  const std::int64_t inner = last == 2 ? wide.shape[1] : 1;
  const std::int64_t rows = last == 0 ? 1 : wide.shape[0] * inner;
  std::vector<float>& narrow = floats_.emplace_front();
  narrow.reserve(rows * wide.shape[last]);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t first = row / inner * wide.strides[0] + row % inner * wide.strides[1];
    for (std::int64_t column = 0; column < wide.shape[last]; ++column) {
      const std::int64_t index = first + column * wide.strides[last];
      double value = 0;
      std::memcpy(&value, static_cast<const std::byte*>(wide.data) + index * 8, sizeof(value));
      constexpr double kMax = std::numeric_limits<float>::max();
      narrow.push_back(
          static_cast<float>(std::isinf(value) ? value : std::clamp(value, -kMax, kMax)));
    }
  }
  return view(narrow.data(), wide.shape);
}

View Arrays::floats_as_they_lie(const Argument& argument) {
  const std::optional<Imported> imported =
      is_list(argument.value) ? std::nullopt : import(argument);
  if (!imported) argument.fail_type("an array, such as np.asarray(values, 'float32') makes");
  if (imported->view.dtype == DType::kFloat64) {
    argument.fail(Error::Kind::kType,
                  "must be float32, float16 or bfloat16, got float64: convert it, with "
                  ".astype('float32') or .float()");
  }
  return imported->view;
}

MutableView Arrays::output(const Argument& argument, std::optional<DType> named) {
  const std::optional<Imported> imported = import(argument);
  if (!imported) argument.fail_type("an array");
  if (!imported->writable) {
    argument.fail(Error::Kind::kValue, "must be writable, got a read-only array");
  }
  if (named && imported->view.dtype != *named) {
    argument.fail(Error::Kind::kType, "must be " + std::string(name_of(*named)) +
                                          ", as dtype says, got " +
                                          std::string(name_of(imported->view.dtype)));
  }
  return imported->view;
}

std::optional<MutableView> Arrays::optional_output(const Argument& argument) {
  return argument.is_none() ? std::nullopt : std::optional(output(argument));
}

MutableView Arrays::fresh(const Argument& argument) {
  return api_ != nullptr && !is_ndarray(argument.value) ? from_exchange_api(argument, *api_).view
                                                        : output(argument);
}

std::optional<Arrays::Imported> Arrays::import(const Argument& argument) {
  const nb::handle value = argument.value;
  if (is_ndarray(value)) return from_buffer(argument);
  if (PyNumber_Check(value.ptr()) != 0 && PySequence_Check(value.ptr()) == 0 &&
      (PyLong_CheckExact(value.ptr()) || !nb::hasattr(value, "__dlpack__"))) {
    return std::nullopt;
  }
  if (const DLPackExchangeAPI* api = exchange_api_of(value.type())) {
    check_torch_flags(argument);
    return from_exchange_api(argument, *api);
  }
  if (nb::hasattr(value, "__dlpack__")) return from_capsule(argument);
  if (PyObject_CheckBuffer(value.ptr()) != 0) return from_buffer(argument);
  return std::nullopt;
}

Arrays::Imported Arrays::from_exchange_api(const Argument& argument, const DLPackExchangeAPI& api) {
  DLTensor tensor;
  if (api.dltensor_from_py_object_no_sync(argument.value.ptr(), &tensor) != 0) {
    argument.fail_type("a dense array with memory of its own");
  }
  if (api_ == nullptr) api_ = &api;
  return {.view = view_from(argument, tensor), .writable = true};
}

Arrays::Imported Arrays::from_buffer(const Argument& argument) {
  Py_buffer& buffer = buffers_.emplace_front();
  std::optional<DType> dtype;
  if (PyObject_GetBuffer(argument.value.ptr(), &buffer, PyBUF_RECORDS_RO) == 0) {
    dtype = dtype_from(code_from_format(buffer.format), static_cast<int>(buffer.itemsize) * 8);
  } else {
    // The buffer protocol has no letter for ml_dtypes' bfloat16, but serves its bytes without one.
    PyErr_Clear();
    const nb::object scalar_type =
        nb::getattr(nb::getattr(argument.value, "dtype", nb::none()), "type", nb::none());
    const bool bfloat16 =
        PyType_Check(scalar_type.ptr()) &&
        std::string_view(reinterpret_cast<PyTypeObject*>(scalar_type.ptr())->tp_name)
            .ends_with("bfloat16") &&
        argument.value.attr("dtype").attr("isnative").is(Py_True);
    if (bfloat16 && PyObject_GetBuffer(argument.value.ptr(), &buffer, PyBUF_STRIDES) == 0) {
      dtype = DType::kBFloat16;
    }
  }
  if (!dtype) fail_dtype(argument);
  const Dims shape = dims_from(argument, buffer.shape, buffer.ndim);
  Dims strides = dense_strides(shape);
  for (int axis = 0; buffer.strides != nullptr && axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && buffer.strides[axis] % buffer.itemsize != 0) {
      argument.fail(Error::Kind::kValue, "must have strides that are whole elements, got " +
                                             std::to_string(buffer.strides[axis]) + " bytes");
    }
    strides[axis] = buffer.strides[axis] / buffer.itemsize;
  }
  return {.view = {buffer.buf, *dtype, shape, strides, Device::cpu()},
          .writable = buffer.readonly == 0};
}

Arrays::Imported Arrays::from_capsule(const Argument& argument) {
  if (nb::cast<int>(nb::int_(argument.value.attr("__dlpack_device__")()[0])) == kDLCUDA) {
    argument.fail_type(
        "a tensor of PyTorch 2.10 or later if it is on a GPU (torch.from_dlpack makes one, with no "
        "copy)");
  }
  // The capsule is held and never consumed, so its own destructor releases the tensor.
  PyObject* capsule = hold(export_capsule(argument.value)).ptr();
  if (PyCapsule_IsValid(capsule, "dltensor") != 0) {
    const auto* old = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    return {.view = view_from(argument, old->dl_tensor), .writable = false};
  }
  const auto* tensor =
      static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  if (tensor == nullptr) throw nb::python_error();
  constexpr std::uint64_t kNotOurs = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  return {.view = view_from(argument, tensor->dl_tensor),
          .writable = (tensor->flags & kNotOurs) == 0};
}

View Arrays::copy_of(const Argument& argument, Items items) {
  const bool scalar = !is_list(argument.value);
  if (scalar && PyNumber_Check(argument.value.ptr()) == 0) {
    argument.fail_type("a number, a list or an array");
  }
  if (items == Items::kReals) {
    static const nb::handle asarray = numpy_attribute("asarray");
    try {
      const nb::object reals =
          asarray(argument.value)
              .attr("astype")("float64", "casting"_a = "same_kind", "copy"_a = false);
      return from_buffer(argument.part(hold(reals))).view;
    } catch (const nb::python_error& error) {
      argument.fail(Error::Kind::kValue,
                    std::string("must hold real numbers, in rows of one length: ") +
                        nb::str(error.value()).c_str());
    }
  }
  if (auto small = items == Items::kIntegers ? small_integers(argument.value) : std::nullopt) {
    return view(small_integers_.emplace_front(std::move(*small)));
  }
  std::vector<std::int64_t>& values = integers_.emplace_front();
  const auto add = [&](nb::handle item) {
    const Argument part = argument.part(item);
    values.push_back(items == Items::kSeeds ? static_cast<std::int64_t>(part.seed())
                                            : part.integer());
  };
  if (scalar) {
    add(argument.value);
    return view(values.data(), {});
  }
  const auto rows = static_cast<std::int64_t>(nb::len(argument.value));
  const auto width_of = [](nb::handle row) {
    return is_list(row) ? static_cast<std::int64_t>(nb::len(row)) : -1;
  };
  const std::int64_t width = rows > 0 ? width_of(argument.value[0]) : -1;
  for (const nb::handle row : argument.value) {
    if (width_of(row) != width) {
      argument.fail(Error::Kind::kValue,
                    "must have rows of one length, got ragged ones: pad them with -1");
    }
    if (width < 0) {
      add(row);
    } else {
      for (const nb::handle item : row) add(item);
    }
  }
  if (std::ssize(values) != rows * std::abs(width)) {
    argument.fail(Error::Kind::kValue, "changed while it was read");
  }
  return width < 0 ? view(values) : view(values.data(), {rows, width});
}

nb::handle Arrays::hold(nb::object object) { return objects_.emplace_back(std::move(object)); }

}  // namespace logitkit::python
