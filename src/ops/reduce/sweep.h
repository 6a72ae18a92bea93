#pragma once

// One pass over an array, as both back ends take it. A *line* is the elements that share a result,
// a shift and a total: for a softmax over the last axis, a row.

#include <cstdint>

#include "core/axes.h"
#include "core/column.h"

namespace logitkit {

/// One of a sweep's arrays, or if `data` is null a constant.
struct Operand {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  float constant = 0;

  [[nodiscard]] void* at(std::int64_t offset) const {
    return data != nullptr ? static_cast<std::byte*>(data) + offset * size_of(dtype) : nullptr;
  }

  [[nodiscard]] LOGITKIT_RULE float read(std::int64_t offset) const {
    return data != nullptr ? read_float(data, dtype, offset) : constant;
  }
};

struct Sweep {
  Operand x;
  Operand y;      ///< One output an element, if any.
  Operand shift;  ///< One input a line.
  Operand total;  ///< One input a line, or a reduction's output.
  /// Whether a vector should hold neighbouring lines, and not neighbours within one.
  bool across = false;
  Axis run;       ///< An axis within a line, usually the finest. Only its size can be 0.
  Axis lines;     ///< The same from line to line.
  Axes outer;     ///< The others from line to line.
  Axes segments;  ///< The others within a line. Both back ends cover them before they move along
                  ///< the run.

  [[nodiscard]] std::int64_t elements() const {
    return run.size * segments.count() * lines.size * outer.count();
  }
};

enum class Reduction : std::uint8_t {
  kSum,
  kMax,
  kArgmax,
  kLogSumExp,
  kSumExp,  ///< Of x + shift, with the terms written to any `y`.
};

/// Whether a value at an index takes `argmax` from another.
LOGITKIT_RULE bool outranks(float value, std::int64_t index, float other,
                            std::int64_t other_index) {
  const bool is_nan = value != value;        // NOLINT(misc-redundant-expression)
  const bool other_is_nan = other != other;  // NOLINT(misc-redundant-expression)
  const bool ahead = !(value <= other) && !other_is_nan;
  const bool behind = !(other <= value) && !is_nan;
  return ahead || (!behind && index < other_index);
}

}  // namespace logitkit
