#pragma once

#include <optional>
#include <type_traits>

#include "logitkit/view.h"

namespace logitkit {

/// One value for every row, or an array: of rank 0, or with one value a row.
template <class T>
struct PerRow {
  template <class Number>
    requires(std::is_integral_v<Number> ||
             (std::is_floating_point_v<Number> && std::is_floating_point_v<T>))
  explicit(false) PerRow(Number value) : scalar(static_cast<T>(value)) {}
  template <class Void>
  explicit(false) PerRow(const BasicView<Void>& values) : array(values) {}

  T scalar{};  ///< Unless there is an array.
  std::optional<View> array;
};

}  // namespace logitkit
