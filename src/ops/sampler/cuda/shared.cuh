#pragma once

// The shared memory of a draw. Each block of a cluster summarises its share of the row into its
// own; the first block then collects the shares and finishes the row, at times with others' help.

#include <cstddef>
#include <cstdint>

#include "cuda/block.cuh"
#include "logitkit/sampler.h"
#include "math/order.h"
#include "ops/sampler/cuda/plan.h"
#include "ops/sampler/survey.h"

namespace logitkit::cuda {

inline constexpr int kDrawWarps = kDrawThreads / 32;
inline constexpr int kMaxTiles = kMaxVocabSize / kTileSize;
inline constexpr int kBins = 4 * kDrawThreads;
inline constexpr int kShortlistSize = 2048;
inline constexpr int kFinalistCount = kDrawThreads / 4;

/// A warp evaluates a chunk of a slot's entries at a time. The first chunks' values are kept; of
/// the later ones only the greatest, so that most need not be evaluated again.
inline constexpr int kChunkSize = 64;
inline constexpr int kCachedChunks = 24;
inline constexpr int kCachedEntries = kCachedChunks * kChunkSize;
inline constexpr int kChunkTops = kDrawThreads;

/// A token that has an entry, and its value after stage 6.
struct alignas(8) Adjusted {
  float value;
  int token;
};

/// Of a tile's tokens that have no entry.
struct TileSummary {
  float max;
  /// If the row needs its mass: their weights' sum, relative to `max` at first, and to the row's
  /// greatest value once that is known.
  float sum;
  union {
    float log_time;  ///< During the race: a lower bound on log2 of the tile's time.
    /// Before it, in a survey: the raw row's `max`, or how many tokens come before the target.
    float extra;
  };
};

/// The drafts before a row's position.
struct alignas(16) Drafts {
  std::uint32_t tiles[kMaxTiles / 32];  ///< A bit for each that holds one.
  int ids[kMaxDrafts];
  int count;
  Status status;  ///< What the request's drafts make of the row.
};

/// The fields of a row that make it differ from the raw one.
struct Adjustments {
  int entry_count;
  const void* mask;
  const void* bias;

  /// Gives them to `row`, and returns what it had.
  __device__ __forceinline__ Adjustments swap_into(sampling::Row& row) const {
    const Adjustments before{row.entry_count, row.mask.data, row.bias.data};
    row.entry_count = entry_count;
    row.mask.data = mask;
    row.bias.data = bias;
    return before;
  }
};

struct SurveyState {
  sampling::Extra extra;
  bool races_residual;  ///< Whether a draft has been rejected.
  sampling::Given given;
  sampling::TopList top;
  Softmax raw;
  union {
    Key target;
    Adjustments adjustments;  ///< While the row stands for the raw one.
    Softmax softmax;          ///< Once a draft has been rejected.
  };
};

/// All that a kernel needs which only reads the row's values.
struct SharedRow {
  sampling::Row row;
  Drafts drafts;
};

struct Shared : SharedRow {
  int counter;  ///< 0 between uses.
  SurveyState survey;
  union alignas(16) {
    std::uint32_t histogram[kBins];  ///< While the filters search; zeros between uses.
    float scores[kShortlistSize];    ///< After it: the shortlist's, in the race.
  };
  union {
    std::uint16_t queue[kMaxTiles];  ///< Tiles to open. Between passes, room for a scan.
    Key finalists[kFinalistCount];
    Mass finalist_masses[kFinalistCount];
  };
  union {
    Key shortlist[kShortlistSize];
    /// Before it, in a survey: each tile's raw `sum`, or its sum of weight * -log2(weight).
    float extra_sums[kMaxTiles];
  };
  Adjusted cached[kCachedEntries];
  float chunk_tops[kChunkTops];  ///< Chunk c counts toward element c % kChunkTops, unless cached.
  float chunk_sums[kChunkTops];  ///< As `TileSummary::sum`.
  TileSummary tiles[kMaxTiles];  ///< Only as many as the vocabulary has are allocated.

  static constexpr std::size_t bytes_for(int tile_count) {
    return sizeof(Shared) - sizeof(TileSummary) * static_cast<std::size_t>(kMaxTiles - tile_count);
  }
};

__device__ __forceinline__ Shared& shared() {
  extern __shared__ uint4 dynamic_shared[];
  return *reinterpret_cast<Shared*>(dynamic_shared);
}

/// Zeroes what must be zeros between uses. A barrier must follow.
__device__ __forceinline__ void clear_counts() {
  reinterpret_cast<uint4*>(shared().histogram)[thread_id()] = {};
  if (thread_id() == 0) shared().counter = 0;
}

__device__ __forceinline__ int row_tiles() { return sampling::tile_count(shared().row.vocab_size); }

__device__ __forceinline__ bool has_uncached_entries() {
  return shared().row.entry_count > kCachedEntries;
}

__device__ __forceinline__ int row_chunks() {
  return static_cast<int>(divide_up<unsigned>(shared().row.entry_count, kChunkSize));
}

}  // namespace logitkit::cuda
