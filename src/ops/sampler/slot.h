#pragma once

// What a sampler keeps for each sequence. Only the tokens that history, a bias or a stop touch cost
// time: they stand in an unordered list, and a bitmap marks them so that a pass over the row can
// leave them to the list. The list is a function of history and settings, but for its order.

#include <cstddef>
#include <cstdint>

#include "logitkit/sampler.h"
#include "math/bits.h"
#include "math/noise.h"
#include "math/penalties.h"
#include "math/weights.h"

namespace logitkit::sampling {

/// Stages 7 to 10 of one row.
struct Filters {
  float temperature = 1;
  int top_k = 0;  ///< 0 keeps all.
  float top_p = 1;
  float min_p = 0;
};

/// The filters, and what follows from them. It is worked out once a request, not once a thread.
struct Method : Filters {
  float scale = 0;  ///< Of `Weights`.
  float inverse_scale = 0;
  bool greedy = false;
  /// Top-p without top-k weighs the nucleus against the whole row.
  bool needs_row_mass = false;

  static LOGITKIT_RULE Method of(const Filters& filters) {
    const bool greedy = filters.temperature == 0 || filters.top_k == 1 || filters.top_p == 0;
    const float scale = Weights::scale_for(filters.temperature);
    return {filters, scale, 1 / scale, greedy, !greedy && filters.top_k == 0 && filters.top_p < 1};
  }
};

LOGITKIT_RULE bool is_valid_temperature(float value) { return value >= 0 && value <= kMaxFloat; }
LOGITKIT_RULE bool is_valid_top_k(std::int64_t value) { return value >= -1; }
LOGITKIT_RULE bool is_probability(float value) { return value >= 0 && value <= 1; }

LOGITKIT_RULE int effective_top_k(std::int64_t top_k, int vocab_size) {
  return top_k > 0 && top_k < vocab_size ? static_cast<int>(top_k) : 0;
}

struct SlotSettings {
  Method filters;
  Penalties penalties;
  std::uint64_t min_tokens = 0;  ///< 0 where there is no stop token to ban.
  std::uint16_t window = 0;      ///< 0 is none.
  bool has_bias = false;
  bool started = false;
};

struct alignas(16) SlotHeader {
  SlotSettings settings;
  Noise noise;  ///< Its position counts the tokens recorded, the prompt aside.
  int entry_count;
  bool was_given_seed;
  std::uint64_t prompt_length;

  /// How many tokens the prompt and output have.
  [[nodiscard]] LOGITKIT_RULE std::uint64_t length() const {
    return prompt_length + noise.position;
  }
  [[nodiscard]] LOGITKIT_RULE std::uint64_t window_begin() const {
    return length() - lesser<std::uint64_t>(length(), settings.window);
  }
};

/// A sequence's latest tokens. They are kept with or without a window, since an update may set one.
struct Recent {
  int ring[kMaxPenaltyWindow];
  /// With a window: how often each of the first entries stands in it. The list is kept in such an
  /// order that no later entry does.
  std::uint16_t counts[kMaxPenaltyWindow];

  /// The token at a place in the prompt and output together.
  LOGITKIT_RULE int& operator[](std::uint64_t place) { return ring[place % kMaxPenaltyWindow]; }
};

struct Slot {
  SlotHeader* header = nullptr;
  std::uint32_t* marks = nullptr;  ///< A bit a token, in whole tiles: set if it has an entry.
  Entry* entries = nullptr;
  float* biases = nullptr;  ///< One an entry.
  Recent* recent = nullptr;

  [[nodiscard]] LOGITKIT_RULE bool is_marked(int token) const {
    return (marks[token >> 5] >> (token & 31) & 1U) != 0;
  }
};

LOGITKIT_RULE int tile_count(int vocab_size) { return tile_of(vocab_size + kTileSize - 1); }
LOGITKIT_RULE int mark_words(int vocab_size) { return tile_count(vocab_size) * (kTileSize / 32); }

/// Where the parts of a slot lie in its body, each at a multiple of 16 bytes. `Recent` comes first.
struct SlotLayout {
  unsigned marks = 0;
  unsigned entries = 0;
  unsigned biases = 0;
  unsigned bytes = 0;

  SlotLayout() = default;
  /// With room for `capacity` entries.
  SlotLayout(int vocab_size, int capacity)
      : marks(sizeof(Recent)),
        entries(marks + sizeof(std::uint32_t) * mark_words(vocab_size)),
        biases(entries + sizeof(Entry) * round_up(capacity, 4)),
        bytes(biases + sizeof(float) * round_up(capacity, 4)) {}

  [[nodiscard]] LOGITKIT_RULE Slot slot(SlotHeader* header, std::byte* body) const {
    return {.header = header,
            .marks = reinterpret_cast<std::uint32_t*>(body + marks),
            .entries = reinterpret_cast<Entry*>(body + entries),
            .biases = reinterpret_cast<float*>(body + biases),
            .recent = reinterpret_cast<Recent*>(body)};
  }
};

/// All slots, in one allocation of which only the headers, at its start, need begin as zeros.
class SlotTable {
 public:
  SlotTable() = default;
  SlotTable(void* memory, int slots, int vocab_size)
      : headers_(static_cast<SlotHeader*>(memory)),
        layout_(vocab_size, vocab_size),
        size_(slots),
        vocab_size_(vocab_size) {}

  static std::size_t bytes_per_slot(int vocab_size) {
    return sizeof(SlotHeader) + SlotLayout(vocab_size, vocab_size).bytes;
  }

  [[nodiscard]] LOGITKIT_RULE int size() const { return size_; }
  [[nodiscard]] LOGITKIT_RULE int vocab_size() const { return vocab_size_; }
  [[nodiscard]] LOGITKIT_RULE const SlotLayout& layout() const { return layout_; }
  [[nodiscard]] LOGITKIT_RULE bool contains(std::int64_t slot) const {
    return slot >= 0 && slot < size_;
  }
  [[nodiscard]] LOGITKIT_RULE bool is_started(std::int64_t slot) const {
    return contains(slot) && headers_[slot].settings.started;
  }

  [[nodiscard]] LOGITKIT_RULE std::byte* body(std::int64_t slot) const {
    return reinterpret_cast<std::byte*>(headers_ + size_) + slot * layout_.bytes;
  }
  LOGITKIT_RULE Slot operator[](std::int64_t slot) const {
    return layout_.slot(headers_ + slot, body(slot));
  }

 private:
  SlotHeader* headers_ = nullptr;
  SlotLayout layout_;
  int size_ = 0;
  int vocab_size_ = 0;
};

}  // namespace logitkit::sampling
