#include "core/axes.h"

#include <algorithm>
#include <cstdlib>

namespace logitkit {

std::uint64_t coarseness(const Axis& axis) {
  // Nothing is gained by running along a broadcast, unless an output does.
  const std::int64_t step = axis.step.x != 0 ? axis.step.x : axis.step.y;
  return step != 0 ? std::abs(step) : UINT64_MAX;
}

std::int64_t Axes::count() const {
  std::int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= axes[axis].size;
  return count;
}

void Axes::add(const Axis& axis) {
  if (axis.size == 1) return;
  int place = rank++;
  for (; place > 0 && coarseness(axes[place - 1]) > coarseness(axis); --place) {
    axes[place] = axes[place - 1];
  }
  axes[place] = axis;
}

void Axes::fold() {
  for (int place = 1; place < rank;) {
    Axis& finer = axes[place - 1];
    if (Offsets{}.plus(finer.size, finer.step) == axes[place].step) {
      finer.size *= take(place).size;
    } else {
      ++place;
    }
  }
}

int Axes::longest() const {
  return static_cast<int>(std::ranges::max_element(axes, {}, &Axis::size) - axes);
}

Axis Axes::take(int place) {
  if (place >= rank) return {};
  const Axis taken = axes[place];
  std::copy(axes + place + 1, axes + rank, axes + place);
  axes[--rank] = {};
  return taken;
}

}  // namespace logitkit
