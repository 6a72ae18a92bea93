#pragma once

// Copies between slots, as the front hands them to a back end, and the rules that both apply.

#include <cstdint>

#include "core/column.h"
#include "ops/sampler/slot.h"

namespace logitkit::sampling {

struct CopyCall {
  SlotTable to, from;
  bool within_table = false;  ///< Whether they are the same.
  std::int64_t pairs = 0;
  Column dst, src, seeds, status;
  std::uint64_t entropy = 0;
};

/// A span of a slot's body.
struct Part {
  unsigned offset;
  unsigned bytes;
};

inline constexpr int kPartCount = 5;

/// The parts of a body that mean something under `header`.
LOGITKIT_RULE Part part_of(const SlotLayout& layout, const SlotHeader& header, int part) {
  const auto entries = static_cast<unsigned>(header.entry_count);
  const auto recent =
      static_cast<unsigned>(lesser<std::uint64_t>(header.length(), kMaxPenaltyWindow));
  if (part == 0) return {0, recent * unsigned{sizeof(int)}};
  if (part == 1) {
    return {sizeof(Recent::ring),
            header.settings.window > 0 ? unsigned{sizeof(Recent::counts)} : 0};
  }
  if (part == 2) return {layout.marks, layout.entries - layout.marks};
  if (part == 3) return {layout.entries, entries * unsigned{sizeof(Entry)}};
  return {layout.biases, header.settings.has_bias ? entries * unsigned{sizeof(float)} : 0};
}

/// The header that a pair's copy gets. Neither slot has been changed yet.
LOGITKIT_RULE SlotHeader copied_header(const CopyCall& call, const void* packed, std::int64_t pair,
                                       std::int64_t dst, std::int64_t src) {
  SlotHeader header = *call.from[src].header;
  if (call.seeds.present()) {
    header.noise.seed = static_cast<std::uint64_t>(call.seeds.unpacked(packed).integer(pair));
    header.was_given_seed = true;
  } else if (!header.was_given_seed) {
    // A graph freezes the entropy, but the seeds that the slots had differ from replay to replay.
    const std::uint64_t mixed = derived_seed(call.entropy ^ header.noise.seed, pair + 1);
    header.noise.seed = derived_seed(mixed ^ call.to[dst].header->noise.seed, 1);
  }
  return header;
}

}  // namespace logitkit::sampling
