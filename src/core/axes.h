#pragma once

// The axes of several arrays that are walked together.

#include <cstdint>

#include "logitkit/view.h"
#include "math/bits.h"

namespace logitkit {

/// A place in each array of a sweep, or a step through them, in elements.
struct Offsets {
  std::int64_t x = 0;
  std::int64_t y = 0;
  std::int64_t shift = 0;
  std::int64_t total = 0;
  std::int64_t index = 0;  ///< What `argmax` reports.

  /// After `count` steps more.
  [[nodiscard]] LOGITKIT_RULE Offsets plus(std::int64_t count, const Offsets& step) const {
    return {x + count * step.x, y + count * step.y, shift + count * step.shift,
            total + count * step.total, index + count * step.index};
  }

  friend bool operator==(const Offsets&, const Offsets&) = default;
};

struct Axis {
  std::int64_t size = 1;
  Offsets step;
};

/// Nested axes, the finest first.
struct Axes {
  int rank = 0;
  Axis axes[kMaxRank];

  [[nodiscard]] std::int64_t count() const;

  /// The place of the `index`-th element, counting from `origin`.
  [[nodiscard]] LOGITKIT_RULE Offsets at(std::int64_t index, Offsets origin) const {
    int axis = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (; axis + 1 < rank; ++axis) {
      const std::int64_t coarser = index / axes[axis].size;
      origin = origin.plus(index - coarser * axes[axis].size, axes[axis].step);
      index = coarser;
    }
    return origin.plus(index, axes[axis].step);
  }

  /// Inserts an axis in order of fineness. One of size 1 is dropped.
  void add(const Axis& axis);

  /// Joins each axis to the one before if it carries on from there in every array.
  void fold();

  /// The place of the axis with the most elements; the first, if there is a tie.
  [[nodiscard]] int longest() const;

  /// Removes an axis and returns it; one of size 1 if there is none at that place.
  Axis take(int place);
};

/// How far apart in memory the neighbours along an axis lie, for choosing among axes.
std::uint64_t coarseness(const Axis& axis);

}  // namespace logitkit
