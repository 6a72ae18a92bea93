#include "ops/reduce/cuda/tiling.h"

#include <algorithm>
#include <bit>

#include "core/check.h"
#include "cuda/quad.h"

namespace logitkit::cuda {
namespace {

constexpr unsigned kFewTiles = 3;  // One team takes them in less time than a split would cost.

bool is_aligned(const Sweep& sweep, const Operand& operand, std::int64_t Offsets::* member) {
  if (operand.data == nullptr) return true;
  const Axis& along = sweep.across ? sweep.lines : sweep.run;
  std::int64_t steps = (sweep.across ? sweep.run : sweep.lines).step.*member;
  for (const Axes* axes : {&sweep.outer, &sweep.segments}) {
    for (int axis = 0; axis < axes->rank; ++axis) steps |= axes->axes[axis].step.*member;
  }
  return along.step.*member == 1 && steps % kQuad == 0 &&
         reinterpret_cast<std::uintptr_t>(operand.data) %
                 (std::uintptr_t{kQuad} * size_of(operand.dtype)) ==
             0;
}

bool is_aligned(const Sweep& sweep) {
  return is_aligned(sweep, sweep.x, &Offsets::x) && is_aligned(sweep, sweep.y, &Offsets::y);
}

/// A warp's width of quads, unless there are fewer lines.
int widest_span(const Sweep& sweep) {
  return sweep.across
             ? std::min(bits_for(divide_up<std::int64_t>(sweep.lines.size, kQuad)), kWarpBits)
             : 0;
}

}  // namespace

int bits_for(std::int64_t count) { return std::bit_width(std::max<std::uint64_t>(count, 1) - 1); }

unsigned Tiling::blocks() const {
  // The limit on elements keeps this within a grid: a block takes over 2^9 or writes over 2^7.
  return static_cast<unsigned>(
      divide_up(units * splits, std::int64_t{kSweepThreads >> (span_bits + team_bits)}));
}

Tiling tile(const Sweep& sweep, int quads, int span_bits, int most_team_bits) {
  const std::int64_t length = sweep.across ? quads : quads * kQuad;
  Tiling tiling;
  tiling.span_bits = span_bits;
  tiling.team_bits = std::min(bits_for(divide_up(sweep.run.size, length)), most_team_bits);
  tiling.aligned = is_aligned(sweep);
  // More would only queue before the prior kernel's own last loads.
  constexpr int kEarlyBytes = 4 << 20;
  tiling.early_blocks = kEarlyBytes / (kQuad * quads * kSweepThreads * size_of(sweep.x.dtype));
  tiling.units_in_lines =
      divide_up<std::int64_t>(sweep.lines.size, sweep.across ? kQuad << span_bits : 1);
  tiling.units = tiling.units_in_lines * sweep.outer.count();
  const std::int64_t width = length << tiling.team_bits;
  const std::int64_t tiles_in_run = divide_up(sweep.run.size, width);
  if (tiles_in_run * sweep.segments.count() > INT32_MAX) {
    fail(Error::Kind::kValue, "CUDA",
         "the reduced axes must make at most 2^31 contiguous pieces, got ",
         tiles_in_run * sweep.segments.count());
  }
  tiling.tiles_in_run = static_cast<unsigned>(tiles_in_run);
  tiling.segments = static_cast<unsigned>(sweep.segments.count());
  tiling.tiles = tiling.tiles_in_run * tiling.segments;
  tiling.last_width = static_cast<int>(sweep.run.size - (tiles_in_run - 1) * width);
  return tiling;
}

Form reduction_form(const Sweep& sweep) {
  const bool plain = is_aligned(sweep) && sweep.outer.rank == 0 && sweep.segments.rank == 0 &&
                     (sweep.across ? sweep.lines : sweep.run).size % kQuad == 0;
  if (!sweep.across) return plain ? Form::kPlainRows : Form::kAnyRows;
  if (sweep.run.size <= traits_of(Form::kShortColumns).quads) return Form::kShortColumns;
  return plain ? Form::kPlainColumns : Form::kAnyColumns;
}

Tiling tile_reduction(const Sweep& sweep, Form form, int most_team_bits, int multiprocessors) {
  constexpr int kNarrowestSpan = 3;  // Two sectors of 16-bit elements.
  const std::int64_t running = std::int64_t{traits_of(form).blocks_each} * multiprocessors;
  for (int span_bits = widest_span(sweep);; --span_bits) {
    Tiling tiling = tile(sweep, traits_of(form).quads, span_bits,
                         std::min(kSweepThreadBits - span_bits, most_team_bits));
    const std::int64_t teams = running << (kSweepThreadBits - span_bits - tiling.team_bits);
    const std::int64_t wanted = teams / std::max<std::int64_t>(tiling.units, 1);
    if (tiling.tiles <= kFewTiles || wanted <= 1) return tiling;
    // One block merges a line's splits, so only much work repays very many.
    const auto most_splits = std::clamp<std::int64_t>(tiling.tiles / 32, 4096, 32768);
    const auto tiles_each =
        divide_up<std::int64_t>(tiling.tiles, std::min(wanted, most_splits >> span_bits));
    tiling.splits = static_cast<unsigned>(divide_up<std::int64_t>(tiling.tiles, tiles_each));
    // A narrower span has larger teams, and leaves each member less to merge.
    if (span_bits <= kNarrowestSpan || tiling.splits <= 1U << tiling.team_bits) return tiling;
  }
}

std::optional<Tiling> tile_in_clusters(const Sweep& sweep, Form form, int largest_cluster,
                                       int multiprocessors) {
  constexpr unsigned kWarps = kSweepThreads >> kWarpBits;
  constexpr unsigned kMostTurns = 2;
  Tiling tiling = tile(sweep, traits_of(form).quads, 0, kWarpBits);
  if (tiling.tiles <= kFewTiles || tiling.team_bits != kWarpBits) return std::nullopt;
  const std::uint64_t affordable =
      std::int64_t{clustered_blocks_each(form)} * multiprocessors / tiling.units;
  tiling.cluster = static_cast<unsigned>(std::min<std::uint64_t>(
      {std::bit_floor(affordable), std::bit_ceil(divide_up(tiling.tiles, kWarps)),
       static_cast<unsigned>(largest_cluster)}));
  tiling.splits = tiling.cluster * kWarps;
  return tiling.tiles <= kMostTurns * tiling.splits ? std::optional(tiling) : std::nullopt;
}

Tiling tile_merge(const Sweep& sweep, unsigned splits) {
  constexpr unsigned kEach = 4;
  Tiling tiling;
  tiling.team_bits =
      std::min(bits_for(splits), splits <= kEach << kWarpBits ? kWarpBits : kSweepThreadBits);
  tiling.units_in_lines = sweep.lines.size;
  tiling.units = sweep.lines.size * sweep.outer.count();
  return tiling;
}

Tiling tile_map(const Sweep& sweep, int quads) {
  const int span_bits = widest_span(sweep);
  Tiling tiling = tile(sweep, quads, span_bits, kSweepThreadBits - span_bits);
  tiling.splits = tiling.tiles;
  return tiling;
}

}  // namespace logitkit::cuda
