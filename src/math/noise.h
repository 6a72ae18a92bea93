#pragma once

// The random times of the race that draws a token: independent Exp(1) variables, one a token,
// generated from the top of a tree (tile, group, token) so that most are never computed.
// Users' seeds depend on every constant here; docs/reproducibility.md is the specification.

#include <cmath>
#include <cstdint>
#include <numbers>

#include "math/bits.h"
#include "math/philox.h"

namespace logitkit {

inline constexpr int kGroupSize = 8;
inline constexpr int kGroupsPerTile = 32;
inline constexpr int kTileSize = kGroupSize * kGroupsPerTile;

LOGITKIT_RULE int tile_of(int token) { return token >> 8; }
LOGITKIT_RULE int group_of(int token) { return token >> 3; }
static_assert(kTileSize == 1 << 8 && kGroupSize == 1 << 3);

/// The second word of Philox's counter, which keeps the uses of one seed apart.
enum class NoiseUse : std::uint8_t {
  kTile = 0,
  kGroup = 1,
  kToken = 2,
  kDerivedSeed = 3,
  kVerifierSeed = 4,
  kAcceptance = 5,
};

LOGITKIT_RULE float log2_of(float x) {
#ifdef __CUDA_ARCH__
  float log;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(log) : "f"(x));
  return log;
#else
  return ::log2f(x);
#endif
}

/// Maps a word to a number strictly between 0 and 1.
LOGITKIT_RULE float uniform(std::uint32_t word) {
  return lesser((static_cast<float>(word) + 0.5F) * 0x1p-32F, 1.0F - 0x1p-24F);
}

/// Maps a word to Exp(1), as -log(1 - u): finite and positive for every word. The times that win a
/// race are the small ones, for which the series keeps the bits that 1 - u would lose.
LOGITKIT_RULE float exponential(std::uint32_t word) {
  const float u = uniform(word);
  const float series = u * (1 + u * (1 / 2.0F + u * (1 / 3.0F + u * (1 / 4.0F + u * (1 / 5.0F)))));
  return u < 1 / 16.0F ? series : -std::numbers::ln2_v<float> * log2_of(1 - u);
}

/// The earliest time in a tile or group, and the token that has it.
struct Earliest {
  float time;
  int token;
};

/// The noise of one draw.
struct Noise {
  std::uint64_t seed;
  std::uint64_t position;

  [[nodiscard]] LOGITKIT_RULE PhiloxWords words(NoiseUse use, int node) const {
    return philox({.x = static_cast<std::uint32_t>(node),
                   .y = static_cast<std::uint32_t>(use),
                   .z = static_cast<std::uint32_t>(position),
                   .w = static_cast<std::uint32_t>(position >> 32)},
                  seed);
  }

  [[nodiscard]] LOGITKIT_RULE Earliest of_tile(int tile) const {
    const PhiloxWords drawn = words(NoiseUse::kTile, tile);
    return {.time = exponential(drawn.x) * (1.0F / kTileSize),
            .token = tile * kTileSize + static_cast<int>(drawn.y % kTileSize)};
  }

  [[nodiscard]] LOGITKIT_RULE Earliest of_group(int group, Earliest tile) const {
    const PhiloxWords drawn = words(NoiseUse::kGroup, group);
    const Earliest own{.time = tile.time + exponential(drawn.x) * (1.0F / kGroupSize),
                       .token = group * kGroupSize + static_cast<int>(drawn.y % kGroupSize)};
    return group_of(tile.token) == group ? tile : own;
  }

  [[nodiscard]] LOGITKIT_RULE float of_token(int token, Earliest group) const {
    const float later = group.time + exponential(words(NoiseUse::kToken, token).x);
    return group.token == token ? group.time : later;
  }

  [[nodiscard]] LOGITKIT_RULE float of_token(int token) const {
    return of_token(token, of_group(group_of(token), of_tile(tile_of(token))));
  }

  /// At most log2 of the tile's time, with no logarithm taken: -log(1 - u) >= u, and a float's
  /// bits, read as an integer, trace the chords under log2.
  [[nodiscard]] LOGITKIT_RULE float log_time_bound(int tile) const {
    const auto half_word = static_cast<std::int32_t>(words(NoiseUse::kTile, tile).x >> 1);
    const float time = (static_cast<float>(half_word) + 0.25F) * (0x1p-31F / kTileSize);
    return static_cast<float>(reinterpret<std::int32_t>(time)) * 0x1p-23F - 127.0F;
  }
};

LOGITKIT_RULE std::uint64_t derived_seed(std::uint64_t seed, std::uint64_t index) {
  const PhiloxWords drawn = Noise{.seed = seed, .position = index}.words(NoiseUse::kDerivedSeed, 0);
  return index == 0 ? seed : std::uint64_t{drawn.y} << 32 | drawn.x;
}

/// The seed of a verifier's noise, which must be independent of whatever drew the drafts.
LOGITKIT_RULE std::uint64_t verifier_seed(std::uint64_t seed) {
  const PhiloxWords drawn = Noise{.seed = seed, .position = 0}.words(NoiseUse::kVerifierSeed, 0);
  return std::uint64_t{drawn.y} << 32 | drawn.x;
}

}  // namespace logitkit
