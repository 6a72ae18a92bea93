#pragma once

// Calls that write out whole rows: `process` and `probs`.

#include <cstdint>

#include "ops/sampler/survey.h"

namespace logitkit::sampling {

struct WriteCall : NestedCall {
  Through through = Through::kTemperature;
  bool writes_probs = false;   ///< It is then through the filters.
  bool fills_skipped = false;  ///< And rows with a bad argument.
  std::int64_t width = 0;      ///< Of `out`, padding included.
  Table out;
  Nesting out_nesting;
  Grid status;

  [[nodiscard]] LOGITKIT_RULE bool is_filtered() const { return through == Through::kFilters; }
  /// What a token that is dropped becomes.
  [[nodiscard]] LOGITKIT_RULE float nothing() const { return writes_probs ? 0 : -kInfinity; }

  /// Whether a row that is not OK is written, as all `nothing`.
  [[nodiscard]] LOGITKIT_RULE bool fills(Status failure) const {
    return fills_skipped || failure == Status::kInvalidLogits || failure == Status::kNoCandidate;
  }

  [[nodiscard]] LOGITKIT_RULE float divisor(const Row& row) const {
    const float temperature = row.filters().temperature;
    return through == Through::kBans || temperature == 0 ? 1 : temperature;
  }

  /// Whether `line` already holds every token of the row that has no entry.
  [[nodiscard]] LOGITKIT_RULE bool needs_only_entries(const Row& row, const Line& line) const {
    return line.data == row.logits.data && !is_filtered() && divisor(row) == 1 &&
           row.softcap == 0 && row.bias.data == nullptr && row.mask.data == nullptr;
  }

  /// The survey by which the CPU finds what the filters keep.
  [[nodiscard]] SurveyCall survey() const {
    SurveyCall call;
    static_cast<NestedCall&>(call) = *this;
    call.goal = Goal::kKeep;
    return call;
  }
};

/// Division by a temperature, as two multiplications: an extreme one has no normal reciprocal.
struct Divider {
  float factor;
  float extra_factor;

  static LOGITKIT_RULE Divider by(float divisor) {
    float extra = 1;
    if (divisor < 0x1p-64F) extra = 0x1p64F;
    if (divisor > 0x1p64F) extra = 0x1p-64F;
    return {1 / (divisor * extra), extra};
  }
};

/// The largest finite value of a float type.
LOGITKIT_RULE float largest_of(DType dtype) {
  if (dtype == DType::kFloat32) return kMaxFloat;
  return dtype == DType::kFloat16 ? 65504.0F : 0x1.FEp127F;
}

}  // namespace logitkit::sampling
