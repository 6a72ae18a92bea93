#pragma once

#include <cstddef>
#include <memory>

#include "math/bits.h"
#include "math/weights.h"
#include "ops/sampler/cpu/rows.h"
#include "ops/sampler/survey.h"

namespace logitkit::cpu {

/// Values beside their token ids. Both arrays have room for a whole vector past `size`.
struct TokenArray {
  float* values;
  int* ids;
  int size;
};

/// The tokens still in play: those of `tiles`, which is empty after top-k, and those of `list`.
struct Survivors {
  TokenArray tiles;
  TokenArray list;
  Key floor = kLowestFiniteKey;  ///< It keeps them, and no others.
};

/// One thread's scratch. An item is a tile (its greatest value and its first id) or a single token;
/// the tiles come first and the listed tokens straight after, so that one loop can serve both.
class Workspace {
 public:
  /// Room for a row's entries, and for a shortlist of k to fill before it is cut back.
  static int list_capacity(int entry_count, int k) {
    constexpr int kSpare = 2048;
    return k == 0 ? entry_count + kTileSize : entry_count + 2 * k + kSpare;
  }

  Workspace(int tiles, int list_capacity)
      : tiles_(tiles),
        items_(static_cast<std::size_t>(tiles) + list_capacity + kVectorPadding),
        floats_(std::make_unique_for_overwrite<float[]>(2 * items_ + tiles)),
        ids_(std::make_unique_for_overwrite<int[]>(items_)) {
    for (int tile = 0; tile < tiles; ++tile) ids_[tile] = tile * kTileSize;
  }

  [[nodiscard]] TokenArray tiles() const { return {floats_.get(), ids_.get(), tiles_}; }
  [[nodiscard]] TokenArray list(int size) const {
    return {floats_.get() + tiles_, ids_.get() + tiles_, size};
  }
  /// One float an item, for any passing use.
  [[nodiscard]] float* spare() const { return floats_.get() + items_; }
  /// The sum of each tile's weights, relative to its own greatest value.
  [[nodiscard]] float* tile_sums() const { return floats_.get() + 2 * items_; }

 private:
  static constexpr int kVectorPadding = 16;

  int tiles_;
  std::size_t items_;
  std::unique_ptr<float[]> floats_;
  std::unique_ptr<int[]> ids_;
};

/// One thread's scratch for a survey.
struct SurveySpace {
  SurveySpace(const sampling::SurveyCall& call, const Needs& needs)
      : main(sampling::tile_count(call.vocab_size),
             Workspace::list_capacity(needs.entries, needs.top_k)),
        aside(sampling::tile_count(call.vocab_size),
              call.needs_softmax() && needs.searches_whole_row && call.goal != sampling::Goal::kBeam
                  ? Workspace::list_capacity(call.vocab_size, call.top_count)
                  : Workspace::list_capacity(greater(needs.entries, needs.top_k), call.top_count)),
        walker(call, needs) {}

  Workspace main;
  Workspace aside;  ///< For the raw row, and for searches that use up their list.
  DraftWalker walker;
};

}  // namespace logitkit::cpu
