// Ends a `verify` on the GPU: a survey has drawn at every position at once, and a block then finds
// how far a request's tokens reach, and records them.

#include "cuda/cluster.cuh"
#include "cuda/launch.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/kernels.h"
#include "ops/sampler/cuda/window.cuh"

namespace logitkit::cuda {
namespace {

using sampling::Slot;
using sampling::SlotHeader;
using sampling::VerifyCall;

static_assert(kMaxDrafts < kSlotThreads, "A thread to a position.");

/// A request's tokens, by position.
struct Drawn {
  int tokens[kMaxDrafts + 1];
  int indices[kMaxDrafts + 1];  ///< Of each one's entry, or -1.
  Entry entries[kMaxDrafts + 1];
  int reach;  ///< How many the drafts let stand.
  int count;  ///< Fewer if one is a stop token.
  int added;  ///< New entries.
};

/// A thread's share of a slot's entries, from `first` on.
struct EntryBatch {
  static constexpr int kCount = 4;
  static constexpr int kBlockStep = kCount * kSlotThreads;

  __device__ __forceinline__ EntryBatch(const Slot& slot, int first, int entry_count)
      : first(first), end(entry_count) {
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      const int index = first + item * kSlotThreads;
      entries[item] = index < end ? slot.entries[index] : Entry(0);
    }
  }

  /// Notes those that are of drawn tokens.
  __device__ __forceinline__ void match(Drawn& drawn) const {
#pragma unroll 1
    for (int position = 0; first < end && position < drawn.reach; ++position) {
      const int token = drawn.tokens[position];
#pragma unroll
      for (int item = 0; item < kCount; ++item) {
        const int index = first + item * kSlotThreads;
        if (entries[item].token() != token || index >= end) continue;
        drawn.indices[position] = index;
        drawn.entries[position] = entries[item];
        if (entries[item].stop_bit() != 0) atomicMin(&drawn.count, position + 1);
      }
    }
  }

  int first;
  int end;
  Entry entries[kCount];
};

/// The thread of a token's first position counts all of its positions.
__device__ void record(const Slot& slot, const SlotHeader& header, int count, Drawn& drawn) {
  const int position = thread_id();
  if (position >= count) return;
  const int token = drawn.tokens[position];
  (*slot.recent)[header.length() + position] = token;
  std::uint32_t times = 0;
  bool is_first = true;
#pragma unroll 1
  for (int other = 0; other < count; ++other) {
    times += static_cast<std::uint32_t>(drawn.tokens[other] == token);
    is_first &= drawn.tokens[other] != token || other >= position;
  }
  if (!is_first) return;
  const int index = drawn.indices[position];
  Entry entry = index >= 0 ? drawn.entries[position] : Entry(token);
  entry.count_in_output(times);
  if (index >= 0) {
    slot.entries[index] = entry;
  } else {
    add_entry(slot, header.entry_count + atomicAdd(&drawn.added, 1), entry);
  }
}

__device__ __noinline__ void pad_logprobs(const VerifyCall& call, int count) {
  for (int position = count + warp_id(); position < call.positions;
       position += kSlotThreads / kWarpSize) {
    sampling::write_empty(call, call.place_of(blockIdx.x, position), Status::kOk, lane_id(),
                          kWarpSize);
  }
}

__global__ void __launch_bounds__(kSlotThreads)
    verify_kernel(const __grid_constant__ VerifyCall call,
                  const __grid_constant__ PackedArguments packed) {
  __shared__ Drawn drawn;
  __shared__ Tally tally;
  prefetch_parameter(call);
  see_all_but_prior_kernel();
  const std::int64_t request = blockIdx.x;
  const int position = thread_id();
  if (position == 0) {
    drawn.reach = drawn.count = call.positions;
    drawn.added = 0;
  }
  // A bad slot fails the first position.
  const std::int64_t named =
      sampling::RowReader(call, packed.data(), call.place_of(request, 0)).slot();
  const Slot slot = call.table[call.table.contains(named) ? named : 0];
  const SlotHeader header = call.table.contains(named) ? *slot.header : SlotHeader{};
  const std::int64_t draft =
      position < call.positions - 1
          ? call.drafts.line(request).unpacked(packed.data()).integer(position)
          : -1;
  const bool repeated = any_in_block(
      call.records && finds_slot_repeated(call.inputs[sampling::kSlots], gridDim.x, request, 0));
  // With one row to a slot, no other block changes it.
  const int entry_count = repeated ? 0 : header.entry_count;
  const EntryBatch early(slot, thread_id(), entry_count);
  wait_for_prior_kernel();
  admit_next_kernel();

  const Column tokens = call.tokens.line(request);
  if (position < call.positions) {
    const auto token = static_cast<int>(tokens.integer(position));
    drawn.tokens[position] = token;
    drawn.indices[position] = -1;
    if (token != draft || token < 0) atomicMin(&drawn.reach, position + 1);
  }
  __syncthreads();
  early.match(drawn);
  for (int first = thread_id() + EntryBatch::kBlockStep; first < entry_count;
       first += EntryBatch::kBlockStep) {
    EntryBatch(slot, first, entry_count).match(drawn);
  }
  __syncthreads();

  int count = lesser(drawn.reach, drawn.count);
  const Status status =
      repeated ? Status::kInvalidArgument : sampling::status_of_token(drawn.tokens[count - 1]);
  if (status != Status::kOk) count = 0;
  if (thread_id() == kSlotThreads - 1) {
    call.counts.write(request, count);
    call.request_status.write(request, static_cast<int>(status));
  }
  if (call.wants_logprobs()) {
    pad_logprobs(call, count);
  } else if (position >= count && position < call.positions) {
    tokens.write(position, -1);
  }
  if (count == 0 || !call.records) return;
  record(slot, header, count, drawn);
  __syncthreads();
  if (thread_id() == 0) {
    slot.header->entry_count = header.entry_count + drawn.added;
    slot.header->noise.position = header.noise.position + count;
  }
  if (header.settings.window > 0) recount_window(slot, tally);
}

}  // namespace

void load_verify_kernel(Device device) { can_start_early<verify_kernel>(device); }

}  // namespace logitkit::cuda

void logitkit::sampling::run_on_cuda(const Context& context, const VerifyCall& call) {
  const cuda::DeviceGuard guard(context.device());
  VerifyCall packed_call = call;
  cuda::HostArguments arguments(context);
  cuda::pack(arguments, static_cast<SurveyCall&>(packed_call));
  const cuda::PackedArguments packed = arguments.send();
  cuda::launch_survey(context, packed_call, packed);
  cuda::launch(cuda::verify_kernel,
               {.blocks = static_cast<unsigned>(call.requests()),
                .threads = cuda::kSlotThreads,
                .starts_early = cuda::can_start_early<cuda::verify_kernel>(context.device())},
               context, packed_call, packed);
}
