// Changes to slots in device memory: a slot to a block.

#include <cub/block/block_scan.cuh>
#include <vector>

#include "cuda/host_arguments.h"
#include "cuda/launch.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/kernels.h"
#include "ops/sampler/cuda/window.cuh"

namespace logitkit::cuda {
namespace {

using sampling::Role;
using sampling::Slot;
using sampling::SlotEdit;
using sampling::SlotTable;
using sampling::TokenList;

/// Adds tokens `first` to `end` of a list to the slot's ring and its length.
__device__ void extend_history(const Slot& slot, const TokenList& list, Role role,
                               std::int64_t first, std::int64_t end) {
  constexpr int kEach = Tally::kChunk / kSlotThreads;
  using Scan = cub::BlockScan<int, kSlotThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const std::uint64_t length = slot.header->length();
  int tokens[kEach];
  int before = 0;
#pragma unroll
  for (int item = 0; item < kEach; ++item) {
    const std::int64_t at = first + std::int64_t{thread_id()} * kEach + item;
    tokens[item] = at < end ? static_cast<int>(list.ids.integer(at)) : -1;
    before += static_cast<int>(tokens[item] >= 0);
  }
  int added = 0;
  Scan(storage).ExclusiveSum(before, before, added);
#pragma unroll
  for (const int token : tokens) {
    if (token >= 0) (*slot.recent)[length + before++] = token;
  }
  __syncthreads();
  if (thread_id() == 0) sampling::advance(*slot.header, role, added);
}

/// Adds a list of tokens to a slot. It ends with a barrier.
__device__ void merge(const Slot& slot, const TokenList& list, Role role, const Column& biases,
                      Tally& tally) {
  const auto note = [&](int index, int cell) {
    sampling::note(slot, index, role, tally.amounts[cell], __uint_as_float(tally.amounts[cell]));
    tally.amounts[cell] = Tally::kMerged;
  };
  for (std::int64_t first = 0; first < list.size; first += Tally::kChunk) {
    const int entry_count = slot.header->entry_count;
    tally.clear();

    bool some_marked = false;
    const std::int64_t end = lesser(list.size, first + Tally::kChunk);
    for (std::int64_t at = first + thread_id(); at < end; at += kSlotThreads) {
      const auto token = static_cast<int>(list.ids.integer(at));
      if (token < 0) continue;
      tally.add(token, role == Role::kBias ? __float_as_uint(biases.real(at)) : 1);
      some_marked |= slot.is_marked(token);
    }
    if (sampling::is_history(role)) extend_history(slot, list, role, first, end);

    tally.match(slot.entries, 0, any_in_block(some_marked) ? entry_count : 0, note);
    __syncthreads();

    for (int cell = thread_id(); cell < Tally::kCells; cell += kSlotThreads) {
      if (tally.tokens[cell] == Tally::kEmpty || tally.amounts[cell] == Tally::kMerged) continue;
      const int index = atomicAdd(&slot.header->entry_count, 1);
      add_entry(slot, index, Entry(tally.tokens[cell]));
      note(index, cell);
    }
    __syncthreads();
  }
}

/// This thread's part in checking a list that the host could not see.
__device__ bool finds_bad_token(const TokenList& list, int vocab_size) {
  bool bad = false;
  if (list.ids.place != Column::Place::kDevice) return bad;
  for (std::int64_t at = thread_id(); at < list.size; at += kSlotThreads) {
    bad |= !sampling::is_token_or_padding(list.ids.integer(at), vocab_size);
  }
  return bad;
}

/// Forgets biases and stops, and the entries that stood only for them. Returns how many are left.
__device__ int keep_history(const Slot& slot) {
  __shared__ int kept;
  if (thread_id() == 0) kept = 0;
  const int count = slot.header->entry_count;
  for (int first = 0; first < count; first += kSlotThreads) {
    const int index = first + thread_id();
    const Entry entry = index < count ? slot.entries[index] : Entry(0);
    __syncthreads();  // Entries move only down, to places that have now been read.
    if (entry.is_seen()) {
      sampling::place(slot, atomicAdd(&kept, 1), entry);
    } else if (index < count) {
      atomicAnd(&slot.marks[entry.token() / 32], ~(1U << (entry.token() % 32)));
    }
  }
  return take_count(kept);
}

__global__ void __launch_bounds__(kSlotThreads)
    edit_kernel(SlotTable table, std::size_t edits_offset, Column status,
                const __grid_constant__ PackedArguments packed) {
  __shared__ Tally tally;
  const SlotEdit& edit =
      reinterpret_cast<const SlotEdit*>(packed.data() + edits_offset)[blockIdx.x];
  const Slot slot = table[edit.slot];
  // An update can find its slot unstarted, if the start failed here and the host never knew.
  bool bad = !edit.restarts && !slot.header->settings.started;
  for (const TokenList& list : edit.lists) bad |= finds_bad_token(list, table.vocab_size());
  bad = any_in_block(bad);
  if (thread_id() == 0) {
    status.write(blockIdx.x, static_cast<int>(bad ? Status::kInvalidArgument : Status::kOk));
    // With nowhere to report it, the slot's last request must not run on in this one's place.
    if (bad && !status.present()) slot.header->settings.started = false;
  }
  if (bad) return;

  const int words = edit.restarts ? sampling::mark_words(table.vocab_size()) : 0;
  for (int word = thread_id(); word < words; word += kSlotThreads) slot.marks[word] = 0;
  const int kept = edit.restarts ? 0 : keep_history(slot);
  if (thread_id() == 0) sampling::write_header(edit, kept, *slot.header);
  __syncthreads();
  for (int role = 0; role < sampling::kRoleCount; ++role) {
    const TokenList& list = edit.lists[role];
    merge(slot, {.ids = list.ids.unpacked(packed.data()), .size = list.size},
          static_cast<Role>(role), edit.bias_values.unpacked(packed.data()), tally);
  }
  if (edit.settings.window > 0) recount_window(slot, tally);
}

__global__ void __launch_bounds__(kSlotThreads)
    append_kernel(sampling::AppendCall call, const __grid_constant__ PackedArguments packed) {
  __shared__ Tally tally;
  const std::int64_t row = blockIdx.x;
  const std::int64_t slot = call.slots.unpacked(packed.data()).integer(row);
  TokenList list = call.tokens_of(row);
  list.ids = list.ids.unpacked(packed.data());
  const bool bad = !call.table.is_started(slot) ||
                   finds_slot_repeated(call.slots, call.rows, row, 0) ||
                   finds_bad_token(list, call.table.vocab_size());
  Status status = any_in_block(bad) ? Status::kInvalidArgument : Status::kOk;
  if (slot == -1) status = Status::kSkipped;
  if (thread_id() == 0) call.status.write(row, static_cast<int>(status));
  if (status != Status::kOk) return;
  merge(call.table[slot], list, Role::kOutput, {}, tally);
  if (call.table[slot].header->settings.window > 0) recount_window(call.table[slot], tally);
}

}  // namespace

void load_edit_kernels() {
  load(edit_kernel);
  load(append_kernel);
}

}  // namespace logitkit::cuda

