#pragma once

// What the kernels that record tokens share.

#include "core/column.h"
#include "cuda/block.cuh"
#include "ops/sampler/edit.h"

namespace logitkit::cuda {

/// This thread's part in asking whether another row names the slot of `row`: combine the block's
/// answers with `any_in_block`. The threads from `first_thread` on share the work. The host has
/// checked the slots that it could see.
__device__ __forceinline__ bool finds_slot_repeated(const Column& slots, std::int64_t rows,
                                                    std::int64_t row, int first_thread) {
  if (slots.place != Column::Place::kDevice || thread_id() - first_thread >= rows) return false;
  const std::int64_t slot = slots.integer(row);
  bool repeated = false;
#pragma unroll 1
  for (std::int64_t other = thread_id() - first_thread; other < rows;
       other += blockDim.x - first_thread) {
    repeated |= slots.integer(other) == slot && other != row;
    if (slot < 0) return false;
  }
  return repeated;
}

/// A slot that came through shared memory, whose pointers the compiler can no longer place.
__device__ __forceinline__ sampling::Slot in_global_memory(const sampling::Slot& slot) {
  return {global(slot.header), global(slot.marks), global(slot.entries), global(slot.biases),
          global(slot.recent)};
}

__device__ __forceinline__ void add_entry(const sampling::Slot& slot, int index, Entry entry) {
  sampling::place(slot, index, entry);
  atomicOr(&slot.marks[entry.token() / 32], 1U << (entry.token() % 32));
}

}  // namespace logitkit::cuda
