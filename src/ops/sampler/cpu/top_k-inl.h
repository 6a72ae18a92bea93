// Stage 8: the first k tokens of a summarised row.
#if defined(LOGITKIT_SAMPLER_TOP_K_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_TOP_K_INL_H_
#undef LOGITKIT_SAMPLER_TOP_K_INL_H_
#else
#define LOGITKIT_SAMPLER_TOP_K_INL_H_
#endif

#include <algorithm>

#include "math/order.h"
#include "ops/sampler/cpu/row_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

HWY_INLINE Lanes kept_by(Floor floor, Floats values, Ints ids) {
  const Lanes past_ties = hn::RebindMask(kFloats, hn::Gt(ids, hn::Set(kInts, floor.last_tied)));
  return hn::Or(hn::Gt(values, splat(floor.value)),
                hn::AndNot(past_ties, hn::Eq(values, splat(floor.value))));
}

/// Calls `visit(index)` for each item of `array` that `floor` keeps, until it returns false.
/// `floor` may rise meanwhile. For tiles, these are all that may hold a kept token.
template <class Visit>
HWY_INLINE void for_each_kept(TokenArray array, const Floor& floor, Visit&& visit) {
  for (int first = 0; first < array.size; first += 64) {
    std::uint64_t hits = 0;
    for (int index = first; index < lesser(first + 64, array.size); index += kLanes) {
      const Lanes kept = kept_by(floor, load_padded(array.values, index, array.size),
                                 hn::LoadU(kInts, array.ids + index));
      hits |= bits_from_lanes(kept) << (index - first);
    }
    for (; hits != 0; hits &= hits - 1) {
      if (!visit(first + __builtin_ctzll(hits))) return;
    }
  }
}

/// Appends some lanes of a vector. It writes a whole vector.
HWY_INLINE void append(Lanes lanes, Floats values, Ints ids, TokenArray& list) {
  hn::StoreU(compress(values, lanes), kFloats, list.values + list.size);
  hn::StoreU(hn::BitCast(kInts, compress(hn::BitCast(kFloats, ids), lanes)), kInts,
             list.ids + list.size);
  list.size += static_cast<int>(hn::CountTrue(kFloats, lanes));
}

/// Keeps, in place, the lanes that `choose(values, ids)` gives; never those that hold -inf.
template <class Choose>
HWY_INLINE void keep_if(TokenArray& list, Choose choose) {
  TokenArray kept{.values = list.values, .ids = list.ids, .size = 0};
  for (int index = 0; index < list.size; index += kLanes) {
    const Floats values = load_padded(list.values, index, list.size);
    const Ints ids = hn::LoadU(kInts, list.ids + index);
    append(choose(values, ids), values, ids, kept);
  }
  list = kept;
}

inline void keep_from(Key floor, TokenArray& list) {
  keep_if(list,
          [parts = Floor(floor)](Floats x, Ints ids) HWY_ATTR { return kept_by(parts, x, ids); });
}

inline void keep_under(Key floor, TokenArray& list) {
  keep_if(list, [parts = Floor(floor)](Floats x, Ints ids) HWY_ATTR {
    return hn::AndNot(kept_by(parts, x, ids), hn::Gt(x, splat(-kInfinity)));
  });
}

HWY_INLINE int count_from(const float* values, int size, float least) {
  std::size_t count = 0;
  for (int index = 0; index < size; index += kLanes) {
    count += hn::CountTrue(kFloats, hn::Ge(load_padded(values, index, size), splat(least)));
  }
  return static_cast<int>(count);
}

struct Threshold {
  float least;
  int count;  ///< How many values are at least `least`.
};

/// Bisects for a threshold that k to k + `slack` values reach. Ties can put more at it, and then it
/// is their value; there are fewer only if fewer are finite.
inline Threshold find_threshold(const float* values, int size, int k, int slack) {
  Floats lowest = splat(kMaxFloat);
  for (int index = 0; index < size; index += kLanes) {
    const Floats x = load_padded(values, index, size);
    lowest = hn::Min(lowest, hn::IfThenElse(hn::Eq(x, splat(-kInfinity)), lowest, x));
  }
  std::uint32_t low = ordinal_of(hn::ReduceMin(kFloats, lowest));
  std::uint32_t high = ordinal_of(max_of(values, size));
  int count = count_from(values, size, from_ordinal(low));
  // Halving by value suits logits; halving by ordinal is sure to end, within 32 more rounds.
  constexpr int kRoundsByValue = 16;
  for (int round = 0; count > k + slack && low < high; ++round) {
    const std::uint32_t by_value = ordinal_of(0.5F * from_ordinal(low) + 0.5F * from_ordinal(high));
    const std::uint32_t middle =
        round < kRoundsByValue ? std::clamp(by_value, low + 1, high) : high - (high - low) / 2;
    const int reached = count_from(values, size, from_ordinal(middle));
    const bool enough = reached >= k;
    low = enough ? middle : low;
    high = enough ? high : middle - 1;
    count = enough ? reached : count;
  }
  return {.least = from_ordinal(low), .count = count};
}

