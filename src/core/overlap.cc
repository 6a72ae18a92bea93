#include "core/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/check.h"

namespace logitkit {
namespace {

__extension__ using Address = __int128;  // No sum of a pointer and an extent overflows it.

struct Extent {
  Address begin = 0;
  Address end = 0;
};

/// The bytes that a view spans. With a `period`, addresses count modulo that: axes that step by
/// whole periods drop out, and only `end` may lie past the first period.
Extent extent_of(const View& view, std::int64_t period = 0) {
  const Address first = reinterpret_cast<std::uintptr_t>(view.data);
  Extent extent{.begin = first, .end = first + size_of(view.dtype)};
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t step = view.strides[axis] * size_of(view.dtype);
    if (period != 0 && step % period == 0) continue;
    (step < 0 ? extent.begin : extent.end) += Address{step} * (view.shape[axis] - 1);
  }
  if (period == 0) return extent;
  const Address phase = (extent.begin % period + period) % period;
  return {.begin = phase, .end = phase + extent.end - extent.begin};
}

/// Whether `holds(period)` for the step along some axis of `view`.
template <class Predicate>
bool for_some_period(const View& view, Predicate holds) {
  return std::ranges::any_of(view.strides, [&](std::int64_t stride) {
    return stride != 0 && holds(std::abs(stride) * size_of(view.dtype));
  });
}

struct Listed {
  Extent extent;
  std::size_t place;
};

std::vector<Listed> sorted_extents(std::span<const MutableView> views, std::int64_t period) {
  std::vector<Listed> sorted;
  sorted.reserve(views.size());
  for (std::size_t place = 0; place < views.size(); ++place) {
    if (!is_empty(views[place])) sorted.push_back({extent_of(views[place], period), place});
  }
  std::ranges::sort(sorted, {}, [](const Listed& listed) { return listed.extent.begin; });
  return sorted;
}

bool meet(const Listed& first, const Listed& next) { return first.extent.end > next.extent.begin; }

}  // namespace

bool fits_in_memory(const View& view) {
  std::int64_t span = size_of(view.dtype);
  for (int axis = 0; axis < view.rank(); ++axis) {
    std::int64_t reach = 0;
    const int size = view.strides[axis] < 0 ? -size_of(view.dtype) : size_of(view.dtype);
    if (__builtin_mul_overflow(view.strides[axis], size, &reach) ||
        __builtin_mul_overflow(reach, view.shape[axis] - 1, &reach) ||
        __builtin_add_overflow(span, reach, &span)) {
      return false;
    }
  }
  return true;
}

bool are_apart(const View& a, const View& b) {
  if (a.device != b.device || is_empty(a) || is_empty(b)) return true;
  const auto are_disjoint = [&](std::int64_t period) {
    Extent first = extent_of(a, period);
    Extent next = extent_of(b, period);
    if (next.begin < first.begin) std::swap(first, next);
    return first.end <= next.begin && (period == 0 || next.end <= first.begin + period);
  };
  return are_disjoint(0) || for_some_period(a, are_disjoint) || for_some_period(b, are_disjoint);
}

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const MutableView> views,
                                                                bool may_repeat) {
  const std::vector<Listed> sorted = sorted_extents(views, 0);
  if (std::ranges::adjacent_find(sorted, meet) == sorted.end()) return std::nullopt;
  // Thousands of columns all meet, and would be slow to try pair by pair.
  const auto take_turns = [&](std::int64_t period) {
    const std::vector<Listed> phases = sorted_extents(views, period);
    return std::ranges::adjacent_find(phases, meet) == phases.end() &&
           phases.back().extent.end <= phases.front().extent.begin + period;
  };
  if (for_some_period(views[sorted.front().place], take_turns)) return std::nullopt;
  for (auto first = sorted.begin(); first != sorted.end(); ++first) {
    for (auto next = first + 1; next != sorted.end() && meet(*first, *next); ++next) {
      const View a = views[first->place];
      const View b = views[next->place];
      if (may_repeat && is_same_array(a, b)) break;  // `next` will meet all that `first` would.
      if (!are_apart(a, b)) return std::minmax(first->place, next->place);
    }
  }
  return std::nullopt;
}

}  // namespace logitkit
