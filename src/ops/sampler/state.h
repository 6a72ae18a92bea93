#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "logitkit/sampler.h"
#include "ops/sampler/arguments.h"

namespace logitkit {

/// A sampler's slots, and what the host knows of them.
struct Sampler::State {
  SamplerOptions options;
  Device device;
  float softcap = 0;
  std::size_t bytes = 0;
  std::shared_ptr<void> memory;
  sampling::SlotTable table;
  std::vector<std::uint8_t> started;  // Bytes, so that calls on different slots share nothing.
  /// Whether a copy has gone to slots that the host could not see, so that any may be started.
  std::atomic<bool> lost_track = false;

  [[nodiscard]] Checker checker(std::string_view op, const Context& context) const;
  void check_exists(const Checker& check, std::int64_t slot, std::string_view name = "slot") const;
  void check_started(const Checker& check, std::int64_t slot, std::string_view name = "slot") const;

  /// Checks the slots of a call, if the host can see them. Absent, they are the rows' numbers.
  void check_slots(const Checker& check, const Column& slots, std::int64_t rows,
                   bool records) const;

  /// Gives a call this sampler's slots, its logits and its row options. Returns the logits' width.
  template <class Logits>
  std::int64_t bind(sampling::CallBuilder& builder, sampling::NestedCall& call,
                    const Logits& logits, const RowOptions& rows,
                    const std::optional<View>& slots) const {
    const std::int64_t width = builder.add_logits(logits, table.vocab_size(), rows);
    call.softcap = softcap;
    call.table = table;
    builder.add_slots(slots);
    check_slots(builder.check(), call.inputs[sampling::kSlots], call.requests(), call.records);
    return width;
  }
};

namespace sampling {

inline constexpr std::int64_t kMaxSlots = std::int64_t{1} << 24;

/// Ignores -1.
void check_distinct(const Checker& check, std::string_view name, std::vector<std::int64_t> slots);

}  // namespace sampling
}  // namespace logitkit
