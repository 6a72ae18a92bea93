#pragma once

// The kernels' tiles, and how one launch covers a product with them.

#include <array>
#include <cstdint>

#include "math/bits.h"

namespace logitkit::cuda {

inline constexpr int kLineBytes = 128;  ///< Of depth, in each row that a step loads.

// A team of threads finishes some outputs through a slab, whose padding spreads its rows over
// banks.
inline constexpr int kSlabOutputs = 64;
inline constexpr int kSlabThreads = 128;
inline constexpr int kSlabWarps = kSlabThreads / 32;
inline constexpr int kSlabPitch = kSlabOutputs + 4;
inline constexpr int kSlabRowBytes = kSlabPitch * sizeof(float);

// Hopper's kernel. A tile has any whole number of boxes of tokens, up to the widest, and of groups
// of outputs, up to two slabs.
inline constexpr int kBoxTokens = 16;
inline constexpr int kMostHopperTokens = 256;
inline constexpr int kMostChainedTokens = 128;  ///< Up to here, two sets of sums fit the registers.
inline constexpr int kGroupLines = 8;           ///< The copy engine swizzles so many together.
inline constexpr int kBoxDepth = kLineBytes / 2;
inline constexpr int kHopperSharedBytes = 227 << 10;

/// How many of a tile's tokens pass through a slab at once.
LOGITKIT_RULE constexpr int chunk_tokens(int tile_tokens) {
  return round_up(divide_up(tile_tokens, divide_up(tile_tokens, 64)), kBoxTokens);
}

// The portable kernel. Its largest tile keeps to the 99 KB of shared memory that sm_86 has.
inline constexpr std::array kPortableWidths{8, 32, 64, 128};

struct PortableTile {
  int outputs;
  int warp_outputs;
  int stages;
  int resident_blocks;
};

LOGITKIT_RULE constexpr PortableTile portable_tile(int tokens) {
  if (tokens <= 32) return {64, 16, 4, tokens == 8 ? 6 : 4};
  return tokens == 64 ? PortableTile{128, 32, 4, 2} : PortableTile{128, 64, 3, 1};
}

struct LinearPlan {
  bool on_hopper = false;
  bool streams_weights = false;  ///< Whether each is read once, and so need not stay in the cache.
  bool streams_results = false;  ///< Whether they are too many to stay in it.
  int tile_tokens = 0;
  int tile_outputs = 0;
  int parts = 1;  ///< The blocks of a cluster split a tile's depth into so many.
  /// Or it is 2, and they take half the tokens each, and load the weights for each other.
  int peers = 1;
  unsigned token_tiles = 0;  ///< Here and below, a pair's tiles count as one.
  unsigned output_tiles = 0;
  unsigned band = 0;      ///< Token tiles that are taken together.
  unsigned clusters = 0;  ///< Launched. Each takes turns until there are none left.

  std::int64_t steps = 0;
  std::int64_t steps_a_part = 0;
  int chain_steps = 0;  ///< After so many, a running sum is put aside and begun again.
  int early_steps = 0;  ///< Prefetched before the kernel before has ended.

  int stages = 0;
  int stage_bytes = 0;
  int slab_offset = 0;
  int slab_bytes = 0;
  int barrier_offset = 0;
  int shared_bytes = 0;

  [[nodiscard]] LOGITKIT_RULE int slabs() const { return tile_outputs > kSlabOutputs ? 2 : 1; }
  [[nodiscard]] LOGITKIT_RULE bool has_whole_slabs() const {
    return tile_outputs % kSlabOutputs == 0;
  }
  /// Where a stage's tokens begin, after its weights.
  [[nodiscard]] LOGITKIT_RULE int token_line() const { return slabs() * kSlabOutputs; }
  [[nodiscard]] int cluster_blocks() const { return parts * peers; }
  /// 2^32 of them would need half a terabyte of results.
  [[nodiscard]] LOGITKIT_RULE unsigned turns() const { return token_tiles * output_tiles; }
  /// On a multiprocessor.
  [[nodiscard]] int resident_blocks() const {
    return on_hopper ? 1 : portable_tile(tile_tokens).resident_blocks;
  }
  /// Hopper's loads have a whole warpgroup, since only that can give its registers to the sums.
  [[nodiscard]] int threads() const { return (slabs() + (on_hopper ? 1 : 0)) * kSlabThreads; }
};

}  // namespace logitkit::cuda
