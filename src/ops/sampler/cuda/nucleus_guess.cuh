#pragma once

// Guesses where a flat row's nucleus ends, from a sample of the row. The tokens after the end are
// many and light, so a sample tells their sum well, which it cannot do for those before it.

#include <cub/block/block_scan.cuh>

#include "ops/sampler/cuda/sources.cuh"

namespace logitkit::cuda {

/// The guess decides how masses are rounded, so it depends on the row alone: not on its reader, its
/// team or the order of its entries.
template <class Reader>
class NucleusGuess {
 public:
  /// The sample's error, in tokens, grows as the root of this times the vocabulary.
  static __device__ __forceinline__ int sparsest_spacing() {
    constexpr int kAmpleSample = 16384;
    const int vocab_size = shared().row.vocab_size;
    return lesser(divide_up(vocab_size, kAmpleSample), greater((1 << 20) / vocab_size, 1));
  }

  /// The sample is one in `spacing` runs of 32 tokens. `tail` is the weight that the nucleus leaves
  /// out, of the values from `least` up.
  __device__ __forceinline__ NucleusGuess(Weights weights, float least, float tail, int spacing)
      : weights_(weights), least_(least), tail_(tail), spacing_(spacing) {
    // All the tokens under this weigh less than the tail.
    const float bottom = log2_of(tail / static_cast<float>(shared().row.vocab_size));
    span_ = fminf(fmaxf(-bottom, 0x1p-10F), 40);
  }

  /// A range that very likely holds the end, and fits the shortlist unless ties crowd it.
  [[nodiscard]] __device__ __forceinline__ KeyRange run(float max) const {
    const Mass lightest = block_sum(count_sample());
    const Window window = window_around(tail_ / static_cast<float>(spacing_) - weight_of(lightest));
    const auto floor_of = [&](int bin) {
      return lesser(floor_at(max),
                    floor_at_log_weight(weights_, log_weight_at(static_cast<float>(bin) - 0.5F)));
    };
    return {floor_of(window.begin), window.end < kBins ? floor_of(window.end) - 1 : ceiling_at(max),
            max};
  }

 private:
  static constexpr int kRunSize = 32;
  static constexpr int kLanesPerRun = kRunSize / kGroupSize;
  /// The rest of the shortlist allows for the error in the sample's counts.
  static constexpr float kWantedTokens = 0.8F * kShortlistSize;

  /// Bins go evenly by log weight, from light to heavy.
  struct Window {
    int begin;
    int end;
  };

  struct Tokens {
    float count;
    float weight;

    __device__ __forceinline__ Tokens operator+(Tokens other) const {
      return {count + other.count, weight + other.weight};
    }
  };

  /// At the bin's centre. The last one's is 0, so that ties with the greatest are weighed exactly.
  [[nodiscard]] __device__ __forceinline__ float log_weight_at(float bin) const {
    return (bin - (kBins - 1)) * (span_ * (1.0F / (kBins - 1)));
  }

  /// Counts a token, and returns its weight if it is in bin 0, which takes all the lightest: that
  /// costs less than a branch around each.
  [[nodiscard]] __device__ __forceinline__ float count(float x, float per_span) const {
    const float log_weight = weights_.log_weight(x);
    const float height = __saturatef(__fmaf_rn(log_weight, per_span, 1));
    const std::uint32_t bin = __float_as_uint(__fmaf_rn(height, kBins - 1, 0x1p23F)) % kBins;
    atomicAdd(&shared().histogram[bin], 1U);
    const float weight = weight_from_log(log_weight);
    return bin == 0 ? weight : 0;
  }

  /// Fills the histogram, and returns this thread's share of the mass in bin 0.
  [[nodiscard]] __device__ __forceinline__ Mass count_sample() const {
    constexpr int kBatch = Reader::kBatch;
    const float per_span = 1 / span_;
    const int step = spacing_ * kTileSize;
    const int offset = (lane_id() / kLanesPerRun * spacing_ + spacing_ / 2) * kRunSize +
                       lane_id() % kLanesPerRun * kGroupSize;
    Mass mass = 0;
#pragma unroll 1
    for (int first = warp_id() * kBatch * step; first < shared().row.vocab_size;
         first += kDrawWarps * kBatch * step) {
      const auto first_of = [&](int item) { return first + item * step + offset; };
      TileLoads<Reader, kBatch> loads;
      loads.open(first_of);
      loads.hide();
      // Rotating keeps the groups in registers, with one copy of code that most warps run once.
#pragma unroll 1
      for (int turn = 0; turn < kBatch; ++turn) {
        auto values = loads.groups[0];
#pragma unroll
        for (int item = 1; item < kBatch; ++item) loads.groups[item - 1] = loads.groups[item];
        values.hide_under(least_);
        float sum = 0;
#pragma unroll
        for (int index = 0; index < kGroupSize; ++index) sum += count(values[index], per_span);
        mass += mass_of(sum);
      }
    }
    for_each_entry<Reader>(least_, [&](float x, int token) {
      if (token / kRunSize % spacing_ == spacing_ / 2) mass += mass_of(count(x, per_span));
    });
    return mass;
  }

  /// The bins around the token that has `weight` under it, bin 0 aside. Leaves them zeroed.
  [[nodiscard]] __device__ __forceinline__ Window window_around(float weight) const {
    constexpr int kEach = kBins / kDrawThreads;
    uint4& own = reinterpret_cast<uint4*>(shared().histogram)[thread_id()];
    const std::uint32_t counts[kEach] = {thread_id() > 0 ? own.x : 0, own.y, own.z, own.w};
    own = {};
    float each[kEach];
    Tokens under[kEach + 1] = {};
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      each[item] = weight_from_log(log_weight_at(static_cast<float>(thread_id() * kEach + item)));
      const auto count = static_cast<float>(counts[item]);
      under[item + 1] = under[item] + Tokens{count, count * each[item]};
    }
    using Scan = cub::BlockScan<Tokens, kDrawThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    static_assert(sizeof(typename Scan::TempStorage) <= sizeof(Shared::queue));
    Tokens earlier;
    Tokens all;
    Scan(*reinterpret_cast<typename Scan::TempStorage*>(shared().queue))
        .ExclusiveSum(under[kEach], earlier, all);
#pragma unroll
    for (Tokens& tokens : under) tokens = earlier + tokens;
    float rank = 0;
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      const float inside = __fdividef(weight - under[item].weight, each[item]);
      if (inside >= 0) rank = fminf(under[item].count + inside, under[item + 1].count - 0.5F);
    }
    rank = block_max(fmaxf(rank, 0));
    const auto wanted = __fdividef(kWantedTokens, static_cast<float>(spacing_));
    const float from = fmaxf(fminf(rank - wanted / 2, all.count - wanted), 0);
    // Both ends are counts of bins, and share one sum.
    int ends = 0;
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      const float before = under[item].count;
      const float through = under[item + 1].count;
      ends += static_cast<int>(before < from && through <= rank);
      ends += static_cast<int>(through <= from + wanted || before <= rank) << 16;
    }
    ends = block_sum(ends);
    return {ends & 0xFFFF, ends >> 16};
  }

  Weights weights_;
  float least_;
  float tail_;
  int spacing_;
  float span_;  // Of the bins' log weights.
};

}  // namespace logitkit::cuda
