#pragma once

// The copy of one walk, or of many.

#include <algorithm>
#include <vector>

#include "ops/array/cpu/mover.h"
#include "ops/array/weave.h"

namespace logitkit::arrays::host {

/// Goes down the rows once for all the walks, so that each cache line is fetched once.
class Loom {
 public:
  explicit Loom(std::span<const Walk* const> walks) : walks_(walks), rows_(rows_of(*walks[0])) {
    constexpr std::int64_t kLeastRows = 64;  // So many of any narrow walk fit a mover's buffer.
    const int size = size_of(walks[0]->to_type);
    std::int64_t columns = 0;
    std::int64_t last = INT64_MIN;
    bool are_alike = true;
    for (const Walk* walk : walks) {
      const Axis own = columns_of(*walk);
      columns += own.size;
      first_ = lesser(first_, walk->origin.to);
      last = greater(last, walk->origin.plus(own.size - 1, own.step).to);
      are_alike &= rows_of(*walk).step.to == rows_.step.to && own.step.to >= 0;
    }
    row_bytes_ = columns * size;
    const auto widest =
        greater<std::int64_t>(columns * greater(size, size_of(walks[0]->from_type)), 1);
    height_ = greater(kPanelBytes / (fetches_ahead() ? 4 : 1) / widest, kLeastRows);
    const bool is_dense =
        are_alike && rows_.step.to == row_bytes_ && last == first_ + row_bytes_ - size;
    streams_ =
        is_dense && height_ * row_bytes_ <= kPanelBytes && should_stream(rows_.size * row_bytes_);
  }

  void run(const Context& context) const {
    const auto move_blocks = [&](std::int64_t block, std::int64_t end) {
      Mover mover(false);
      for (; block < end; ++block) move_rows(mover, block * height_);
      if (streams_) mover.kernel.fence();
    };
    share_ranges(context, divide_up(rows_.size, height_), rows_.size * row_bytes_, move_blocks);
  }

 private:
  /// The hardware follows only a few streams.
  [[nodiscard]] bool fetches_ahead() const { return walks_.size() > 4; }

  void move_rows(Mover& mover, std::int64_t row) const {
    alignas(kLineBytes) std::byte joined[kPanelBytes];
    const std::int64_t count = lesser(height_, rows_.size - row);
    const Steps block{.from = address_of(joined), .to = first_ + row * row_bytes_};
    for (const Walk* walk : walks_) {
      const Axis across = columns_of(*walk);
      const Axis down{count, rows_of(*walk).step};
      Steps at = walk->origin.plus(row, down.step);
      if (streams_) at.to += block.from - block.to;
      if (fetches_ahead() && down.step.from == across.size * size_of(walk->from_type)) {
        prefetch(at.plus(height_, down.step).from, count * down.step.from);
      }
      mover.move(walk->rank == 2 ? Panel{at, across, down} : Panel{at, down, {}}, *walk);
    }
    if (streams_) {
      mover.kernel.copy({block, {count * row_bytes_, {.from = 1, .to = 1}}, {}}, 1, true);
    }
  }

  std::span<const Walk* const> walks_;
  Axis rows_;
  std::int64_t first_ = INT64_MAX;  ///< The lowest address in the targets' first row.
  std::int64_t row_bytes_ = 0;      ///< Of all the targets.
  std::int64_t height_ = 0;         ///< Of a block.
  bool streams_ = false;  ///< Whether the targets make whole rows, which are joined in a buffer.
};

/// A walk over a few narrow pieces of each row, as a walk for each piece; or else none.
inline std::vector<Walk> strands_of(const Walk& walk) {
  constexpr std::int64_t kMostStrands = 8;
  if (walk.rank != 3 || walk.axes[1].size > kMostStrands) return {};
  Walk strand = walk;
  const Axis pieces = strand.take(1);
  std::vector<Walk> strands(is_narrow(strand) ? pieces.size : 0, strand);
  for (std::int64_t place = 0; Walk& each : strands) {
    each.origin = walk.origin.plus(place++, pieces.step);
  }
  return strands;
}

inline void move_in_turn(const Context& context, std::span<const Walk* const> walks) {
  struct Cut {
    Panels panels;
    std::int64_t end;  ///< Counting all panels so far.
  };
  std::vector<Cut> cuts;
  cuts.reserve(walks.size());
  std::int64_t count = 0;
  std::int64_t bytes = 0;
  for (const Walk* walk : walks) {
    const Panels panels(*walk, panel_elements(*walk));
    count += panels.count();
    bytes += walk->count() * size_of(walk->to_type);
    cuts.push_back({panels, count});
  }
  share_ranges(context, count, bytes, [&](std::int64_t first, std::int64_t end) {
    Mover mover(should_stream(bytes));
    for (auto cut = std::ranges::upper_bound(cuts, first, {}, &Cut::end); first < end; ++first) {
      if (first == cut->end) ++cut;
      const Walk& walk = *walks[cut - cuts.begin()];
      mover.move(cut->panels.at(walk, first - cut->end + cut->panels.count()), walk);
    }
  });
}

inline void move(const Context& context, std::span<const Walk> walks) {
  const std::vector<Walk> strands = walks.size() == 1 ? strands_of(walks[0]) : std::vector<Walk>();
  if (!strands.empty()) walks = strands;
  if (walks.size() == 1) {
    for_each_panel(context, walks[0], panel_elements(walks[0]), true,
                   [&](Mover& mover, const Panel& panel) { mover.move(panel, walks[0]); });
    return;
  }
  const auto [woven, others] = sort_out(walks);
  if (!woven.empty()) Loom(woven).run(context);
  move_in_turn(context, others);
}

}  // namespace logitkit::arrays::host
