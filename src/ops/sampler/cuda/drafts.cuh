#pragma once

// Counts the drafts before a row's position as history, without touching its slot: the positions of
// a request run at once. Draft i stands as an entry after the slot's own, unless its token has one.
// So the same tokens have entries as after an `append`, and every sum is rounded as it would be
// then.

#include "ops/sampler/cuda/shared.cuh"
#include "ops/sampler/edit.h"

namespace logitkit::cuda {

__device__ __forceinline__ int draft_at(int index) { return shared().drafts.ids[index]; }

__device__ __forceinline__ bool has_draft_in(int tile) {
  return (shared().drafts.tiles[tile >> 5] >> (tile & 31) & 1U) != 0;
}

/// One warp fills the block's `drafts`.
__device__ __forceinline__ void read_drafts(const sampling::NestedCall& call, const void* packed,
                                            sampling::Place place) {
  Drafts& drafts = shared().drafts;
  const Column ids = call.drafts.line(place.request).unpacked(packed);
  const int total = call.drafts.present() ? call.positions - 1 : 0;
  const int count = call.drafts_before(place);
  static_assert(sizeof(drafts.tiles) == kWarpSize * sizeof(uint4));
  reinterpret_cast<uint4*>(drafts.tiles)[lane_id()] = {};
  __syncwarp();
  // Negated places, of the first -1 and the first bad id.
  int end = -total;
  int bad = -total;
#pragma unroll 1
  for (int index = lane_id(); index < total; index += kWarpSize) {
    const std::int64_t id = ids.integer(index);
    if (id == -1) {
      end = greater(end, -index);
    } else if (!sampling::is_token_or_padding(id, call.vocab_size)) {
      bad = greater(bad, -index);
    } else if (index < count) {
      drafts.ids[index] = static_cast<int>(id);
      atomicOr(&drafts.tiles[id >> 13], 1U << (id >> 8 & 31));
    }
  }
  end = -warp_max(end);
  bad = -warp_max(bad);
  if (lane_id() != 0) return;
  drafts.count = count;
  drafts.status = count > end ? Status::kSkipped : Status::kOk;
  if (bad < end) drafts.status = Status::kInvalidArgument;
}

/// Moves a row that has its slot's settings on by `count` drafts.
__device__ __forceinline__ void advance_past_drafts(sampling::Row& row, int count) {
  if (count == 0 || row.status != Status::kOk) return;
  row.noise.position += count;
  row.entry_count =
      sampling::Row::adjusts(row.settings, row.noise.position) ? row.slot_entries + count : 0;
}

/// Adds the drafts' bits to `marks`, the slot's words at `word(i)`.
template <int kCount, class Word>
__device__ __forceinline__ void mark_drafts(Word word, std::uint32_t (&marks)[kCount]) {
  if (shared().drafts.count == 0) return;
  bool touched = false;
#pragma unroll
  for (int item = 0; item < kCount; ++item) touched |= has_draft_in(tile_of(word(item) * 32));
#pragma unroll 1
  for (int index = 0; touched && index < shared().drafts.count; ++index) {
    const int token = draft_at(index);
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      if (token >> 5 == word(item)) marks[item] |= 1U << (token & 31);
    }
  }
}

/// How often entry `index` of the slot stands in its window.
__device__ __forceinline__ std::uint32_t times_in_window(int index) {
  const sampling::Row& row = shared().row;
  return index < lesser(row.slot_entries, kMaxPenaltyWindow)
             ? global(row.slot.recent)->counts[index]
             : 0;
}

struct DraftedEntry {
  Entry entry;     ///< As the penalties see it.
  bool is_repeat;  ///< Whether it is a draft whose token has an earlier entry.
};

inline __device__ __noinline__ DraftedEntry count_drafts(Entry entry, int index) {
  const sampling::Row& row = shared().row;
  const int token = entry.token();
  const int count = shared().drafts.count;
  const int window = row.settings.window;
  const int own_draft = index - row.slot_entries;
  bool is_repeat = own_draft >= 0 && row.slot.is_marked(token);
  std::uint32_t drafted = 0;
  std::uint32_t recent = window > 0 ? times_in_window(index) : 0;
#pragma unroll 1
  for (int draft = 0; draft < count; ++draft) {
    if (draft_at(draft) != token) continue;
    is_repeat |= draft < own_draft;
    ++drafted;
    ++recent;
  }
  entry.count_in_output(drafted);
  if (window == 0) return {entry, is_repeat};
  // Each draft pushes a token out of a full window: one of the slot's, or an earlier draft.
  const auto length = static_cast<std::int64_t>(row.prompt_length + row.noise.position) - count;
#pragma unroll 1
  for (int draft = 0; draft < count; ++draft) {
    const std::int64_t place = length + draft - window;
    if (place < 0) continue;
    const int pushed = place < length ? (*row.slot.recent)[place] : draft_at(draft - window);
    recent -= static_cast<std::uint32_t>(pushed == token);
  }
  return {entry.within_window(recent), is_repeat};
}

}  // namespace logitkit::cuda
