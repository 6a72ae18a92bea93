#pragma once

// One row of a call, and how it is read out of the call.

#include <cstdint>

#include "core/column.h"
#include "logitkit/status.h"
#include "math/noise.h"
#include "math/penalties.h"
#include "ops/sampler/call.h"

namespace logitkit::sampling {

/// All that decides one token.
struct Row {
  Status status = Status::kOk;  ///< Unless it is `kOk`, nothing else is meaningful.
  int vocab_size = 0;
  float softcap = 0;
  int entry_count = 0;   ///< 0 if the settings change no token: the marks then hide nothing.
  int slot_entries = 0;  ///< How many the slot has, whatever the settings.
  Line logits, mask, bias;
  Slot slot;
  SlotSettings settings;
  Noise noise{};
  std::uint64_t prompt_length = 0;

  [[nodiscard]] LOGITKIT_RULE const Method& filters() const { return settings.filters; }
  [[nodiscard]] LOGITKIT_RULE bool bans_stops() const {
    return noise.position < settings.min_tokens;
  }
  [[nodiscard]] LOGITKIT_RULE bool allows(int token) const {
    return mask.data == nullptr || (mask.word(token >> 5) >> (token & 31) & 1U) != 0;
  }

  /// Whether the settings change any token that has an entry.
  static LOGITKIT_RULE bool adjusts(const SlotSettings& settings, std::uint64_t position) {
    const Penalties& penalties = settings.penalties;
    return penalties.repetition != 1 || penalties.presence != 0 || penalties.frequency != 0 ||
           settings.has_bias || position < settings.min_tokens;
  }

  LOGITKIT_RULE void take_slot(const Slot& from, const SlotHeader& header) {
    slot = from;
    settings = header.settings;
    noise = header.noise;
    prompt_length = header.prompt_length;
    slot_entries = header.entry_count;
    entry_count = adjusts(header.settings, header.noise.position) ? header.entry_count : 0;
  }
};

/// Reads one row's arguments, in two halves that can run side by side. Whatever the columns hold,
/// it reads nothing out of bounds.
template <class Call>
class RowReader {
 public:
  /// `packed` is where the launch's host arguments landed; the CPU has none.
  LOGITKIT_RULE RowReader(const Call& call, const void* packed, Place place)
      : call_(call), packed_(packed), place_(place) {}

  [[nodiscard]] LOGITKIT_RULE Line logits() const {
    return line_of(call_.logits, &NestedCall::logit_nesting, integer(kLogitRows, place_.row));
  }

  /// The number that the row gives for its slot.
  [[nodiscard]] LOGITKIT_RULE std::int64_t slot() const { return integer(kSlots, place_.request); }

  /// False if the row names a line that a table lacks.
  LOGITKIT_RULE bool read_tables(Row& row) const {
    row.vocab_size = call_.vocab_size;
    row.softcap = call_.softcap;
    row.logits = logits();
    const bool has_mask = read_line(call_.mask, &NestedCall::mask_nesting, kMaskRows, row.mask);
    const bool has_bias = read_line(call_.bias, &NestedCall::bias_nesting, kBiasRows, row.bias);
    return row.logits.data != nullptr && has_mask && has_bias;
  }

  /// The settings and history are the slot's as it stands, with no draft counted.
  LOGITKIT_RULE void read_settings(Row& row) const {
    row.status = call_.table.size() > 0 ? read_slot(row) : read_parameters(row);
  }

  /// An input's values at the row's position, by request.
  [[nodiscard]] LOGITKIT_RULE Column column_of(Input input) const {
    const Column column = call_.inputs[input].unpacked(packed_);
    if constexpr (Call::kNested) {
      return column.shifted(place_.position * call_.position_strides[input]);
    }
    return column;
  }

 private:
  [[nodiscard]] LOGITKIT_RULE std::int64_t integer(Input input, std::int64_t absent) const {
    return call_.inputs[input].present() ? column_of(input).integer(place_.request) : absent;
  }

  [[nodiscard]] LOGITKIT_RULE float real(Input input, float absent) const {
    return call_.inputs[input].present() ? column_of(input).real(place_.request) : absent;
  }

  [[nodiscard]] LOGITKIT_RULE Line line_of(const Table& table, Nesting NestedCall::* nesting,
                                           std::int64_t row) const {
    if constexpr (Call::kNested) return (call_.*nesting).line(table, row, packed_);
    return table[row];
  }

  LOGITKIT_RULE bool read_line(const Table& table, Nesting NestedCall::* nesting, Input input,
                               Line& line) const {
    const std::int64_t named = integer(input, table.rows > 0 ? place_.row : -1);
    line = line_of(table, nesting, named);
    return named == -1 || table.contains(named);
  }

  LOGITKIT_RULE Status read_slot(Row& row) const {
    const std::int64_t named = slot();
    if (!call_.table.contains(named)) {
      return named == -1 ? Status::kSkipped : Status::kInvalidArgument;
    }
    const Slot slot = call_.table[named];
    const SlotHeader header = *slot.header;
    row.take_slot(slot, header);
    return header.settings.started ? Status::kOk : Status::kInvalidArgument;
  }

  LOGITKIT_RULE Status read_parameters(Row& row) const {
    const std::int64_t top_k = integer(kTopK, call_.filters.top_k);
    const Filters filters{.temperature = real(kTemperature, call_.filters.temperature),
                          .top_k = effective_top_k(top_k, call_.vocab_size),
                          .top_p = real(kTopP, call_.filters.top_p),
                          .min_p = real(kMinP, call_.filters.min_p)};
    const std::int64_t position =
        integer(kPosition, static_cast<std::int64_t>(call_.noise.position));
    const auto seed =
        static_cast<std::uint64_t>(integer(kSeed, static_cast<std::int64_t>(call_.noise.seed)));
    row.slot = {};
    row.entry_count = row.slot_entries = 0;
    row.settings = {.filters = Method::of(filters), .penalties = {}};
    row.noise = {.seed = call_.derives_seeds ? derived_seed(seed, place_.row) : seed,
                 .position = static_cast<std::uint64_t>(position)};
    const bool valid = is_valid_temperature(filters.temperature) && is_valid_top_k(top_k) &&
                       is_probability(filters.top_p) && is_probability(filters.min_p) &&
                       position >= 0;
    return valid ? Status::kOk : Status::kInvalidArgument;
  }

  const Call& call_;
  const void* packed_;
  Place place_;
};

/// The status of a row whose greatest value, NaN above all, is `max`.
LOGITKIT_RULE Status status_from_max(float max) {
  if (max == -kInfinity) return Status::kNoCandidate;
  return is_finite(max) ? Status::kOk : Status::kInvalidLogits;
}

LOGITKIT_RULE void write_result(const DrawCall& call, std::int64_t index, Status status,
                                int token) {
  call.tokens.write(index, status == Status::kOk ? token : -1);
  call.status.write(index, static_cast<std::int32_t>(status));
}

}  // namespace logitkit::sampling
