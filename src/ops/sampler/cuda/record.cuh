#pragma once

// Counts a drawn token in the slot of the block's row.

#include "ops/sampler/cuda/shared.cuh"
#include "ops/sampler/cuda/window.cuh"

namespace logitkit::cuda {

/// Asks for the entries that `record` will search, if the draw itself has no need of them.
__device__ __forceinline__ void prefetch_for_record() {
  constexpr int kPerSector = 32 / sizeof(Entry);
  const sampling::Row& row = shared().row;
  const int index = thread_id() * kPerSector;
  if (row.entry_count == 0 && index < row.slot_entries) prefetch(row.slot.entries + index);
}

/// The index of the winner's entry, if it is in this thread's share of them; otherwise -1.
__device__ __forceinline__ int find_entry(const sampling::Slot& slot, Key winner, Entry& entry) {
  constexpr int kInFlight = 4;
  const int token = token_of(winner);
  const int count = shared().row.slot_entries;
  // A short list is searched in the time that it would take to read the mark.
  const bool is_long = count > kInFlight * kDrawThreads;
  if (is_long && !slot.is_marked(token)) return -1;
  const bool has_tops = is_long && shared().row.entry_count > 0;
  int found = -1;
#pragma unroll 1
  for (int first = thread_id(); first < count; first += kInFlight * kDrawThreads) {
    Entry others[kInFlight];
#pragma unroll
    for (int item = 0; item < kInFlight; ++item) {
      const int index = first + item * kDrawThreads;
      const bool ruled_out =
          has_tops && index >= kCachedEntries &&
          shared().chunk_tops[static_cast<unsigned>(index) / kChunkSize % kChunkTops] <
              value_of(winner);
      others[item] = index < count && !ruled_out ? slot.entries[index] : Entry(token ^ 1);
    }
#pragma unroll
    for (int item = 0; item < kInFlight; ++item) {
      if (others[item].token() != token) continue;
      found = first + item * kDrawThreads;
      entry = others[item];
    }
  }
  return found;
}

__device__ __forceinline__ void record(Key winner) {
  const sampling::Row& row = shared().row;
  const sampling::Slot slot = in_global_memory(row.slot);
  Entry entry(token_of(winner));
  const int found = find_entry(slot, winner, entry);
  const bool is_new = !any_in_block(found >= 0);
  if (is_new ? thread_id() == 0 : found >= 0) {
    entry.count_in_output(1);
    slot.header->noise.position = row.noise.position + 1;
    (*slot.recent)[row.prompt_length + row.noise.position] = token_of(winner);
    if (is_new) {
      add_entry(slot, row.slot_entries, entry);
      slot.header->entry_count = row.slot_entries + 1;
    } else {
      slot.entries[found] = entry;
    }
  }
  if (row.settings.window == 0) return;
  // The draw is over, and its memory serves as the tally.
  static_assert(sizeof(Tally) <=
                    sizeof(Shared::histogram) + sizeof(Shared::queue) + sizeof(Shared::shortlist) &&
                kDrawThreads == kSlotThreads);
  recount_window(row.slot, *reinterpret_cast<Tally*>(shared().histogram));
}

}  // namespace logitkit::cuda
