#pragma once

// Checks on shapes, and on the arguments that name their axes. `name` is the array's.

#include <bitset>
#include <optional>

#include "core/check.h"

namespace logitkit {

/// Only a broadcast can have more elements, and a pass over them would take hours.
inline constexpr std::int64_t kMostElements = std::int64_t{1} << 40;

/// The number of elements, which must be within that limit.
inline std::int64_t check_count(const Checker& check, std::string_view name, const Dims& shape) {
  double count = 1;
  for (const std::int64_t size : shape) count *= static_cast<double>(size);
  check.value(count <= kMostElements, name, " must have at most 2^40 elements, got shape ", shape);
  return static_cast<std::int64_t>(count);
}

inline int axis_place(const Checker& check, std::int64_t axis, std::string_view name,
                      const Dims& shape) {
  const int rank = shape.rank();
  check.index(rank > 0, "axis must be one that ", name, " has, got ", axis, " for shape []");
  check.index(axis >= -rank && axis < rank, "axis must be from ", -rank, " to ", rank - 1,
              ", since ", name, " has shape ", shape, ", got ", axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

/// No `axes` means all.
inline std::bitset<kMaxRank> axis_set(const Checker& check, const std::optional<Dims>& axes,
                                      std::string_view name, const Dims& shape) {
  std::bitset<kMaxRank> named;
  if (!axes) return named.set();
  for (const std::int64_t axis : *axes) {
    const int place = axis_place(check, axis, name, shape);
    check.value(!named[place], "axis must name no axis twice, got ", *axes);
    named.set(place);
  }
  return named;
}

}  // namespace logitkit
