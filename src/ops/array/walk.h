#pragma once

// The elements of two arrays, visited together. Nearly every array op is a few of these.

#include <cstddef>
#include <cstdint>

#include "core/axes.h"

namespace logitkit::arrays {

/// Addresses, or a step from some to others in bytes.
struct Steps {
  std::int64_t from = 0;
  std::int64_t to = 0;
  std::int64_t index = 0;  ///< Whatever else a job must follow: a third address, or a count.

  /// After `count` steps more.
  [[nodiscard]] LOGITKIT_RULE Steps plus(std::int64_t count, const Steps& step) const {
    return {from + count * step.from, to + count * step.to, index + count * step.index};
  }

  [[nodiscard]] Steps backward() const { return {to, from, index}; }

  friend bool operator==(const Steps&, const Steps&) = default;
};

template <class T = std::byte>
LOGITKIT_RULE T* pointer_to(std::int64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

LOGITKIT_RULE std::int64_t address_of(const void* pointer) {
  return reinterpret_cast<std::int64_t>(pointer);
}

/// For int32 and int64.
LOGITKIT_RULE std::int64_t read_index(std::int64_t address, DType dtype) {
  return dtype == DType::kInt32 ? *pointer_to<const std::int32_t>(address)
                                : *pointer_to<const std::int64_t>(address);
}

inline constexpr int kMostAxes = 2 * kMaxRank;  // `tile` makes two of each.

using Axis = BasicAxis<Steps>;
using Axes = BasicAxes<Steps, kMostAxes>;

/// Walks follow the order of the array that they write.
inline std::uint64_t coarseness(const Axis& axis) {
  return axis.step.to != 0 ? std::abs(axis.step.to) : UINT64_MAX;
}

/// It has at least one element. An engine takes it folded.
struct Walk : Axes {
  Steps origin;
  DType from_type = DType::kUInt8;
  DType to_type = DType::kUInt8;

  /// With no axes yet.
  static Walk between(const View& from, const View& to) {
    Walk walk;
    walk.origin = {.from = address_of(from.data), .to = address_of(to.data)};
    walk.from_type = from.dtype;
    walk.to_type = to.dtype;
    return walk;
  }

  /// Whether the bits change. Between integers of one size, they do not.
  [[nodiscard]] bool converts() const {
    const auto is_integer = [](DType dtype) {
      return dtype > DType::kBool && dtype < DType::kFloat16;
    };
    const bool are_integers = is_integer(from_type) && is_integer(to_type);
    return are_integers ? size_of(from_type) != size_of(to_type) : from_type != to_type;
  }

  /// The axis along which the source is finest, if that is not the first, as in a transposition.
  [[nodiscard]] int crossing() const {
    int finest = 0;
    for (int axis = 1; axis < rank; ++axis) {
      const std::int64_t step = std::abs(axes[axis].step.from);
      if (step != 0 && step < std::abs(axes[finest].step.from)) finest = axis;
    }
    return finest;
  }
};

/// In bytes.
inline std::int64_t step_of(const View& view, int axis) {
  return view.strides[axis] * size_of(view.dtype);
}

/// Of two views of one shape, not yet folded.
inline Walk unfolded_walk(const View& from, const View& to) {
  Walk walk = Walk::between(from, to);
  for (int axis = from.rank() - 1; axis >= 0; --axis) {
    walk.add({from.shape[axis], {.from = step_of(from, axis), .to = step_of(to, axis)}});
  }
  return walk;
}

inline Walk walk_of(const View& from, const View& to) {
  Walk walk = unfolded_walk(from, to);
  walk.fold();
  return walk;
}

/// The axes of an array as a source, folded but kept in C order, the last first.
inline Axes in_c_order(const View& view) {
  Axes axes;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    axes.append({view.shape[axis], {.from = step_of(view, axis)}});
  }
  axes.fold();
  return axes;
}

}  // namespace logitkit::arrays
