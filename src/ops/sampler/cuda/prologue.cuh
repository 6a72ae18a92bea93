#pragma once

// How a block reads its row out of a call. Different warps follow different pointers, so that the
// latencies overlap.

#include "cuda/cluster.cuh"
#include "ops/sampler/cuda/drafts.cuh"
#include "ops/sampler/cuda/row_values.cuh"
#include "ops/sampler/cuda/slots.cuh"

namespace logitkit::cuda {

/// Asks for the row's slot, which a model's layers have pushed out of the cache since the last
/// step. It runs before the previous kernel has ended, when the slot's number may still change, so
/// that number serves only as a guess. `rank` is the block's among the `blocks` that share the row.
template <class Call>
__device__ __forceinline__ void prefetch_slot(const Call& call, const void* packed,
                                              sampling::Place place, int rank, int blocks) {
  if (thread_id() != kDrawThreads - 1 || call.table.size() == 0) return;
  const Column slots = sampling::RowReader(call, packed, place).column_of(sampling::kSlots);
  // Volatile, to leave no stale copy in L1. The low word of an int64 is enough for a guess.
  const std::int64_t guess =
      slots.present() ? *slots.at<const volatile std::int32_t>(place.request) : place.request;
  if (!call.table.contains(guess)) return;
  const sampling::Slot slot = call.table[guess];
  if (rank == 0) prefetch_span(slot.header, sizeof(sampling::SlotHeader));
  // A small batch waits on latency, and has the bandwidth to fetch what it may not need.
  if (blocks < 4) return;
  if (rank == 1) {
    prefetch_span(slot.marks, sampling::mark_words(call.vocab_size) * sizeof(*slot.marks));
  }
  if (rank == 2) {
    prefetch_span(slot.entries, lesser(kCachedEntries, call.vocab_size) * sizeof(Entry));
  }
}

/// A full grid cannot start early, so a block asks for its logits while it reads its arguments.
template <class Reader>
__device__ __forceinline__ void prefetch_first_tiles(const sampling::NestedCall& call,
                                                     unsigned row) {
  if (lane_id() == 0 && !call.inputs[sampling::kLogitRows].present() &&
      !call.logit_nesting.addresses.present()) {
    prefetch_tiles(call.logit_nesting.line(call.logits, row, nullptr), call.vocab_size,
                   warp_id() * Reader::kBatch, Reader::kBatch);
  }
}

/// This thread's part in filling the block's `row`; true if it finds a bad argument. One thread
/// calls `adapt(row)` once the settings are in.
template <class Call, class Adapt>
__device__ __forceinline__ bool read_row(const Call& call, const void* packed,
                                         sampling::Place place, bool records, Adapt adapt) {
  const sampling::RowReader reader(call, packed, place);
  sampling::Row& row = shared().row;
  if (warp_id() == 0) {
    if (lane_id() != 0) return false;
    reader.read_settings(row);
    if constexpr (Call::kNested) advance_past_drafts(row, call.drafts_before(place));
    adapt(row);
    return false;
  }
  if (warp_id() == 1) return lane_id() == 0 && !reader.read_tables(row);
  constexpr int kFirstSpare = (Call::kNested ? 3 : 2) * kWarpSize;
  if constexpr (Call::kNested) {
    if (warp_id() == 2) {
      read_drafts(call, packed, place);
      return false;
    }
  }
  if (records) {
    return finds_slot_repeated(call.inputs[sampling::kSlots], call.rows, place.row, kFirstSpare);
  }
  if (const int input = thread_id() - kFirstSpare; input < sampling::kInputCount) {
    const Column& column = call.inputs[input];
    if (column.place == Column::Place::kDevice) prefetch(column.at<const std::byte>(place.request));
  }
  return false;
}

/// Waits for `read_row`, and gives the row's status, which is the same in every block.
template <class Call>
__device__ __forceinline__ Status settle_row(bool bad) {
  const bool any_bad = any_in_block(bad);
  Status status = shared().row.status;
  if (Call::kNested && status == Status::kOk) status = shared().drafts.status;
  return any_bad && status == Status::kOk ? Status::kInvalidArgument : status;
}

}  // namespace logitkit::cuda
