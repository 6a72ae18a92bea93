#pragma once

// Guesses where a flat row's nucleus ends, from a sample of the row. The tokens after the end are
// many and light, so a sample tells their sum well, which it cannot do for those before it.

#include "ops/sampler/cuda/shortlist_cut.cuh"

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
  /// out, of the tokens from `top_k_floor` up.
  __device__ __forceinline__ NucleusGuess(Weights weights, Key top_k_floor, float tail, int spacing)
      : weights_(weights), top_k_floor_(top_k_floor), tail_(tail), spacing_(spacing) {
    // All the tokens under this weigh less than the tail.
    const float bottom = log2_of(tail / static_cast<float>(shared().row.vocab_size));
    bin_width_ = fminf(fmaxf(-bottom, 0x1p-10F), 40) / kBins;
  }

  /// A range that very likely holds the end, and fits the shortlist unless ties crowd it.
  [[nodiscard]] __device__ __forceinline__ KeyRange run(float max) const {
    const Mass lightest = block_all_reduce(count_sample(), Sum{});
    const Window window =
        window_around(tail_ / static_cast<float>(spacing_) - weight_of(lightest));
    const auto floor_of = [&](int bin) {
      return lesser(floor_at(max), floor_at_log_weight(weights_, centre_of(bin) - bin_width_ / 2));
    };
    return {floor_of(window.begin), window.end < kBins ? floor_of(window.end) - 1 : ceiling_at(max),
            max};
  }

 private:
  static constexpr int kRunSize = 32;
  static constexpr int kLanesPerRun = kRunSize / kGroupSize;
  /// The rest of the shortlist allows for the error in the sample's counts.
  static constexpr int kWantedTokens = kShortlistSize * 4 / 5;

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

  /// The last bin is centred on the greatest value, so that ties with it are weighed exactly.
  [[nodiscard]] __device__ __forceinline__ float centre_of(int bin) const {
    return static_cast<float>(bin + 1 - kBins) * bin_width_;
  }

  /// Counts a token in its bin, or returns its weight if it is too light to have one.
  [[nodiscard]] __device__ __forceinline__ float count(float x, float bins_per_log) const {
    const float log_weight = weights_.log_weight(x);
    const int bin = __float2int_rd(__fmaf_rn(log_weight, bins_per_log, kBins - 0.5F));
    if (bin >= 0) atomicAdd(&shared().histogram[lesser(bin, kBins - 1)], 1U);
    return bin >= 0 ? 0 : weight_from_log(log_weight);
  }

  /// Fills the histogram, and returns this thread's share of the mass that has no bin.
  [[nodiscard]] __device__ __forceinline__ Mass count_sample() const {
    constexpr int kBatch = Reader::kOpenBatch;
    const float bins_per_log = 1 / bin_width_;
    const int step = spacing_ * kTileSize;
    const int offset = (lane_id() / kLanesPerRun * spacing_ + spacing_ / 2) * kRunSize +
                       lane_id() % kLanesPerRun * kGroupSize;
    Mass mass = 0;
#pragma unroll 1
    for (int first = warp_id() * kBatch * step; first < shared().row.vocab_size;
         first += kDrawWarps * kBatch * step) {
      const auto first_of = [&](int item) { return first + item * step + offset; };
      TileLoads<Reader, kBatch> loads;
      loads.load(first_of);
      loads.transform(first_of);
      const unsigned kept = loads.bits_kept(Floor(top_k_floor_), first_of);
#pragma unroll
      for (int item = 0; item < kBatch; ++item) {
        auto& values = loads.groups[item];
        values.hide(~kept >> (item * kGroupSize));
        float sum = 0;
#pragma unroll
        for (int index = 0; index < kGroupSize; ++index) sum += count(values[index], bins_per_log);
        mass += mass_of(sum);
      }
    }
    for_each_entry<Reader>(value_of(top_k_floor_), [&](float x, int token) {
      if (token / kRunSize % spacing_ == spacing_ / 2 && key_of(x, token) >= top_k_floor_) {
        mass += mass_of(count(x, bins_per_log));
      }
    });
    return mass;
  }

  /// The bins around the token that has `weight` of the histogram under it. Leaves it zeroed.
  [[nodiscard]] __device__ __forceinline__ Window window_around(float weight) const {
    constexpr int kEach = kBins / kDrawThreads;
    uint4& own = reinterpret_cast<uint4*>(shared().histogram)[thread_id()];
    const std::uint32_t counts[kEach] = {own.x, own.y, own.z, own.w};
    own = {};
    float each[kEach];
    Tokens under[kEach + 1] = {};
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      each[item] = weight_from_log(centre_of(thread_id() * kEach + item));
      const auto count = static_cast<float>(counts[item]);
      under[item + 1] = under[item] + Tokens{count, count * each[item]};
    }
    const Prefix<Tokens> prefix = sum_prefix(under[kEach]);
#pragma unroll
    for (Tokens& tokens : under) tokens = prefix.before + tokens;
    float rank = 0;
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      const float inside = (weight - under[item].weight) / each[item];
      if (inside >= 0) rank = fminf(under[item].count + inside, under[item + 1].count - 0.5F);
    }
    rank = block_all_reduce(fmaxf(rank, 0), Max{});
    const auto wanted = static_cast<float>(kWantedTokens / spacing_);
    const float from = fmaxf(fminf(rank - wanted / 2, prefix.total.count - wanted), 0);
    // Both ends are counts of bins, and share one sum.
    int ends = 0;
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      const float before = under[item].count;
      const float through = under[item + 1].count;
      ends += static_cast<int>(before < from && through <= rank);
      ends += static_cast<int>(through <= from + wanted || before <= rank) << 16;
    }
    ends = block_all_reduce(ends, Sum{});
    return {ends & 0xFFFF, ends >> 16};
  }

  Weights weights_;
  Key top_k_floor_;
  float tail_;
  int spacing_;
  float bin_width_;
};

}  // namespace logitkit::cuda
