#pragma once

// The stages that change a logit before temperature. A finite value stays finite unless it is
// banned; a ban overrides even NaN. There are no branches, so that loops over them vectorise.

#include <cstdint>

#include "math/bits.h"

namespace logitkit {

/// What a slot knows of one token, in one word: id, whether it is a stop token, and two counts.
class Entry {
 public:
  static constexpr std::uint32_t kMaxPromptCount = (1U << 21) - 1;
  static constexpr std::uint32_t kMaxOutputCount = (1U << 22) - 1;

  Entry() = default;
  LOGITKIT_RULE explicit Entry(int token) : bits_(static_cast<std::uint64_t>(token)) {}

  [[nodiscard]] LOGITKIT_RULE int token() const { return static_cast<int>(bits_ & (kStop - 1)); }
  [[nodiscard]] LOGITKIT_RULE int stop_bit() const { return static_cast<int>(bits_ / kStop & 1); }
  [[nodiscard]] LOGITKIT_RULE std::uint32_t in_prompt() const {
    return static_cast<std::uint32_t>(bits_ >> kPromptShift) & kMaxPromptCount;
  }
  [[nodiscard]] LOGITKIT_RULE std::uint32_t in_output() const {
    return static_cast<std::uint32_t>(bits_ >> kOutputShift);
  }
  [[nodiscard]] LOGITKIT_RULE bool is_seen() const { return in_prompt() + in_output() != 0; }

  /// The entry as a window sees it, in which its token stands `times` times. A window reaches the
  /// prompt only once it holds the whole output, so that one number gives both counts.
  [[nodiscard]] LOGITKIT_RULE Entry within_window(std::uint32_t times) const {
    const std::uint64_t output = lesser(times, in_output());
    Entry entry;
    entry.bits_ =
        (bits_ & (2 * kStop - 1)) | (times - output) << kPromptShift | output << kOutputShift;
    return entry;
  }

  LOGITKIT_RULE void set_stop(bool stop) { bits_ = (bits_ & ~kStop) | (stop ? kStop : 0); }
  LOGITKIT_RULE void count_in_prompt(std::uint32_t times) {
    bits_ += std::uint64_t{lesser(times, kMaxPromptCount - in_prompt())} << kPromptShift;
  }
  LOGITKIT_RULE void count_in_output(std::uint32_t times) {
    bits_ += std::uint64_t{lesser(times, kMaxOutputCount - in_output())} << kOutputShift;
  }

 private:
  static constexpr std::uint64_t kStop = 1U << 20;
  static constexpr int kPromptShift = 21;
  static constexpr int kOutputShift = 42;

  std::uint64_t bits_;
};

struct Penalties {
  float repetition = 1;
  float presence = 0;
  float frequency = 0;
  bool count_prompt = false;
};

LOGITKIT_RULE float add_bias(float x, float bias) {
  const float sum = x + bias;
  const float bounded = saturate(sum);
  const float if_x_finite = is_finite(bias) ? bounded : sum;
  const float added = is_finite(x) ? if_x_finite : sum;
  const float if_x_allowed = bias == -kInfinity ? bias : added;
  return x == -kInfinity ? x : if_x_allowed;
}

/// A token's value after the three penalties and the ban on stop tokens.
LOGITKIT_RULE float penalize(float x, Entry entry, Penalties penalties, bool ban_stops) {
  const auto in_prompt = static_cast<int>(entry.in_prompt());
  const auto in_output = static_cast<int>(entry.in_output());
  const int count = in_output + (in_prompt & -static_cast<int>(penalties.count_prompt));
  const float repetition = in_prompt + in_output > 0 ? penalties.repetition : 1.0F;
  const float presence = count > 0 ? penalties.presence : 0.0F;
  const float divided = x / repetition;
  const float multiplied = x * repetition;
  const float repeated = saturate(x > 0 ? divided : multiplied);
  const float counted =
      saturate(saturate(repeated - presence) - penalties.frequency * static_cast<float>(count));
  const float penalized = is_finite(x) ? counted : x;
  return (entry.stop_bit() & static_cast<int>(ban_stops)) != 0 ? -kInfinity : penalized;
}

}  // namespace logitkit
