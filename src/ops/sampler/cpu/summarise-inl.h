// The one pass over a row.
#if defined(LOGITKIT_SAMPLER_SUMMARISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_SUMMARISE_INL_H_
#undef LOGITKIT_SAMPLER_SUMMARISE_INL_H_
#else
#define LOGITKIT_SAMPLER_SUMMARISE_INL_H_
#endif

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

/// What a tile's summary has besides its greatest value.
enum class Sums : std::uint8_t { kNone, kWeights, kWeightsAndSurprise };

/// Sums a tile's weights, relative to its greatest value.
template <Sums kSums>
HWY_INLINE void sum_tile(const float* values, int tile, float scale, const Workspace& workspace) {
  const Weights weights =
      Weights::below(greater(workspace.tiles().values[tile], -kMaxFloat), scale);
  Floats sum = hn::Zero(kFloats);
  Floats surprise = hn::Zero(kFloats);
  const auto weight_at = [&](int offset) HWY_ATTR {
    const Floats log_weight = log_weights(load(values + offset), weights);
    const Floats weight = exp2_of_nonpositive(log_weight);
    if constexpr (kSums == Sums::kWeightsAndSurprise) {
      surprise = hn::NegMulAdd(weight, hn::Max(log_weight, splat(-100.0F)), surprise);
    }
    return weight;
  };
  HWY_UNROLL(8)
  for (int offset = 0; offset < kTileSize; offset += 2 * kLanes) {
    const Floats first = weight_at(offset);
    sum = hn::Add(sum, hn::Add(first, weight_at(offset + kLanes)));
  }
  workspace.tile_sums()[tile] = hn::ReduceSum(kFloats, sum);
  if (kSums == Sums::kWeightsAndSurprise)
    workspace.spare()[tile] = hn::ReduceSum(kFloats, surprise);
}

/// Summarises the tiles from `begin` to `end`. False if it saw NaN, which a vector maximum would
/// drop.
template <class T, Sums kSums>
HWY_NOINLINE bool summarise_tiles(RowValues& values, float scale, const Workspace& workspace,
                                  int begin, int end) {
  constexpr bool kHolds = kSums != Sums::kNone;
  float* const maxima = workspace.tiles().values;
  Lanes nan = hn::MaskFalse(kFloats);
  HWY_ALIGN float held[2][kTileSize];
  for (int tile = begin; tile < end; ++tile) {
    values.prefetch_after<T>(tile);
    Floats top = splat(-kInfinity);
    values.scan<T>(tile, [&](int offset, Floats a, Floats b) HWY_ATTR {
      nan = hn::Or(nan, hn::IsEitherNaN(a, b));
      top = hn::Max(top, hn::Max(a, b));
      if constexpr (kHolds) {
        hn::Store(a, kFloats, held[tile % 2] + offset);
        hn::Store(b, kFloats, held[tile % 2] + offset + kLanes);
      }
    });
    maxima[tile] = hn::ReduceMax(kFloats, top);
    // The sums run a tile behind, so that they never wait for a maximum.
    if (kHolds && tile > begin) sum_tile<kSums>(held[(tile - 1) % 2], tile - 1, scale, workspace);
  }
  if (kHolds && end > begin) sum_tile<kSums>(held[(end - 1) % 2], end - 1, scale, workspace);
  return hn::AllFalse(kFloats, nan);
}

inline bool summarise_tiles(const sampling::Row& row, RowValues& values, const Workspace& workspace,
                            int begin, int end, bool surprise = false) {
  const float scale = row.filters().scale;
  return dispatch_float(row.logits.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    if (surprise)
      return summarise_tiles<T, Sums::kWeightsAndSurprise>(values, scale, workspace, begin, end);
    return row.filters().needs_row_mass
               ? summarise_tiles<T, Sums::kWeights>(values, scale, workspace, begin, end)
               : summarise_tiles<T, Sums::kNone>(values, scale, workspace, begin, end);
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
