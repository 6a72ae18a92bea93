#include "core/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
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
  const MutableView* view;
  Extent extent;
};

/// Sorts views by their extents, and cuts them into groups that share no byte with one another.
std::vector<std::span<Listed>> groups_of(std::span<Listed> listed, std::int64_t period) {
  for (Listed& each : listed) each.extent = extent_of(*each.view, period);
  std::ranges::sort(listed, {}, [](const Listed& each) { return each.extent.begin; });
  std::vector<std::span<Listed>> groups;
  auto first = listed.begin();
  Address end = first->extent.end;
  for (auto next = first + 1; next != listed.end(); ++next) {
    if (next->extent.begin >= end) groups.emplace_back(std::exchange(first, next), next);
    end = std::max(end, next->extent.end);
  }
  if (period != 0 && end > listed.front().extent.begin + period) return {listed};
  groups.emplace_back(first, listed.end());
  return groups;
}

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
  std::vector<Listed> all;
  for (const MutableView& view : views) {
    if (!is_empty(view)) all.push_back({&view, {}});
  }
  // Thousands of columns would be slow to try pair by pair, so they are first told apart by period.
  for (std::vector<std::span<Listed>> pending{all}; !pending.empty();) {
    const std::span<Listed> group = pending.back();
    pending.pop_back();
    const auto splits = [&](std::int64_t period) {
      const auto groups = groups_of(group, period);
      if (groups.size() > 1) pending.insert(pending.end(), groups.begin(), groups.end());
      return groups.size() > 1;
    };
    if (group.size() < 2 || splits(0) || for_some_period(*group[0].view, splits)) continue;
    for (auto first = group.begin(); first != group.end(); ++first) {
      const auto next = std::find_if(first + 1, group.end(), [&](const Listed& other) {
        return !are_apart(*first->view, *other.view);
      });
      // A repeat stands in for `first` against the rest.
      if (next != group.end() && !(may_repeat && is_same_array(*first->view, *next->view))) {
        return std::minmax<std::size_t>({static_cast<std::size_t>(first->view - views.data()),
                                         static_cast<std::size_t>(next->view - views.data())});
      }
    }
  }
  return std::nullopt;
}

}  // namespace logitkit