namespace logitkit::sampling {

void run_on_cuda(const Context& context, const EditCall& call) {
  const cuda::DeviceGuard guard(context.device());
  cuda::HostArguments arguments(context);
  std::vector<SlotEdit> packed_edits(call.edits.begin(), call.edits.end());
  for (SlotEdit& edit : packed_edits) {
    for (TokenList& list : edit.lists) arguments.pack(list.ids, list.size);
    arguments.pack(edit.bias_values, edit.list(Role::kBias).size);
  }
  const std::size_t offset = arguments.pack(std::as_bytes(std::span(packed_edits)));
  cuda::launch(cuda::edit_kernel,
               {.blocks = static_cast<unsigned>(call.edits.size()), .threads = cuda::kSlotThreads},
               context, call.table, offset, call.status, arguments.send());
}

void run_on_cuda(const Context& context, const AppendCall& call) {
  const cuda::DeviceGuard guard(context.device());
  cuda::HostArguments arguments(context);
  AppendCall packed_call = call;
  arguments.pack(packed_call.slots, call.rows);
  arguments.pack(packed_call.tokens, call.rows, call.tokens_per_row);
  cuda::launch(cuda::append_kernel,
               {.blocks = static_cast<unsigned>(call.rows), .threads = cuda::kSlotThreads}, context,
               packed_call, arguments.send());
}

}  // namespace logitkit::sampling
