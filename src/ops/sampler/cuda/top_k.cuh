#pragma once

// Stage 8: the first k tokens of a summarised row.

#include "ops/sampler/cuda/select.cuh"

namespace logitkit::cuda {

/// A floor that keeps at least k tokens, from the summaries alone: each is the value of a token of
/// its own, so the k-th greatest is no more than the k-th token.
__device__ __forceinline__ Key floor_from_summaries(int k, float max) {
  const DistanceBins bins(max, kLowestFiniteKey);
  for_each_summary([&](float x) {
    if (x > -kInfinity) bins.count(x);
  });
  const Bracket bracket = bins.find(k);
  if (bracket.through <= 2 * k + kDrawWarps) return bracket.low;

  // Many tiles are as good as tied: rank them exactly, each as if its best token came last.
  for_each_tile([&](int tile) {
    const Key key = tile_ceiling(tile) - (kTileSize - 1);
    // With more tiles than places, a few stand for all, and always the same few.
    if (key >= bracket.low && tile < kShortlistSize) {
      shared().shortlist[atomicAdd(&shared().counter, 1)] = key;
    }
  });
  return kth_in_shortlist({bracket.low, ceiling_at(max), take_count(shared().counter), 0}, k, max);
}

/// All keys from `floor` up, of which there are about `expected`.
__device__ __forceinline__ Bracket bracket_from(Key floor, float max, int expected) {
  return {.low = floor,
          .high = ceiling_at(max),
          .inside = expected,
          .through = expected,
          .fresh = true};
}

/// For a k too large for the summaries: a bracket that very likely has k tokens, and not many more.
template <class Reader>
__device__ __forceinline__ Bracket bracket_from_sample(int k, float max) {
  constexpr int kEvery = 8;
  const DistanceBins bins(max, kLowestFiniteKey);
  RowSource<Reader>::for_each_tile_value(
      queue_tiles([](int tile) { return tile % kEvery == kEvery / 2; }),
      [&](float x) { bins.count(x); });
  const Bracket sampled = bins.find(k / kEvery + k / (4 * kEvery) + 16);
  Bracket bracket = bracket_from(sampled.low, max, sampled.through * kEvery);
  // One bin with most of the sample is probably a tie, which only a gather will show.
  if (2 * sampled.inside > sampled.through) bracket.inside = 0;
  return bracket;
}

/// Whether top-k leaves all that it keeps on the shortlist. This depends on k alone, since the two
/// sources round their masses differently, and the summaries depend on the order of the entries.
__device__ __forceinline__ bool is_shortlisted(int k) { return k > 0 && k <= kShortlistSize; }

struct TopK {
  Key floor = kLowestFiniteKey;
  int listed = 0;  ///< The shortlist's size, if it has them.
};

template <class Reader>
__device__ __forceinline__ TopK find_top_k(int k, float max) {
  Bracket bracket = bracket_from(kLowestFiniteKey, max, k);
  if (k < lesser(row_tiles(), kShortlistSize)) {
    bracket.low = floor_from_summaries(k, max);
  } else if (shared().row.vocab_size > kShortlistSize) {
    bracket = bracket_from_sample<Reader>(k, max);
  }
#pragma unroll 1
  while (true) {
    const Gathered gathered =
        isolate(RowSource<Reader>{}, bracket, k, max, shared().shortlist, kShortlistSize);
    if (gathered.above + gathered.count < k && bracket.low != kLowestFiniteKey) {
      bracket = bracket_from(kLowestFiniteKey, max, shared().row.vocab_size);  // The sample misled.
      continue;
    }
    const Key floor = kth_in_shortlist(gathered, k, max);
    if (!is_shortlisted(k) || gathered.above == 0) {
      return {.floor = floor, .listed = gathered.count};
    }
    bracket = bracket_from(floor, max, k);
  }
}

/// The first token of all, which has the value `max`, and lies in `tile` unless it has an entry.
template <class Reader>
__device__ __forceinline__ int first_token(float max, int tile) {
  const auto first_of = [&](int) { return first_token_of_lane(tile); };
  TileLoads<Reader, 1> loads;
  loads.open(first_of);
  const unsigned hits = loads.bits_from([&](int) { return max; });
  // Negated, so that the greatest is the first. Every warp has the tile's answer by itself.
  int best =
      hits != 0 ? -(first_of(0) + __ffs(static_cast<int>(hits)) - 1) : -kMaxTiles * kTileSize;
  if (shared().row.entry_count == 0) return -warp_max(best);
  for_each_entry<Reader>(max, [&](float, int token) { best = greater(best, -token); });
  return -block_max(best);
}

/// The first token's key, given what `Summariser::join` found in a greedy row.
template <class Reader>
__device__ __forceinline__ Key first_key(Key best) {
  return key_of(value_of(best), first_token<Reader>(value_of(best), tile_of(token_of(best))));
}

}  // namespace logitkit::cuda
