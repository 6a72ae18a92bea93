// Stages 9 and 10 for a call that needs all that they keep, and not just a token.
#if defined(LOGITKIT_SAMPLER_KEPT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_KEPT_INL_H_
#undef LOGITKIT_SAMPLER_KEPT_INL_H_
#else
#define LOGITKIT_SAMPLER_KEPT_INL_H_
#endif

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

/// Lists the survivors from `low` up that are under `high`.
inline TokenArray gather_band(RowValues& values, const Survivors& survivors, Key low, Key high,
                              TokenArray band) {
  const Floor from(low);
  const Floor above(high);
  const auto add = [&](Floats x, Ints ids, TokenArray& to) HWY_ATTR {
    append(hn::AndNot(kept_by(above, x, ids), kept_by(from, x, ids)), x, ids, to);
  };
  const TokenArray list = survivors.list;
  for (int index = 0; index < list.size; index += kLanes) {
    add(load_padded(list.values, index, list.size), hn::LoadU(kInts, list.ids + index), band);
  }
  for_each_kept(survivors.tiles, from, [&](int tile) HWY_ATTR {
    const float* opened = values.open(tile);
    TokenArray grown = band;
    for (int offset = 0; offset < kTileSize; offset += kLanes) {
      add(load(opened + offset), hn::Iota(kInts, tile * kTileSize + offset), grown);
    }
    band = grown;
    return true;
  });
  return band;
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
  constexpr int kFirstBand = -7;
  constexpr int kBandWidth = 3;
  constexpr int kLastBand = -25;
  const Mass limit = nucleus_limit(weigher.total(survivors), filters.top_p);
  sampling::Kept kept{ceiling_at(max) + 1, 0};
  for (int band = survivors.tiles.size > 0 ? kFirstBand : kLastBand; kept.floor > floor;
       band -= kBandWidth) {
    const Key edge =
        lesser(floor_at(max), floor_at_log_weight(weigher.weights(), static_cast<float>(band)));
    const Key low = band > kLastBand ? greater(floor, edge) : floor;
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
