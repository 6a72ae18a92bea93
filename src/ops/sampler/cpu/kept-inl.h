// Stages 9 and 10 for a call that needs all that they keep, and not just a token.
#if defined(LOGITKIT_SAMPLER_KEPT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_KEPT_INL_H_
#undef LOGITKIT_SAMPLER_KEPT_INL_H_
#else
#define LOGITKIT_SAMPLER_KEPT_INL_H_
#endif

#include <cmath>

#include "ops/sampler/cpu/mass-inl.h"
#include "ops/sampler/nucleus.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

/// Extends `kept` by the tokens of `list`, which come next in order, while the mass before them is
/// under `limit`. It is a quickselect, whose pivots decide only its speed. It uses up the list.
inline sampling::Kept extend_nucleus(sampling::Kept kept, TokenArray list, Mass limit,
                                     Weights weights) {
  for (std::uint64_t random = 1; list.size > 0 && kept.mass < limit;) {
    random = random * 0x9E3779B97F4A7C15U + 1;
    const auto index = static_cast<int>((random >> 32) * list.size >> 32);
    const Key pivot = key_of(list.values[index], list.ids[index]);
    const Mass before = kept.mass + list_mass(list, Floor(pivot + 1), weights);
    if (before >= limit) {
      keep_from(pivot + 1, list);
      continue;
    }
    kept = {pivot,
            before + list_mass({list.values + index, list.ids + index, 1}, Floor(pivot), weights)};
    keep_under(pivot, list);
  }
  return kept;
}

/// Lists the survivors from `low` up that are under `high`. Neither may cut a tie among them.
HWY_NOINLINE inline TokenArray gather_band(RowValues& values, const Survivors& survivors, Key low,
                                           Key high, TokenArray band) {
  const Floor from(low);
  const auto add = [least = from.value, above = value_of(high)](
                       Floats x, Ints ids, TokenArray& to) LOGITKIT_INLINE_LAMBDA {
    append(hn::And(hn::Ge(x, splat(least)), hn::Lt(x, splat(above))), x, ids, to);
  };
  const TokenArray list = survivors.list;
  for (int index = 0; index < list.size; index += kLanes) {
    add(load_padded(list.values, index, list.size), hn::LoadU(kInts, list.ids + index), band);
  }
  for_each_kept(survivors.tiles, from, [&](int tile) HWY_ATTR {
    const float* opened = values.open(tile);
    TokenArray grown = band;
    HWY_UNROLL(4)
    for (int offset = 0; offset < kTileSize; offset += kLanes) {
      add(load(opened + offset), hn::Iota(kInts, tile * kTileSize + offset), grown);
    }
    band = grown;
    return true;
  });
  return band;
}

/// Guesses, from some of the tiles, the log weight under which the row has `tail` of its weight.
/// Those tokens are many and light, so a sample tells their sum well. `spare` has room for a row.
inline float guess_tail_edge(RowValues& values, int tiles, Weights weights, float tail,
                             float* spare) {
  constexpr int kSampledTiles = 16;
  constexpr int kRounds = 9;
  const int sampled = lesser(tiles, kSampledTiles);
  for (int index = 0; index < sampled; ++index) {
    const float* opened = values.open((2 * index + 1) * tiles / (2 * sampled));
    for (int offset = 0; offset < kTileSize; offset += kLanes) {
      store(weights_of(load(opened + offset), weights),
            spare + std::ptrdiff_t{index} * kTileSize + offset);
    }
  }
  const float wanted = tail * static_cast<float>(sampled) / static_cast<float>(tiles);
  float edge = -16;
  for (int round = 0; round < kRounds; ++round) {
    const Floats limit = splat(weight_from_log(edge));
    const auto under = [&](int index) LOGITKIT_INLINE_LAMBDA {
      return hn::IfThenElseZero(hn::Lt(load(spare + index), limit), load(spare + index));
    };
    Floats sum = hn::Zero(kFloats);
    for (int index = 0; index < sampled * kTileSize; index += 2 * kLanes) {
      sum = hn::Add(sum, hn::Add(under(index), under(index + kLanes)));
    }
    edge += std::ldexp(hn::ReduceSum(kFloats, sum) < wanted ? 8.0F : -8.0F, -round);
  }
  return edge;
}

/// `aside` has room for all the survivors, if there is a top-p.
inline sampling::Kept find_kept(const sampling::Method& filters, float max, RowValues& values,
                                const Survivors& survivors, Weigher& weigher,
                                const Workspace& aside) {
  if (filters.greedy) return {survivors.floor, mass_of(1)};
  const Key floor = greater(survivors.floor, min_p_floor(max, filters.temperature, filters.min_p));
  if (filters.top_p == 1) {
    return {floor, floor == survivors.floor ? weigher.total(survivors)
                                            : weigher.from(survivors, Floor(floor))};
  }
  // Bands of falling weight are kept whole, until one holds the end of the nucleus.
  constexpr float kFirstBand = -7;
  constexpr float kBandWidth = 3;
  constexpr float kLastBand = -25;
  constexpr float kFlatRowWeight = 8;  // In all, with the first token's as 1.
  const Mass total = weigher.total(survivors);
  const Mass limit = nucleus_limit(total, filters.top_p);
  const auto floor_of = [&](float log_weight) {
    return greater(floor,
                   lesser(floor_at(max), floor_at_log_weight(weigher.weights(), log_weight)));
  };
  sampling::Kept kept{floor_at(just_above(max)), 0};
  float band = survivors.tiles.size > 0 ? kFirstBand : kLastBand;
  if (survivors.tiles.size > 0 && total >= mass_of(kFlatRowWeight)) {
    // A flat row's nucleus is long, so all of it but a narrow band is only weighed.
    constexpr float kGuessError = 0.25F;
    const float guess = guess_tail_edge(values, survivors.tiles.size, weigher.weights(),
                                        weight_of(total - lesser(limit, total)), aside.spare());
    const Key high = floor_of(guess + kGuessError);
    if (const Mass above = weigher.from(survivors, Floor(high), limit); above < limit) {
      kept = {high, above};
      band = guess - kGuessError;
    }
  }
  for (; kept.floor > floor; band -= kBandWidth) {
    const Key low = band > kLastBand ? floor_of(band) : floor;
    const TokenArray list = gather_band(values, survivors, low, kept.floor, aside.list(0));
    const Mass mass = kept.mass + list_mass(list, Floor(low), weigher.weights());
    if (mass >= limit) return extend_nucleus(kept, list, limit, weigher.weights());
    kept = {low, mass};
  }
  return kept;
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
