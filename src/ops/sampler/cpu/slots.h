#pragma once

// Changes to one slot in host memory.

#include <cstddef>
#include <memory>

#include "ops/sampler/slot.h"

namespace logitkit::cpu {

/// The index of a marked token's entry.
int search(const sampling::Slot& slot, int token);

/// Counts one token in the output of `slot`.
void record(const sampling::Slot& slot, int token);

/// A slot outside any table, to try drafts on or to hold what is about to be overwritten.
class ScratchSlot {
 public:
  ScratchSlot(int vocab_size, int capacity);

  /// Becomes a copy of a slot of `table`, whose entries fit.
  sampling::Slot take(const sampling::SlotTable& table, const sampling::Slot& slot);
  /// Copies all but the header to a slot of `table`.
  void give(const sampling::SlotTable& table, const sampling::Slot& slot) const;

 private:
  sampling::SlotHeader header_{};
  sampling::SlotLayout layout_;
  std::unique_ptr<std::byte[]> body_;
};

}  // namespace logitkit::cpu
