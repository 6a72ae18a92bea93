#pragma once

// The race and the nucleus among the keys on the shortlist.

#include "math/noise.h"
#include "math/weights.h"
#include "ops/sampler/cuda/sources.cuh"

namespace logitkit::cuda {

/// The two masses that say whether a key is in the nucleus.
struct Weighing {
  Mass before = 0;
  Mass total = 0;  ///< Of all that top-k kept.

  /// Adds up the threads' shares.
  [[nodiscard]] __device__ __forceinline__ bool admits() const {
    const Mass limit = nucleus_limit(block_sum(total), shared().row.filters().top_p);
    return block_sum(before) < limit;
  }
};

inline __device__ __noinline__ float handicap_of(Key key) {
  const SurveyState& survey = shared().survey;
  return sampling::Residual{survey.softmax, survey.given.draft_probs}.handicap(value_of(key),
                                                                               token_of(key));
}

template <class Reader>
class ShortlistCandidates {
 public:
  __device__ __forceinline__ explicit ShortlistCandidates(Weights weights) : weights_(weights) {}

  /// Takes the shortlist's first `size` keys, and scores those from `floor` up, a token to a
  /// thread.
  __device__ __forceinline__ void enter(int size, Key floor) {
    size_ = size;
    floor_ = floor;
    for_each_index(size, [&](int index) {
      const Key key = shared().shortlist[index];
      if (key < floor) return;
      float score = weights_.score(value_of(key), shared().row.noise.of_token(token_of(key)));
      if (Reader::kSurveys && shared().survey.races_residual) score += handicap_of(key);
      shared().scores[index] = score;
    });
  }

  [[nodiscard]] __device__ __forceinline__ bool in_nucleus(Key key) const {
    Weighing weighing;
    for_each_index(size_, [&](int index) {
      const Key other = shared().shortlist[index];
      const Mass mass = other >= floor_ ? mass_of(weights_.weight(value_of(other))) : 0;
      weighing.total += mass;
      weighing.before += other > key ? mass : 0;
    });
    return weighing.admits();
  }

  [[nodiscard]] __device__ __forceinline__ Key race(Key floor) const { return leader(floor).key(); }

  /// `floor` is no lower than `enter`'s.
  [[nodiscard]] __device__ __forceinline__ Leader leader(Key floor) const {
    if (size_ == 0) return {};
    // A key's place rides below its id, so that one reduction finds the winner's value too.
    constexpr int kPlaceBits = 11;
    static_assert(kShortlistSize <= 1 << kPlaceBits &&
                  kMaxVocabSize << kPlaceBits <= kTokenZero + 1LL);
    Key best = 0;
    for_each_index(size_, [&](int index) {
      const Key key = shared().shortlist[index];
      if (key >= floor) {
        best = greater(best, key_of(shared().scores[index], token_of(key) << kPlaceBits | index));
      }
    });
    best = block_max(best);
    if (best == 0) return {};
    const Key key = shared().shortlist[token_of(best) & ((1 << kPlaceBits) - 1)];
    return {.standing = key_of(value_of(best), token_of(key)), .value = value_of(key)};
  }

 private:
  Weights weights_;
  int size_ = 0;
  Key floor_ = 0;
};

}  // namespace logitkit::cuda
