// The one pass over a row.
#if defined(LOGITKIT_SAMPLER_SUMMARISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_SUMMARISE_INL_H_
#undef LOGITKIT_SAMPLER_SUMMARISE_INL_H_
#else
#define LOGITKIT_SAMPLER_SUMMARISE_INL_H_
#endif

#include <span>
#include <utility>

#include "math/weights.h"
#include "ops/sampler/cpu/row_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

HWY_INLINE Floats log_weights(Floats x, Weights weights) {
  return hn::Mul(hn::MulSub(x, splat(0.5F), splat(weights.half_max)), splat(weights.scale));
}

HWY_INLINE Floats weights_of(Floats x, Weights weights) {
  return exp2_of_nonpositive(log_weights(x, weights));
}

/// Finds tiles' greatest values, and notes any NaN, which a vector maximum would drop.
class TileMaxima {
 public:
  // An implicit constructor would lack the instruction set.
  HWY_INLINE TileMaxima() : top_(splat(-kInfinity)), nan_(hn::MaskFalse(kFloats)) {}

  HWY_INLINE void add(Floats a, Floats b) {
    nan_ = hn::Or(nan_, hn::IsEitherNaN(a, b));
    top_ = hn::Max(top_, hn::Max(a, b));
  }

  /// Ends a tile.
  HWY_INLINE float take() {
    const float max = hn::ReduceMax(kFloats, top_);
    top_ = splat(-kInfinity);
    return max;
  }

  [[nodiscard]] HWY_INLINE bool is_clean() const { return hn::AllFalse(kFloats, nan_); }

 private:
  Floats top_;
  Lanes nan_;
};

enum class Sums : std::uint8_t {
  kWeights,
  kWeightsAndSurprise,
  kStoredWeights,  ///< The weights of each whole tile are also written out.
};

/// Sums a tile's weights, relative to its greatest value.
template <Sums kSums>
class TileSum {
 public:
  HWY_INLINE TileSum(float max, float scale)
      : weights_(Weights::below(greater(max, -kMaxFloat), scale)) {}

  HWY_INLINE void add(Floats x, float* stored) {
    const Floats log_weight = at_least(log_weights(x, weights_), kLeastExponent);
    const Power weight = exp2_in_range(log_weight);
    sum_ = hn::MulAdd(weight.fraction, weight.whole, sum_);
    if constexpr (kSums == Sums::kStoredWeights) store(weight.value(), stored);
    if constexpr (kSums == Sums::kWeightsAndSurprise) {
      surprise_ = hn::NegMulAdd(weight.value(), log_weight, surprise_);
    }
  }

  HWY_INLINE void write(const Workspace& workspace, int tile) const {
    workspace.tile_sums()[tile] = hn::ReduceSum(kFloats, sum_);
    if constexpr (kSums == Sums::kWeightsAndSurprise) {
      workspace.spare()[tile] = hn::ReduceSum(kFloats, surprise_);
    }
  }

 private:
  Weights weights_;
  Floats sum_ = hn::Zero(kFloats);
  Floats surprise_ = hn::Zero(kFloats);
};

/// Finds the greatest values of the tiles from `begin` to `end`. False if it saw NaN.
template <class T>
HWY_NOINLINE bool scan_tiles(RowValues& values, const Workspace& workspace, int begin, int end) {
  float* const maxima = workspace.tiles().values;
  TileMaxima tops;
  values.stream<T>(begin, end, [&](int tile, auto vectors) LOGITKIT_INLINE_LAMBDA {
    HWY_UNROLL(8)
    for (int offset = 0; offset < kTileSize; offset += 2 * kLanes) {
      tops.add(vectors[offset], vectors[offset + kLanes]);
    }
    maxima[tile] = tops.take();
  });
  return tops.is_clean();
}

