#pragma once

// How a sweep is spread over the GPU.
//
// A *unit* is one line, or in a sweep across, 4 << `span_bits` neighbouring lines. Its runs are cut
// into *tiles*, and a *team* of 1 << `team_bits` threads takes a tile at a time, a patch each; in a
// sweep across there is a team for each four lines. From the lowest bit, a thread's number is its
// place in the span, its place in the team, and its *slot*: a unit and one of its `splits`.

#include <cstdint>
#include <optional>

#include "ops/reduce/sweep.h"

namespace logitkit::cuda {

inline constexpr int kSweepThreadBits = 8;
inline constexpr unsigned kSweepThreads = 1U << kSweepThreadBits;
inline constexpr int kWarpBits = 5;

/// What a reduction's kernel is compiled for. A plain sweep is all whole aligned quads, with no
/// outer axes or segments, so its kernel needs fewer registers.
enum class Form : std::uint8_t { kPlainRows, kAnyRows, kPlainColumns, kAnyColumns, kShortColumns };

struct FormTraits {
  bool across;
  bool plain;
  int quads;        ///< Of a patch.
  int blocks_each;  ///< That share a multiprocessor: the most at which none spills registers.
};

LOGITKIT_RULE constexpr FormTraits traits_of(Form form) {
  constexpr FormTraits kTraits[] = {{false, true, 4, 5},
                                    {false, false, 8, 3},
                                    {true, true, 8, 3},
                                    {true, false, 8, 2},
                                    {true, false, 2, 3}};
  return kTraits[static_cast<int>(form)];
}

Form reduction_form(const Sweep& sweep);

/// `blocks_each` for a kernel that merges in a cluster, which needs more registers.
LOGITKIT_RULE constexpr int clustered_blocks_each(Form form) {
  return traits_of(form).blocks_each - 1;
}

struct Tiling {
  int span_bits = 0;
  int team_bits = 0;
  unsigned splits = 1;  ///< Teams that share a unit, each taking every `splits`-th tile.
  /// If not 0, a unit's splits are the warps of a cluster of so many blocks, and merge there.
  unsigned cluster = 0;
  bool aligned = false;  ///< Whether all quads of `x` and `y` are contiguous and aligned.
  /// The first so many blocks fetch their first tiles into L2 while the prior kernel ends.
  unsigned early_blocks = 0;
  std::int64_t units = 0;
  std::int64_t units_in_lines = 0;  ///< Along `Sweep::lines`.
  unsigned tiles = 0;               ///< Of a unit.
  unsigned tiles_in_run = 0;
  unsigned segments = 1;
  int last_width = 0;  ///< Of a run's last tile.

  [[nodiscard]] unsigned blocks() const;
};

/// The least number of bits that count to `count`.
int bits_for(std::int64_t count);

/// With teams of at most 1 << `most_team_bits`, patches of `quads`, and no splits.
Tiling tile(const Sweep& sweep, int quads, int span_bits, int most_team_bits);

/// Splits units only if there are too few to keep the multiprocessors busy.
Tiling tile_reduction(const Sweep& sweep, Form form, int most_team_bits, int multiprocessors);

/// For rows that one launch of clusters can take in a turn or two, which spares them a second.
std::optional<Tiling> tile_in_clusters(const Sweep& sweep, Form form, int largest_cluster,
                                       int multiprocessors);

/// For a launch that merges what so many splits leave. Its units are lines.
Tiling tile_merge(const Sweep& sweep, unsigned splits);

/// Gives each tile a team of its own.
Tiling tile_map(const Sweep& sweep, int quads);

}  // namespace logitkit::cuda
