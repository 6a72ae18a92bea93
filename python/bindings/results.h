#pragma once

#include <array>
#include <optional>

#include "arrays.h"

namespace logitkit::python {

/// An attribute of a result class.
class Field {
 public:
  /// `label` is "out." and the attribute's name.
  Field(const char* label, DType dtype)
      : label(label), dtype(dtype), name(PyUnicode_InternFromString(label + sizeof("out.") - 1)) {}

  const char* label;
  DType dtype;
  nb::handle name;
};

/// The arrays of one call's result: those of `out`, or if that is None new ones.
class Results {
 public:
  /// `api` makes new arrays; `kind` is what `out` must be, such as "a Sampled".
  Results(const Argument& out, const char* kind, Arrays& arrays, const DLPackExchangeAPI* api,
          Device device)
      : out_(out), kind_(kind), arrays_(arrays), api_(api), device_(device) {}

  /// Takes the fields in the order of the class. The library checks the shapes of `out`'s.
  MutableView take(const Field& field, const Dims& shape);

  /// A field that the call leaves None unless it is `wanted`. `out` must not bring a stale one.
  std::optional<MutableView> take_if(bool wanted, const Field& field, const Dims& shape);

  /// For a field whose last axis is as long as the argument `count_name` says, which the library
  /// cannot check.
  void check_count(const Field& field, const View& taken, const char* count_name,
                   std::int64_t count) const;

  /// The new arrays as a list, or None if there was an `out`.
  [[nodiscard]] nb::object finish() const;

 private:
  [[nodiscard]] nb::object attribute(const Field& field) const;

  Argument out_;
  const char* kind_;
  Arrays& arrays_;
  const DLPackExchangeAPI* api_;
  Device device_;
  std::array<nb::object, 6> fields_;
  std::size_t count_ = 0;
};

}  // namespace logitkit::python
