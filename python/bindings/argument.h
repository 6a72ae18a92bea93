#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>

#include "logitkit/dtype.h"
#include "logitkit/error.h"
#include "logitkit/view.h"

namespace logitkit::python {

namespace nb = nanobind;

/// A Python value, with the names that an error about it needs.
struct Argument {
  const char* op;
  const char* name;
  nb::handle value;

  [[nodiscard]] bool is_none() const { return value.is_none(); }
  [[nodiscard]] Argument part(nb::handle item) const { return {op, name, item}; }

  [[noreturn]] void fail(Error::Kind kind, const std::string& complaint) const {
    throw Error(kind, std::string(op) + ": " + name + " " + complaint);
  }

  /// Replaces any pending Python error.
  [[noreturn]] void fail_type(const char* expected) const {
    PyErr_Clear();
    fail(Error::Kind::kType,
         std::string("must be ") + expected + ", got " + Py_TYPE(value.ptr())->tp_name);
  }

  [[nodiscard]] std::int64_t integer() const {
    int overflow = 0;
    const std::int64_t result = PyLong_CheckExact(value.ptr())
                                    ? PyLong_AsLongLongAndOverflow(value.ptr(), &overflow)
                                    : PyLong_AsLongLongAndOverflow(index().ptr(), &overflow);
    if (overflow != 0) fail(Error::Kind::kValue, "must fit in 64 bits, got a larger integer");
    return result;
  }

  /// Any integer, mod 2^64.
  [[nodiscard]] std::uint64_t seed() const { return PyLong_AsUnsignedLongLongMask(index().ptr()); }

  [[nodiscard]] double real() const {
    const double result = PyFloat_AsDouble(value.ptr());
    if (result == -1 && PyErr_Occurred() != nullptr) fail_type("a real number");
    return result;
  }

  /// A count is refused, with `advice`.
  [[nodiscard]] bool flag(const char* advice = "") const {
    const int truth = PyObject_IsTrue(value.ptr());
    if (truth < 0 || PyNumber_Check(value.ptr()) == 0) fail_type("True or False");
    if (truth != 0 && !value.is(Py_True) && real() != 1) {
      fail(Error::Kind::kValue,
           std::string("must be True or False, got ") + nb::repr(value).c_str() + advice);
    }
    return truth != 0;
  }

  /// The place among `names` of a string.
  [[nodiscard]] int choice(std::initializer_list<const char*> names,
                           Error::Kind otherwise = Error::Kind::kValue) const {
    int place = 0;
    for (const char* option : names) {
      if (PyUnicode_Check(value.ptr()) &&
          PyUnicode_CompareWithASCIIString(value.ptr(), option) == 0) {
        return place;
      }
      ++place;
    }
    std::string listed;
    for (const char* option : names) {
      listed += std::string(listed.empty() ? "'" : ", '") + option + "'";
    }
    fail(otherwise, "must be one of " + listed + ", got " + nb::repr(value).c_str());
  }

  /// The name of one of the three float types.
  [[nodiscard]] DType float_type() const {
    constexpr DType kTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
    return kTypes[choice({"float32", "float16", "bfloat16"})];
  }

  [[nodiscard]] DType any_type() const {
    return static_cast<DType>(
        choice({"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
                "float16", "bfloat16", "float32", "float64"},
               Error::Kind::kType));
  }

  /// An integer, or a tuple or a list of them.
  [[nodiscard]] Dims dims() const {
    if (!PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr())) return {integer()};
    std::array<std::int64_t, kMaxRank> items{};
    std::size_t count = 0;
    for (const nb::handle item : value) {
      if (count == items.size()) fail(Error::Kind::kValue, "must name at most 8 axes, got more");
      items.at(count++) = part(item).integer();
    }
    return Dims(std::span(items).first(count));
  }

  /// `read(*this)`, unless the value is None.
  template <class T>
  [[nodiscard]] std::optional<T> optional(T (Argument::*read)() const) const {
    return is_none() ? std::nullopt : std::optional<T>((this->*read)());
  }

 private:
  /// A flag is refused: `penalty_window=True` does not mean a window of 1.
  [[nodiscard]] nb::object index() const {
    if (PyBool_Check(value.ptr())) fail_type("an integer");
    nb::object result = nb::steal(PyNumber_Index(value.ptr()));
    if (!result.is_valid()) fail_type("an integer");
    return result;
  }
};

}  // namespace logitkit::python
