#include "core/check.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "core/overlap.h"

namespace logitkit {
namespace {

/// Whether each axis steps over all that the finer ones span.
bool has_distinct_places(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t step = std::abs(view.strides[axis]);
    std::int64_t finer_span = 0;
    for (int other = 0; other < view.rank(); ++other) {
      const std::int64_t other_step = std::abs(view.strides[other]);
      if (other != axis && other_step <= step) finer_span += other_step * (view.shape[other] - 1);
    }
    if (view.shape[axis] > 1 && step <= finer_span) return false;
  }
  return true;
}

std::string alternatives(std::initializer_list<DType> dtypes) {
  std::string text;
  for (const DType& dtype : dtypes) {
    if (!text.empty()) text += &dtype == dtypes.end() - 1 ? " or " : ", ";
    text += name_of(dtype);
  }
  return text;
}

}  // namespace

bool is_empty(const View& view) { return std::ranges::find(view.shape, 0) != view.shape.end(); }

bool is_same_array(const View& a, const View& b) {
  if (a.data != b.data || a.dtype != b.dtype || !std::ranges::equal(a.shape, b.shape)) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

void print(std::ostream& stream, float part) {
  std::array<char, 32> digits{};
  stream.write(digits.data(),
               std::to_chars(digits.begin(), digits.end(), part).ptr - digits.data());
}

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << '[';
  for (int axis = 0; axis < dims.rank(); ++axis) stream << (axis > 0 ? ", " : "") << dims[axis];
  return stream << ']';
}

void Checker::positive(std::string_view name, float number) const {
  value(std::isnormal(number) && number > 0, name,
        " must be finite in f32 and at least 2^-126, got ", number);
}

void Checker::array(std::string_view name, const View& view,
                    std::initializer_list<DType> dtypes) const {
  if (view.device != device_) {
    fail(Error::Kind::kValue, op_, name, " must be on ", device_.name(), ", got ",
         view.device.name());
  }
  if (std::ranges::find(dtypes, view.dtype) == dtypes.end()) {
    fail(Error::Kind::kType, op_, name, " must be ", alternatives(dtypes), ", got ",
         name_of(view.dtype));
  }
  value(view.strides.rank() == view.rank(), name, " must have one stride an axis, got shape ",
        view.shape, " and strides ", view.strides);
  value(std::ranges::none_of(view.shape, [](std::int64_t size) { return size < 0; }), name,
        " must have no negative size, got shape ", view.shape);
  if (is_empty(view)) return;
  value(view.data != nullptr, name, " must point to its elements, got a null pointer");
  const auto misalignment = reinterpret_cast<std::uintptr_t>(view.data) & (size_of(view.dtype) - 1);
  value(misalignment == 0, name, " must be aligned to its element size, got ", view.data);
  value(fits_in_memory(view), name, " must fit in memory, got shape ", view.shape, " and strides ",
        view.strides);
}

void Checker::small_array(std::string_view name, const View& view,
                          std::initializer_list<DType> dtypes) const {
  Checker(op_, view.device.is_cuda() ? device_ : view.device).array(name, view, dtypes);
}

void Checker::parameter(std::string_view name, const View& view,
                        std::initializer_list<DType> dtypes) const {
  View aligned = view;
  if (!view.device.is_cuda()) {
    aligned.data = static_cast<const std::byte*>(view.data) -
                   reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype);
  }
  array(name, aligned, dtypes);
}

void Checker::shape(std::string_view name, const View& view, const Dims& expected) const {
  value(std::ranges::equal(view.shape, expected), name, " must have shape ", expected, ", got ",
        view.shape);
}

void Checker::output(std::string_view name, const View& view, std::initializer_list<DType> dtypes,
                     const Dims& expected) const {
  array(name, view, dtypes);
  shape(name, view, expected);
  value(is_empty(view) || has_distinct_places(view), name,
        " must not be broadcast or overlap itself, got strides ", view.strides);
}

void Checker::apart(std::string_view name, const View& output, std::string_view other_name,
                    const View& other) const {
  value(are_apart(output, other), name, " must not overlap ", other_name);
}

}  // namespace logitkit
