#pragma once

// Small arrays whose type is known only at run time, as both back ends read and write them.

#include <cstddef>
#include <cstdint>

#include "logitkit/view.h"
#include "math/bits.h"

namespace logitkit {

/// Element `index` of an f16, bf16 or f32 array.
LOGITKIT_RULE float read_float(const void* data, DType dtype, std::int64_t index) {
  if (dtype == DType::kFloat32) return static_cast<const float*>(data)[index];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[index];
  return dtype == DType::kBFloat16 ? widen(BFloat16{bits}) : widen(Float16{bits});
}

/// One value a row, or one value for all if the stride is 0.
struct Column {
  enum class Place : std::uint8_t {
    kAbsent,
    kHost,
    kDevice,
    kPacked,  ///< Copied from the host for a launch; `address` counts from the copy's start.
  };

  std::uintptr_t address = 0;
  std::int64_t stride = 0;  ///< In bytes.
  DType dtype = DType::kInt32;
  Place place = Place::kAbsent;

  /// Runs along the first axis of `view`.
  static Column of(const View& view) {
    return {.address = reinterpret_cast<std::uintptr_t>(view.data),
            .stride = view.rank() == 0 ? 0 : view.strides[0] * size_of(view.dtype),
            .dtype = view.dtype,
            .place = view.device.is_cuda() ? Place::kDevice : Place::kHost};
  }

  [[nodiscard]] LOGITKIT_RULE bool present() const { return place != Place::kAbsent; }
  [[nodiscard]] LOGITKIT_RULE bool on_host() const { return place == Place::kHost; }

  [[nodiscard]] LOGITKIT_RULE Column shifted(std::int64_t bytes) const {
    Column column = *this;
    column.address += static_cast<std::uintptr_t>(bytes);
    return column;
  }

  /// The column as a kernel reads it, given where the launch's host arguments landed.
  [[nodiscard]] LOGITKIT_RULE Column unpacked(const void* packed) const {
    return shifted(place == Place::kPacked ? reinterpret_cast<std::int64_t>(packed) : 0);
  }

  template <class T>
  [[nodiscard]] LOGITKIT_RULE T* at(std::int64_t row) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a packed column's address is an offset at first.
    return reinterpret_cast<T*>(shifted(row * stride).address);
  }

  /// For int32, int64 and uint64.
  [[nodiscard]] LOGITKIT_RULE std::int64_t integer(std::int64_t row) const {
    return dtype == DType::kInt32 ? *at<const std::int32_t>(row) : *at<const std::int64_t>(row);
  }

  /// For those and every float type.
  [[nodiscard]] LOGITKIT_RULE float real(std::int64_t row) const {
    if (dtype == DType::kFloat64) return static_cast<float>(*at<const double>(row));
    if (dtype < DType::kFloat16) return static_cast<float>(integer(row));
    return read_float(at<const std::byte>(row), dtype, 0);
  }

  /// For int32 and int64. An absent column takes nothing.
  LOGITKIT_RULE void write(std::int64_t row, std::int32_t value) const {
    if (!present()) return;
    if (dtype == DType::kInt32) {
      *at<std::int32_t>(row) = value;
    } else {
      *at<std::int64_t>(row) = value;
    }
  }

  /// For f32. An absent column takes nothing.
  LOGITKIT_RULE void write_real(std::int64_t row, float value) const {
    if (present()) *at<float>(row) = value;
  }
};

/// A column with up to two more axes. An axis that the array lacks has stride 0.
struct Grid {
  Column outer;
  std::int64_t middle_stride = 0;  ///< In bytes.
  std::int64_t inner_stride = 0;   ///< Likewise.

  /// Takes the axes of `view` in order, but passes over the middle one unless `has_middle`.
  static Grid of(const View& view, bool has_middle = true) {
    const auto stride = [&](int axis) {
      return axis < view.rank() ? view.strides[axis] * size_of(view.dtype) : 0;
    };
    return {Column::of(view), has_middle ? stride(1) : 0, stride(has_middle ? 2 : 1)};
  }

  [[nodiscard]] LOGITKIT_RULE bool present() const { return outer.present(); }

  /// Along the middle axis.
  [[nodiscard]] LOGITKIT_RULE Column line(std::int64_t row) const {
    Column column = outer.shifted(row * outer.stride);
    column.stride = middle_stride;
    return column;
  }

  /// Along the inner axis.
  [[nodiscard]] LOGITKIT_RULE Column line(std::int64_t row, int middle) const {
    Column column = outer.shifted(row * outer.stride + middle * middle_stride);
    column.stride = inner_stride;
    return column;
  }
};

}  // namespace logitkit
