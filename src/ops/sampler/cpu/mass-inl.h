// Sums of mass over the tokens still in play.
#if defined(LOGITKIT_SAMPLER_MASS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_MASS_INL_H_
#undef LOGITKIT_SAMPLER_MASS_INL_H_
#else
#define LOGITKIT_SAMPLER_MASS_INL_H_
#endif

#include <limits>

#include "ops/sampler/cpu/summarise-inl.h"
#include "ops/sampler/cpu/top_k-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

HWY_INLINE Mass sum_masses(const float* weights, int count) {
  Mass sum = 0;
  for (int index = 0; index < count; ++index) sum += mass_of(weights[index]);
  return sum;
}

/// The mass of the tokens that `floor` keeps. Each is rounded by itself, since the list's order
/// must not matter: as `mass_of` does, but in two halves that fit 32-bit lanes.
inline Mass list_mass(TokenArray list, Floor floor, Weights weights) {
  constexpr int kHalfBits = 20;
  constexpr int kRun = 1024;  // So many halves cannot overflow.
  const Floats unit = splat(1 << kHalfBits);
  Mass mass = 0;
  for (int first = 0; first < list.size; first += kRun) {
    Ints high = hn::Zero(kInts);
    Ints low = hn::Zero(kInts);
    for (int index = first; index < lesser(first + kRun, list.size); index += kLanes) {
      const Floats x = load_padded(list.values, index, list.size);
      const Lanes kept = kept_by(floor, x, hn::LoadU(kInts, list.ids + index));
      const Floats scaled = hn::IfThenElseZero(kept, hn::Mul(weights_of(x, weights), unit));
      const Ints whole = hn::ConvertInRangeTo(kInts, scaled);
      const Floats fraction = hn::Sub(scaled, hn::ConvertTo(kFloats, whole));
      high = hn::Add(high, whole);
      low = hn::Add(low, hn::ConvertInRangeTo(kInts, hn::Mul(fraction, unit)));
    }
    mass +=
        (static_cast<Mass>(hn::ReduceSum(kInts, high)) << kHalfBits) + hn::ReduceSum(kInts, low);
  }
  return mass;
}

/// Weighs the survivors of a summarised row.
class Weigher {
 public:
  Weigher(RowValues& values, const Workspace& workspace, Weights weights)
      : values_(values), workspace_(workspace), weights_(weights) {}

  [[nodiscard]] Weights weights() const { return weights_; }

  /// Any tiles have their sums. The first call turns those into weights relative to the row's
  /// greatest value, and needs the whole list.
  Mass total(const Survivors& survivors) {
    if (total_ != 0) return total_;
    const TokenArray tiles = survivors.tiles;
    float* const sums = workspace_.tile_sums();
    for (int tile = 0; tile < tiles.size; tile += kLanes) {
      const auto count = static_cast<size_t>(tiles.size - tile);
      const Floats top = weights_of(load_padded(tiles.values, tile, tiles.size), weights_);
      hn::StoreN(hn::Mul(top, hn::LoadN(kFloats, sums + tile, count)), kFloats, sums + tile, count);
    }
    total_ =
        sum_masses(sums, tiles.size) + list_mass(survivors.list, Floor(kLowestFiniteKey), weights_);
    return total_;
  }

  /// After `total`: the mass of the tiles that lie wholly under `value`.
  [[nodiscard]] Mass tiles_under(TokenArray tiles, float value) const {
    float* const under = workspace_.spare();
    const float* const sums = workspace_.tile_sums();
    for (int tile = 0; tile < tiles.size; ++tile) {
      const float sum = sums[tile];
      under[tile] = tiles.values[tile] < value ? sum : 0.0F;
    }
    return sum_masses(under, tiles.size);
  }

  /// The mass from `floor` up, or any that is at least `enough`.
  Mass from(const Survivors& survivors, Floor floor,
            Mass enough = std::numeric_limits<Mass>::max()) {
    Mass mass = list_mass(survivors.list, floor, weights_);
    for_each_kept(survivors.tiles, floor, [&](int tile) HWY_ATTR {
      mass += tile_mass(tile, floor);
      return mass < enough;
    });
    return mass;
  }

 private:
  Mass tile_mass(int tile, Floor floor) {
    const float* opened = values_.open(tile);
    Floats sum = hn::Zero(kFloats);
    const auto add_kept = [&](auto keeps) LOGITKIT_INLINE_LAMBDA {
      HWY_UNROLL(2)
      for (int offset = 0; offset < kTileSize; offset += kLanes) {
        const Floats x = load(opened + offset);
        sum = hn::Add(sum, hn::IfThenElseZero(keeps(x, offset), weights_of(x, weights_)));
      }
    };
    // Only in the tile where a tie is cut do ids matter.
    const int first = tile * kTileSize;
    if (tile == tile_of(floor.last_tied)) {
      add_kept([=](Floats x, int offset) LOGITKIT_INLINE_LAMBDA {
        return kept_by(floor, x, hn::Iota(kInts, first + offset));
      });
    } else {
      const float least = first < floor.last_tied ? floor.value : just_above(floor.value);
      add_kept([=](Floats x, int) LOGITKIT_INLINE_LAMBDA { return hn::Ge(x, splat(least)); });
    }
    return mass_of(hn::ReduceSum(kFloats, sum));
  }

  RowValues& values_;
  const Workspace& workspace_;
  Weights weights_;
  Mass total_ = 0;
};

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
