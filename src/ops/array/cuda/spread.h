#pragma once

// How a walk is spread over the GPU.
//
// A *group* is the neighbouring elements that one instruction loads. A block takes a tile, in which
// each axis has some *lanes* of threads. Along the *loop* axis a thread takes several *turns*, a
// fixed step apart, so it works out its place only once.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "ops/array/walk.h"

namespace logitkit::arrays::gpu {

inline constexpr int kThreads = 256;
inline constexpr int kWidestWord = 16;
inline constexpr int kSectorBytes = 32;

/// Of a word that is only moved: 32 or 64 bytes a thread keep memory busy.
LOGITKIT_RULE constexpr int turns_for(int word_bytes) {
  constexpr int kMostTurns = 16;
  return word_bytes == kWidestWord ? 4 : lesser(kMostTurns, greater(8, 32 / word_bytes));
}

/// The elements that a thread converts or adds, one by one or as two quads.
inline constexpr int kValues = 8;

struct SpreadAxis {
  Steps step;
  std::uint32_t tiles;
  std::uint16_t lanes;
  std::uint16_t last_size;  ///< Of the last tile.
  /// 65,535 over the threads that lie between its lanes, and over those that they span.
  std::uint16_t per_lane, per_span;
};

/// A table or a batch holds only the first `rank` axes.
struct Spread {
  Steps origin;
  std::int64_t realigned_bytes;  ///< Of a row, if it is moved as realign.cuh does; else 0.
  std::uint16_t threads;
  std::uint8_t rank, loop, turns, group;
  DType from_type, to_type;    ///< Equal, unless the bits change.
  SpreadAxis axes[kMostAxes];  ///< In the order of the blocks.

  [[nodiscard]] std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(this, 1)).first(offsetof(Spread, axes) + rank * sizeof(*axes));
  }
};

enum class Source : std::uint8_t { kRead, kNone };

/// The largest group, up to `most`, that is contiguous and aligned everywhere. `also` has the bits
/// of any other steps that the source takes, or if there is none the target.
int group_of(const Walk& walk, int most, Source source = Source::kRead, std::int64_t also = 0);

/// The same walk, a group at a time.
Walk grouped(Walk walk, int group);

/// Where the length of a long run is all that keeps `group(walk)` small: most of it, and its end.
template <class Group>
std::optional<std::pair<Walk, Walk>> cut_odd_end(const Walk& walk, Group group) {
  constexpr std::int64_t kLeastElements = 1 << 16;
  constexpr std::int64_t kLongRun = 1024;
  if (walk.axes[0].size < kLongRun || walk.count() < kLeastElements) return std::nullopt;
  Walk most = walk;
  most.axes[0].size &= -kWidestWord;
  if (group(most) == group(walk)) return std::nullopt;
  Walk end = walk;
  end.origin = walk.origin.plus(most.axes[0].size, walk.axes[0].step);
  end.axes[0].size -= most.axes[0].size;
  return std::pair(most, end);
}

/// Picks the tiles that take the fewest blocks and still read and write whole sectors.
class Spreader {
 public:
  static constexpr int kAnyAxis = -1;

  Spreader(const Walk& walk, int group, int turns, int loop = kAnyAxis);

  [[nodiscard]] unsigned blocks() const { return static_cast<unsigned>(best_.blocks); }

  /// For that walk, or another of its shape.
  [[nodiscard]] Spread spread(const Walk& walk) const;

 private:
  struct Choice {
    std::array<int, kMostAxes> lanes{};
    int loop = 0;
    std::int64_t blocks = INT64_MAX;
  };

  [[nodiscard]] Choice with_loop(const Walk& groups, int loop, bool is_forced) const;

  int group_;
  int turns_;
  int rank_ = 1;
  int first_lanes_ = kThreads;  ///< The most that the first axis may have.
  std::array<int, kMostAxes> lane_order_{};
  std::array<int, kMostAxes> block_order_{};
  Choice best_;
};

}  // namespace logitkit::arrays::gpu
