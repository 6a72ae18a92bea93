#pragma once

// Keeps a slot's counts of the tokens in its penalty window.

#include "ops/sampler/cuda/slots.cuh"
#include "ops/sampler/cuda/tally.cuh"

namespace logitkit::cuda {

/// Counts the window afresh from the ring. The whole block calls this after its changes to the
/// slot.
inline __device__ __noinline__ void recount_window(sampling::Slot slot, Tally& tally) {
  __shared__ int vacant;  // No entry before this one is out of the window.
  std::uint16_t* const counts = slot.recent->counts;
  static_assert(sizeof(slot.recent->counts) == kSlotThreads * sizeof(uint4));
  __syncthreads();
  reinterpret_cast<uint4*>(counts)[thread_id()] = {};
  if (thread_id() == 0) vacant = 0;
  const int entry_count = slot.header->entry_count;
  const std::uint64_t end = slot.header->length();
  for (std::uint64_t first = slot.header->window_begin(); first < end; first += Tally::kChunk) {
    const auto size = static_cast<int>(lesser<std::uint64_t>(end - first, Tally::kChunk));
    tally.clear();
    for (int at = thread_id(); at < size; at += kSlotThreads) {
      tally.add((*slot.recent)[first + at], 1);
    }
    __syncthreads();
    int found = 0;
    tally.match(slot.entries, 0, lesser(entry_count, kMaxPenaltyWindow), [&](int index, int cell) {
      counts[index] += tally.amounts[cell];
      found += static_cast<int>(tally.amounts[cell]);
    });
    if (block_sum(found) == size) continue;
    // A late entry that is in the window trades places with an early one that is not.
    tally.match(slot.entries, kMaxPenaltyWindow, entry_count, [&](int index, int cell) {
      int early = atomicAdd(&vacant, 1);
      while (counts[early] != 0) early = atomicAdd(&vacant, 1);
      sampling::exchange(slot, index, early);
      counts[early] = tally.amounts[cell];
    });
    __syncthreads();
  }
}

}  // namespace logitkit::cuda