/// Cuts `list`, which has over k tokens, back to its first k. Returns their floor.
inline Key keep_first(int k, TokenArray& list, float* spare) {
  const Threshold threshold = find_threshold(list.values, list.size, k, 0);
  Key floor = floor_at(threshold.least);
  if (threshold.count > k) {
    // The same search breaks the tie, on negated ids, which are distinct and exact as floats.
    int tied = 0;
    for (int index = 0; index < list.size; ++index) {
      spare[tied] = static_cast<float>(-list.ids[index]);
      tied += static_cast<int>(list.values[index] == threshold.least);
    }
    const float last = -find_threshold(spare, tied, tied - (threshold.count - k), 0).least;
    floor = key_of(threshold.least, static_cast<int>(last));
  }
  keep_from(floor, list);
  return floor;
}

/// Turns `list` from the row's entries into its first k tokens, or all that are finite if fewer.
/// Returns their floor.
inline Key shortlist(int k, RowValues& values, const Workspace& workspace, TokenArray& list) {
  const int full = Workspace::list_capacity(list.size, k) - kTileSize;
  const TokenArray tiles = workspace.tiles();
  // Each item has a token of its value, so the k-th greatest item is no more than the k-th token.
  const int items = tiles.size + list.size;
  const Threshold threshold =
      k < items ? find_threshold(tiles.values, items, k, k / 8) : Threshold{};
  Key bound = threshold.count >= k ? floor_at(threshold.least) : kLowestFiniteKey;
  keep_from(bound, list);
  Floor floor(bound);
  for_each_kept(tiles, floor, [&](int tile) HWY_ATTR {
    if (list.size > full) floor = Floor(bound = keep_first(k, list, workspace.spare()));
    if (!floor.keeps(tiles.values[tile], tiles.ids[tile])) return true;
    const float* opened = values.open(tile);
    if (threshold.count < k) {  // With no bound, most tokens pass.
      TokenArray grown = list;
      for (int offset = 0; offset < kTileSize; offset += kLanes) {
        const Floats x = load(opened + offset);
        const Ints ids = hn::Iota(kInts, tile * kTileSize + offset);
        append(kept_by(floor, x, ids), x, ids, grown);
      }
      list = grown;
      return true;
    }
    for_each_from(opened, floor.value, [&](int offset) HWY_ATTR {
      list.values[list.size] = opened[offset];
      list.ids[list.size++] = tile * kTileSize + offset;
    });
    return true;
  });
  return list.size > k ? keep_first(k, list, workspace.spare()) : bound;
}

/// The first token of all, whose value is `max`.
inline int first_token(RowValues& values, TokenArray tiles, TokenArray list, float max) {
  const Floor floor(floor_at(max));
  int first = floor.last_tied;
  for_each_kept(list, floor, [&](int index) HWY_ATTR {
    first = lesser(first, list.ids[index]);
    return true;
  });
  for_each_kept(tiles, floor, [&](int tile) HWY_ATTR {
    for_each_from(values.open(tile), max,
                  [&](int offset) HWY_ATTR { first = lesser(first, tile * kTileSize + offset); });
    return false;
  });
  return first;
}

/// What stages 7 and 8 leave of a summarised row.
inline Survivors find_survivors(const sampling::Row& row, RowValues& values,
                                const Workspace& workspace, float max) {
  Survivors survivors{.tiles = workspace.tiles(), .list = workspace.list(row.entry_count)};
  if (row.filters().greedy) {
    const int token = first_token(values, survivors.tiles, survivors.list, max);
    survivors.list = workspace.list(1);
    survivors.list.values[0] = max;
    survivors.list.ids[0] = token;
    survivors.floor = key_of(max, token);
  } else if (row.filters().top_k > 0) {
    survivors.floor = shortlist(row.filters().top_k, values, workspace, survivors.list);
  } else {
    return survivors;
  }
  survivors.tiles.size = 0;
  return survivors;
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
