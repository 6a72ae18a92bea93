#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "logitkit/view.h"

namespace logitkit {

/// Makes a result's array, once the op has checked its arguments and worked out the shape.
struct NewArray {
  /// Called on the caller's thread. The array must lie on the context's device.
  std::function<MutableView(DType dtype, const Dims& shape)> make;
  std::optional<DType> dtype = {};  ///< None is the op's default.
};

/// Where an array op's result goes: an array of the right shape, or one made on demand.
using Output = std::variant<MutableView, NewArray>;

}  // namespace logitkit
