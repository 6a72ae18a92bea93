#pragma once

// A walk, cut into two-dimensional pieces that stay in the first cache.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/threads.h"
#include "ops/array/walk.h"

namespace logitkit::arrays::host {

inline constexpr std::int64_t kPanelBytes = 16 << 10;

/// A transposition needs long rows both ways.
inline constexpr std::int64_t kCrossedPanelBytes = 64 << 10;
inline constexpr std::int64_t kTaskBytes = 256 << 10;
inline constexpr std::int64_t kLineBytes = 64;
inline constexpr std::int64_t kBytesAhead = 2048;  // Of a stream, whose pages stop the hardware.

/// Asks for some bytes, a little while before they are needed.
inline void prefetch(std::int64_t first, std::int64_t bytes) {
  for (std::int64_t offset = 0; offset < bytes; offset += kLineBytes) {
    __builtin_prefetch(pointer_to(first + offset));
  }
}

/// What indices add to a source.
struct Shifts {
  const std::int64_t* indices = nullptr;  ///< Null is none.
  std::int64_t size = 0;                  ///< Added to a negative one.
  std::int64_t step = 1;

  LOGITKIT_RULE std::int64_t operator[](std::int64_t place) const {
    return (indices[place] + (indices[place] >> 63 & size)) * step;
  }
  explicit operator bool() const { return indices != nullptr; }
};

struct Panel {
  Steps at;
  Axis run;
  Axis lines;
  Shifts shifts = {};  ///< For each line, or if `shifts_run`, for each place in a run.
  bool shifts_run = false;

  [[nodiscard]] std::int64_t count() const { return run.size * lines.size; }

  /// Whether one side's elements lie end to end.
  [[nodiscard]] bool is_dense(std::int64_t Steps::* side, int size) const {
    return (run.size == 1 || run.step.*side == size) &&
           (lines.size == 1 || lines.step.*side == run.size * size) &&
           (side == &Steps::to || !shifts);
  }

  /// The same with one side in a buffer, end to end.
  [[nodiscard]] Panel with(std::int64_t Steps::* side, const void* buffer, int size) const {
    Panel panel = *this;
    panel.at.*side = address_of(buffer);
    panel.run.step.*side = size;
    panel.lines.step.*side = run.size * size;
    if (side == &Steps::from) panel.shifts = {};
    return panel;
  }

  /// From target to source.
  [[nodiscard]] Panel backward() const {
    return {at.backward(), {run.size, run.step.backward()}, {lines.size, lines.step.backward()}};
  }

  /// Makes the run the longer axis if it is short: a stride costs less than beginning afresh.
  void lengthen() {
    constexpr std::int64_t kShort = 8;
    if (run.size > kShort || lines.size <= run.size) return;
    std::swap(run, lines);
    shifts_run = !shifts_run;
  }
};

class Panels {
 public:
  /// Each has at most so many elements.
  Panels(const Walk& walk, std::int64_t most) : lines_(greater(walk.crossing(), 1)) {
    constexpr std::int64_t kFewElements = 64;
    constexpr std::int64_t kCrossedBytes = 256;  // Of each row of a transposition's source.
    const std::int64_t run = walk.axes[0].size;
    if (run * walk.axes[lines_].size < kFewElements) lines_ = greater(walk.longest(), 1);
    const std::int64_t lines = walk.axes[lines_].size;
    const std::int64_t least_height =
        walk.crossing() == lines_ ? lesser(lines, kCrossedBytes / size_of(walk.from_type)) : 1;
    width_ = lesser(run, greater<std::int64_t>(most / least_height, 1));
    // The panels across any finer axes share their cache lines.
    std::int64_t sharing = 1;
    for (int place = 1; place < lines_ && least_height == 1; ++place) {
      sharing *= walk.axes[place].size;
    }
    height_ = std::min({lines, most / width_, greater(most / width_ / sharing, kFewElements)});
    count_ = walk.count() / (run * lines) * divide_up(run, width_) * divide_up(lines, height_);
  }

  [[nodiscard]] std::int64_t count() const { return count_; }

  /// For that walk, or another of its shape.
  [[nodiscard]] Panel at(const Walk& walk, std::int64_t index) const {
    Panel panel{.at = walk.origin, .run = walk.axes[0], .lines = walk.axes[lines_]};
    for (int place = 0; place < walk.rank && count_ > 1; ++place) {
      Axis axis = walk.axes[place];
      std::int64_t size = place == 0 ? width_ : 1;
      if (place == lines_) size = height_;
      const std::int64_t pieces = divide_up(axis.size, size);
      const std::int64_t first = std::exchange(index, index / pieces) % pieces * size;
      panel.at = panel.at.plus(first, axis.step);
      axis.size = lesser(size, axis.size - first);
      if (place == 0) panel.run = axis;
      if (place == lines_) panel.lines = axis;
    }
    return panel;
  }

 private:
  int lines_;  ///< The place of that axis.
  std::int64_t width_ = 1;
  std::int64_t height_ = 1;
  std::int64_t count_ = 1;
};

/// Calls `visit(first, end)` for ranges of `count` items, on as many threads as the bytes repay.
template <class Visit>
void share_ranges(const Context& context, std::int64_t count, std::int64_t bytes, Visit visit) {
  constexpr std::int64_t kBytesAnElement = 8;  // Of the arithmetic that `threads_for` has in mind.
  const int threads = bytes > kTaskBytes ? threads_for(context, bytes / kBytesAnElement) : 1;
  if (threads == 1) {
    visit(0, count);
    return;
  }
  const std::int64_t each = divide_up(count, bytes / kTaskBytes);
  share_tasks(
      context, threads, divide_up(count, each), [] { return 0; },
      [&](int /*space*/, std::int64_t task) {
        visit(task * each, lesser(count, (task + 1) * each));
      });
}

}  // namespace logitkit::arrays::host