/// The same, with their sums. A tile is summed while a later one is read: the arithmetic then hides
/// the wait for memory, and never waits for the tile's maximum.
template <class T, Sums kSums>
HWY_NOINLINE bool sum_tiles(RowValues& values, float scale, const Workspace& workspace, int begin,
                            int end, std::span<float> weights = {}) {
  constexpr int kLag = 2;
  HWY_ALIGN float held[kLag][kTileSize] = {};
  HWY_ALIGN float discarded[kTileSize];
  const auto held_for = [&](unsigned tile) { return held[tile % kLag]; };
  const auto weights_for = [&](std::ptrdiff_t tile) {
    const bool fits = tile >= 0 && tile < std::ssize(weights) / kTileSize;
    return fits ? weights.data() + tile * kTileSize : discarded;
  };
  float* const maxima = workspace.tiles().values;
  TileMaxima tops;
  values.stream<T>(begin, end, [&](int tile, auto vectors) LOGITKIT_INLINE_LAMBDA {
    // The first few sums are of nothing, and are written over later.
    TileSum<kSums> sum(tile >= begin + kLag ? maxima[tile - kLag] : 0, scale);
    float* const earlier = held_for(tile);
    float* const stored = weights_for(tile - kLag);
    const float* const ahead = weights_for(tile);
    const auto take = [&](int offset) LOGITKIT_INLINE_LAMBDA {
      if (kSums == Sums::kStoredWeights) prefetch_line(ahead, offset);
      const Floats x = vectors[offset];
      sum.add(load(earlier + offset), stored + offset);
      store(x, earlier + offset);
      return x;
    };
    // Unrolled whole, GCC puts all the loads first, and spills.
    HWY_UNROLL(2)
    for (int offset = 0; offset < kTileSize; offset += 2 * kLanes) {
      const Floats first = take(offset);
      tops.add(first, take(offset + kLanes));
    }
    maxima[tile] = tops.take();
    sum.write(workspace, greater(tile - kLag, begin));
  });
  for (int tile = greater(begin, end - kLag); tile < end; ++tile) {
    TileSum<kSums> sum(maxima[tile], scale);
    for (int offset = 0; offset < kTileSize; offset += kLanes) {
      sum.add(load(held_for(tile) + offset), weights_for(tile) + offset);
    }
    sum.write(workspace, tile);
  }
  return tops.is_clean();
}

inline bool summarise_tiles(const sampling::Row& row, RowValues& values, const Workspace& workspace,
                            int begin, int end, bool surprise = false) {
  const float scale = row.filters().scale;
  return dispatch_float(row.logits.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    if (surprise) {
      return sum_tiles<T, Sums::kWeightsAndSurprise>(values, scale, workspace, begin, end);
    }
    return row.filters().needs_row_mass
               ? sum_tiles<T, Sums::kWeights>(values, scale, workspace, begin, end)
               : scan_tiles<T>(values, workspace, begin, end);
  });
}

/// Lists the row's entries after its tiles, which has brought their logits into the cache. Returns
/// the greatest value of all, or +inf if any is NaN.
inline float summarise_entries(const sampling::Row& row, const RowValues& values,
                               const Workspace& workspace, bool clean) {
  const TokenArray list = workspace.list(row.entry_count);
  values.read_entries(list, workspace.spare());
  for (int index = 0; index < list.size; index += kLanes) {
    clean &= hn::AllFalse(kFloats, hn::IsNaN(load_padded(list.values, index, list.size)));
  }
  const TokenArray tiles = workspace.tiles();
  return clean ? max_of(tiles.values, tiles.size + list.size) : kInfinity;
}

/// Fills the workspace's tiles and list, and returns as `summarise_entries` does. With `surprise`,
/// which is for a row with no entries, each tile's is left in the workspace's spare.
inline float summarise(const sampling::Row& row, RowValues& values, const Workspace& workspace,
                       bool surprise = false) {
  const bool clean = summarise_tiles(row, values, workspace, 0, workspace.tiles().size, surprise);
  return summarise_entries(row, values, workspace, clean);
}

/// Summarises two readings of the same logits, taking turns on pieces that stay in the first cache.
inline std::pair<float, float> summarise_both(const sampling::Row& row, RowValues& values,
                                              const Workspace& workspace,
                                              const sampling::Row& other_row,
                                              RowValues& other_values,
                                              const Workspace& other_workspace) {
  constexpr int kPiece = 16;
  const int tiles = workspace.tiles().size;
  bool clean = true;
  bool other_clean = true;
  for (int begin = 0; begin < tiles; begin += kPiece) {
    const int end = lesser(begin + kPiece, tiles);
    other_clean &= summarise_tiles(other_row, other_values, other_workspace, begin, end);
    clean &= summarise_tiles(row, values, workspace, begin, end);
  }
  return {summarise_entries(row, values, workspace, clean),
          summarise_entries(other_row, other_values, other_workspace, other_clean)};
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
