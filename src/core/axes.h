#pragma once

// The axes of several arrays that are walked together.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <span>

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

template <class Step>
struct BasicAxis {
  std::int64_t size = 1;
  Step step;

  /// Whether it carries on from the end of `finer`, in every array.
  [[nodiscard]] bool continues(const BasicAxis& finer) const {
    return Step{}.plus(finer.size, finer.step) == step;
  }
};

/// Nested axes, the finest first, as a function `coarseness(axis)` has it.
template <class Step, int kCapacity>
struct BasicAxes {
  using Axis = BasicAxis<Step>;

  int rank = 0;
  Axis axes[kCapacity];

  [[nodiscard]] std::span<const Axis> all() const { return {axes, axes + rank}; }

  [[nodiscard]] std::int64_t count() const {
    std::int64_t count = 1;
    for (const Axis& axis : all()) count *= axis.size;
    return count;
  }

  /// The place of the `index`-th element, counting from `origin`.
  [[nodiscard]] LOGITKIT_RULE Step at(std::int64_t index, Step origin) const {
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
  void add(const Axis& axis) {
    if (axis.size == 1) return;
    int place = rank++;
    for (; place > 0 && coarseness(axes[place - 1]) > coarseness(axis); --place) {
      axes[place] = axes[place - 1];
    }
    axes[place] = axis;
  }

  /// The same, but it goes last whatever its steps.
  void append(const Axis& axis) {
    if (axis.size != 1) axes[rank++] = axis;
  }

  /// Joins each axis to the one before if it continues that one.
  void fold() {
    for (int place = 1; place < rank;) {
      if (axes[place].continues(axes[place - 1])) {
        axes[place - 1].size *= take(place).size;
      } else {
        ++place;
      }
    }
  }

  /// The place of the axis with the most elements; the first, if there is a tie.
  [[nodiscard]] int longest() const {
    return static_cast<int>(std::ranges::max_element(axes, {}, &Axis::size) - axes);
  }

  /// Removes an axis and returns it; one of size 1 if there is none at that place.
  Axis take(int place) {
    if (place >= rank) return {};
    const Axis taken = axes[place];
    std::copy(axes + place + 1, axes + rank, axes + place);
    axes[--rank] = {};
    return taken;
  }
};

using Axis = BasicAxis<Offsets>;
using Axes = BasicAxes<Offsets, kMaxRank>;

/// How far apart in memory the neighbours along an axis lie, for choosing among axes.
inline std::uint64_t coarseness(const Axis& axis) {
  // Nothing is gained by running along a broadcast, unless an output does.
  const std::int64_t step = axis.step.x != 0 ? axis.step.x : axis.step.y;
  return step != 0 ? std::abs(step) : UINT64_MAX;
}

}  // namespace logitkit
