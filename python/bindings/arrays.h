#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <forward_list>
#include <optional>
#include <vector>

#include "argument.h"
#include "logitkit/per_row.h"
#include "logitkit/view.h"

namespace logitkit::python {

/// Makes views of one call's arguments, and keeps what they point to until it is destroyed.
class Arrays {
 public:
  /// What a list or a scalar becomes.
  enum class Items : std::uint8_t { kIntegers, kSeeds, kReals };

  /// An array as it lies, or a copy of a list or a scalar.
  View read(const Argument& argument, Items items);

  /// An array as it lies, or what NumPy makes of a list or a scalar.
  View numbers(const Argument& argument);

  /// Indices, with a scalar standing for one.
  View indices(const Argument& argument, Items items = Items::kIntegers);
  std::optional<View> optional_indices(const Argument& argument, Items items = Items::kIntegers);

  /// Like `read`, but host float64 is copied to float32.
  View floats(const Argument& argument);

  /// An array that needs no copy. What `floats` would convert is refused, with advice.
  View floats_as_they_lie(const Argument& argument);

  /// An array that may be written, of the type that a `dtype` argument `named`, if any did.
  MutableView output(const Argument& argument, std::optional<DType> named = {});
  std::optional<MutableView> optional_output(const Argument& argument);

  /// An `output` that the call has just made, and so has no flags to check.
  MutableView fresh(const Argument& argument);

  /// The exchange API of the first array that had one, or null.
  [[nodiscard]] const DLPackExchangeAPI* api() const { return api_; }

 private:
  struct Imported {
    MutableView view;
    bool writable;
  };
  struct HeldBuffer : Py_buffer {
    HeldBuffer() : Py_buffer{} {}
    HeldBuffer(const HeldBuffer&) = delete;
    HeldBuffer& operator=(const HeldBuffer&) = delete;
    ~HeldBuffer() { PyBuffer_Release(this); }
  };

  std::optional<Imported> import(const Argument& argument);
  Imported from_exchange_api(const Argument& argument, const DLPackExchangeAPI& api);
  Imported from_buffer(const Argument& argument);
  Imported from_capsule(const Argument& argument);
  View copy_of(const Argument& argument, Items items);
  nb::handle hold(nb::object object);

  const DLPackExchangeAPI* api_ = nullptr;
  std::forward_list<HeldBuffer> buffers_;
  std::vector<nb::object> objects_;
  std::forward_list<std::vector<std::int64_t>> integers_;
  std::forward_list<std::vector<std::int32_t>> small_integers_;
  std::forward_list<std::vector<float>> floats_;
};

/// A plain number through `read`, which makes no array of it, and all else as an array.
template <class Scalar, class T = Scalar>
PerRow<T> per_row(Arrays& arrays, const Argument& argument, Scalar (Argument::*read)() const,
                  Arrays::Items items) {
  PyObject* value = argument.value.ptr();
  if (PyFloat_Check(value) || PyLong_Check(value)) return (argument.*read)();
  return arrays.read(argument, items);
}

}  // namespace logitkit::python
