#pragma once

// Beam candidates: a survey lists each beam's best tokens, and a merge ranks them across beams.

#include <cstddef>
#include <cstdint>

#include "ops/sampler/survey.h"

namespace logitkit::sampling {

struct BeamOutputs {
  Grid parents, tokens, scores;
  Column status;
};

struct BeamCall : SurveyCall {
  BeamOutputs out;
};

/// The sorted lists of all beams, in a temporary.
class BeamLists {
 public:
  static std::size_t bytes_for(const SurveyCall& call) {
    return call.rows * (call.top_count * (sizeof(int) + sizeof(float)) + sizeof(int));
  }

  /// Makes `call` write its lists to `memory`.
  BeamLists(void* memory, Device device, SurveyCall& call)
      : width_(call.positions),
        count_(call.top_count),
        tokens_(static_cast<int*>(memory)),
        statuses_(tokens_ + call.rows * count_),
        scores_(reinterpret_cast<float*>(statuses_ + call.rows)) {
    call.top_tokens = Grid::of(view(tokens_, {call.requests(), width_, count_}, device));
    call.top_logprobs = Grid::of(view(scores_, {call.requests(), width_, count_}, device));
    call.status = Grid::of(view(statuses_, {call.requests(), width_}, device));
  }

  [[nodiscard]] LOGITKIT_RULE int width() const { return width_; }
  [[nodiscard]] LOGITKIT_RULE int count() const { return count_; }

  [[nodiscard]] LOGITKIT_RULE const int* tokens_of(std::int64_t request) const {
    return tokens_ + request * width_ * count_;
  }
  [[nodiscard]] LOGITKIT_RULE const float* scores_of(std::int64_t request) const {
    return scores_ + request * width_ * count_;
  }

  /// A bit for the status of one beam, to be joined with the others' for `status_from`.
  [[nodiscard]] LOGITKIT_RULE unsigned status_bit(std::int64_t request, int beam) const {
    return 1U << statuses_[request * width_ + beam];
  }

  static LOGITKIT_RULE Status status_from(unsigned bits) {
    const auto has = [bits](Status status) { return (bits >> static_cast<int>(status) & 1U) != 0; };
    if (has(Status::kInvalidArgument)) return Status::kInvalidArgument;
    if (has(Status::kInvalidLogits)) return Status::kInvalidLogits;
    if (has(Status::kOk)) return Status::kOk;
    return has(Status::kNoCandidate) ? Status::kNoCandidate : Status::kSkipped;
  }

  /// Writes an item of a beam's list to its place among the request's, and returns whether it has
  /// one. Padding is ranked like the rest, so every place gets written.
  [[nodiscard]] LOGITKIT_RULE bool place(const BeamOutputs& out, std::int64_t request, int beam,
                                         int item, Status status) const {
    const float score = scores_of(request)[beam * count_ + item];
    const int token = tokens_of(request)[beam * count_ + item];
    int rank = item;
    for (int other = 0; other < width_ && rank < count_; ++other) {
      if (other == beam) continue;
      rank +=
          count_before(scores_of(request) + std::ptrdiff_t{other} * count_, score, other < beam);
    }
    if (rank >= count_) return false;
    const bool is_real = status == Status::kOk && token >= 0;
    out.parents.line(request).write(rank, is_real ? beam : -1);
    out.tokens.line(request).write(rank, is_real ? token : -1);
    out.scores.line(request).write_real(rank, is_real ? score : -kInfinity);
    return true;
  }

 private:
  [[nodiscard]] LOGITKIT_RULE int count_before(const float* list, float score,
                                               bool wins_ties) const {
    const auto is_before = [=](float other) { return wins_ties ? other >= score : other > score; };
    // The last few are counted, since their loads need not wait for each other.
    constexpr int kFew = 8;
    int low = 0;
    int high = count_;
    while (high - low > kFew) {
      const int middle = (low + high) / 2;
      const bool before = is_before(list[middle]);
      low = before ? middle + 1 : low;
      high = before ? high : middle;
    }
    int count = low;
    for (int step = 0; step < kFew; ++step) {
      const bool before = is_before(list[lesser(low + step, count_ - 1)]);
      count += static_cast<int>(before && low + step < high);
    }
    return count;
  }

  int width_;
  int count_;
  int* tokens_;
  int* statuses_;
  float* scores_;
};

}  // namespace logitkit::sampling
