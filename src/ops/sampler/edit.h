#pragma once

// Changes to slots, as the front hands them to a back end, and the rules that both apply.

#include <cstdint>
#include <span>

#include "core/column.h"
#include "ops/sampler/slot.h"

namespace logitkit::sampling {

/// Token ids, among which -1 is padding.
struct TokenList {
  Column ids;
  std::int64_t size = 0;
};

LOGITKIT_RULE bool is_token_or_padding(std::int64_t id, int vocab_size) {
  return id >= -1 && id < vocab_size;
}

/// What a list of tokens is to a slot.
enum class Role : std::uint8_t { kPrompt, kOutput, kStop, kBias };
inline constexpr int kRoleCount = 4;

LOGITKIT_RULE bool is_history(Role role) { return role == Role::kPrompt || role == Role::kOutput; }

/// A `start`, or an `update`, which has no prompt or output.
struct SlotEdit {
  int slot = 0;
  bool restarts = false;
  bool was_given_seed = false;  ///< If not, only a restart takes `seed`.
  std::uint64_t seed = 0;
  SlotSettings settings;
  TokenList lists[kRoleCount];  ///< By `Role`.
  Column bias_values;           ///< f32, one a token of the bias list.

  [[nodiscard]] TokenList& list(Role role) { return lists[static_cast<int>(role)]; }
};

struct EditCall {
  SlotTable table;
  std::span<const SlotEdit> edits;
  Column status;
};

struct AppendCall {
  SlotTable table;
  std::int64_t rows = 0;
  Column slots;
  Grid tokens;
  std::int64_t tokens_per_row = 0;
  Column status;

  [[nodiscard]] LOGITKIT_RULE TokenList tokens_of(std::int64_t row) const {
    return {.ids = tokens.line(row), .size = tokens_per_row};
  }
};

/// Notes that entry `index` stood `times` times in a list, or has `bias`.
LOGITKIT_RULE void note(const Slot& slot, int index, Role role, std::uint32_t times, float bias) {
  Entry& entry = slot.entries[index];
  if (role == Role::kPrompt) entry.count_in_prompt(times);
  if (role == Role::kOutput) entry.count_in_output(times);
  if (role == Role::kStop) entry.set_stop(true);
  if (role == Role::kBias) slot.biases[index] = bias;
}

/// Advances the slot past `count` tokens of a prompt or an output.
LOGITKIT_RULE void advance(SlotHeader& header, Role role, int count) {
  (role == Role::kPrompt ? header.prompt_length : header.noise.position) += count;
}

/// Fills entry `index` with no bias and no stop. The caller sets its mark.
LOGITKIT_RULE void place(const Slot& slot, int index, Entry entry) {
  entry.set_stop(false);
  slot.entries[index] = entry;
  slot.biases[index] = 0;
}

/// Makes entries `a` and `b` trade places.
LOGITKIT_RULE void exchange(const Slot& slot, int a, int b) {
  const Entry entry = slot.entries[a];
  const float bias = slot.biases[a];
  slot.entries[a] = slot.entries[b];
  slot.biases[a] = slot.biases[b];
  slot.entries[b] = entry;
  slot.biases[b] = bias;
}

/// Writes all of an edit but its lists, given the entries that outlast the old settings.
LOGITKIT_RULE void write_header(const SlotEdit& edit, int entries_kept, SlotHeader& header) {
  header.settings = edit.settings;
  header.entry_count = entries_kept;
  if (edit.restarts || edit.was_given_seed) {
    header.noise.seed = edit.seed;
    header.was_given_seed = edit.was_given_seed;
  }
  if (edit.restarts) header.noise.position = header.prompt_length = 0;
}

}  // namespace logitkit::sampling
