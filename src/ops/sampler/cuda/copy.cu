// Copies between slots in device memory. A slot may be both read and overwritten, and no temporary
// could hold them all. So a block takes one narrow slab of every pair's body: it reads all the
// sources' parts of that slab, and only then writes the copies'.

#include "cuda/block.cuh"
#include "cuda/cluster.cuh"
#include "cuda/launch.h"
#include "cuda/temporary.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/kernels.h"

namespace logitkit::cuda {
namespace {

using sampling::CopyCall;
using sampling::kPartCount;

constexpr int kPlanThreads = 64;
constexpr int kMoveThreads = 512;
constexpr int kInFlight = 4;
/// How many vectors a block holds in shared memory. With more pairs, it holds them in a temporary.
constexpr int kStaged = kInFlight * kMoveThreads;

/// One pair, checked and measured before any slot changes.
struct alignas(16) Move {
  sampling::SlotHeader header;
  int dst;  ///< -1 if there is nothing to do.
  int src;
  int vectors[kPartCount];
};

/// A block to a pair.
__global__ void __launch_bounds__(kPlanThreads)
    plan_kernel(const __grid_constant__ CopyCall call,
                const __grid_constant__ PackedArguments packed, Move* moves) {
  wait_for_prior_kernel();
  admit_next_kernel();
  const std::int64_t pair = blockIdx.x;
  const Column dsts = call.dst.unpacked(packed.data());
  const Column srcs = call.src.unpacked(packed.data());
  const std::int64_t dst = dsts.integer(pair);
  const std::int64_t src = srcs.integer(pair);
  bool repeated = false;
  for (std::int64_t other = thread_id();
       call.dst.place == Column::Place::kDevice && other < call.pairs; other += kPlanThreads) {
    repeated |= dsts.integer(other) == dst && other != pair && srcs.integer(other) != -1;
  }
  repeated = any_in_block(repeated);
  if (thread_id() != 0) return;
  Status status = repeated || !call.to.contains(dst) || !call.from.is_started(src)
                      ? Status::kInvalidArgument
                      : Status::kOk;
  if (dst == -1 || src == -1) status = Status::kSkipped;
  call.status.write(pair, static_cast<int>(status));
  Move move{.dst = -1};
  if (status == Status::kOk) {
    move = {sampling::copied_header(call, packed.data(), pair, dst, src), static_cast<int>(dst),
            static_cast<int>(src)};
#pragma unroll
    for (int part = 0; part < kPartCount; ++part) {
      const unsigned bytes = sampling::part_of(call.to.layout(), move.header, part).bytes;
      move.vectors[part] = call.within_table && dst == src
                               ? 0
                               : static_cast<int>(divide_up<unsigned>(bytes, sizeof(uint4)));
    }
  }
  moves[pair] = move;
}

/// The vectors from `first` on of one part, 1 << `width_bits` from each pair.
struct Slab {
  const Move* moves;
  int items;
  int width_bits;
  int part;
  int first;
  unsigned part_offset;

  /// Where an item lies in `table`, or null if its pair's part is shorter.
  [[nodiscard]] __device__ __forceinline__ uint4* find(int item, const sampling::SlotTable& table,
                                                       int Move::* slot) const {
    if (item >= items) return nullptr;
    const Move& move = moves[item >> width_bits];
    const int vector = first + (item & ((1 << width_bits) - 1));
    return vector < move.vectors[part]
               ? reinterpret_cast<uint4*>(table.body(move.*slot) + part_offset) + vector
               : nullptr;
  }

  __device__ __forceinline__ void move(const sampling::SlotTable& from,
                                       const sampling::SlotTable& to, uint4* stage) const {
    for (int base = thread_id(); base < items; base += kStaged) {
      uint4 loaded[kInFlight];
#pragma unroll
      for (int turn = 0; turn < kInFlight; ++turn) {
        const uint4* source = find(base + turn * kMoveThreads, from, &Move::src);
        loaded[turn] = source != nullptr ? *source : uint4{};
      }
#pragma unroll
      for (int turn = 0; turn < kInFlight; ++turn) stage[base + turn * kMoveThreads] = loaded[turn];
    }
    __syncthreads();
#pragma unroll 4
    for (int item = thread_id(); item < items; item += kMoveThreads) {
      if (uint4* copy = find(item, to, &Move::dst)) *copy = stage[item];
    }
  }
};

__global__ void __launch_bounds__(kMoveThreads)
    move_kernel(sampling::SlotTable from, sampling::SlotTable to, const Move* moves, int pairs,
                int width_bits, uint4* stages) {
  __shared__ uint4 own_stage[kStaged];
  __shared__ int longest[kPartCount];
  if (thread_id() < kPartCount) longest[thread_id()] = 0;
  __syncthreads();
  wait_for_prior_kernel();
  admit_next_kernel();
  for (int pair = thread_id(); pair < round_up(pairs, kWarpSize); pair += kMoveThreads) {
#pragma unroll
    for (int part = 0; part < kPartCount; ++part) {
      const int vectors = warp_max(pair < pairs ? moves[pair].vectors[part] : 0);
      if (lane_id() == 0) atomicMax(&longest[part], vectors);
    }
  }
  __syncthreads();
  uint4* const stage =
      stages != nullptr ? stages + std::size_t{blockIdx.x} * round_up(pairs, kStaged) : own_stage;
  // The blocks take the slabs of all parts in turn.
  auto slab = static_cast<int>(blockIdx.x);
#pragma unroll 1
  for (int part = 0; part < kPartCount; ++part) {
    const int slabs = divide_up(longest[part], 1 << width_bits);
    const unsigned offset = sampling::part_of(to.layout(), {}, part).offset;
    for (; slab < slabs; slab += static_cast<int>(gridDim.x)) {
      Slab{moves, pairs << width_bits, width_bits, part, slab << width_bits, offset}.move(from, to,
                                                                                          stage);
    }
    slab -= slabs;
  }
  const auto threads = static_cast<int>(gridDim.x * kMoveThreads);
  for (int pair = threads - 1 - static_cast<int>(blockIdx.x * kMoveThreads) - thread_id();
       pair < pairs; pair += threads) {
    if (moves[pair].dst >= 0) *to[moves[pair].dst].header = moves[pair].header;
  }
}

}  // namespace

void load_copy_kernels(Device device) {
  can_start_early<plan_kernel>(device);
  can_start_early<move_kernel>(device);
}

}  // namespace logitkit::cuda

void logitkit::sampling::run_on_cuda(const Context& context, const CopyCall& call) {
  using cuda::kStaged;
  const cuda::DeviceGuard guard(context.device());
  const auto pairs = static_cast<int>(call.pairs);
  int width_bits = 7;  // Wider slabs would leave a few pairs too few blocks.
  while (width_bits > 0 && call.pairs << width_bits > kStaged) --width_bits;
  const bool fits = pairs <= kStaged;
  const auto most_slabs =
      divide_up<unsigned>(call.to.layout().bytes / sizeof(uint4), 1U << width_bits);
  const unsigned blocks = lesser(most_slabs, fits ? 256U : 32U);
  const std::size_t move_bytes = sizeof(cuda::Move) * pairs;
  const cuda::Temporary memory(
      context, move_bytes + (fits ? 0 : sizeof(uint4) * blocks * round_up(pairs, kStaged)));
  auto* const moves = reinterpret_cast<cuda::Move*>(memory.data());

  CopyCall packed_call = call;
  cuda::HostArguments arguments(context);
  for (Column* column : {&packed_call.dst, &packed_call.src, &packed_call.seeds}) {
    arguments.pack(*column, call.pairs);
  }
  const bool early = cuda::can_start_early<cuda::plan_kernel>(context.device());
  cuda::launch(cuda::plan_kernel,
               {.blocks = static_cast<unsigned>(pairs),
                .threads = cuda::kPlanThreads,
                .starts_early = early},
               context, packed_call, arguments.send(), moves);
  cuda::launch(cuda::move_kernel,
               {.blocks = blocks, .threads = cuda::kMoveThreads, .starts_early = early}, context,
               call.from, call.to, moves, pairs, width_bits,
               fits ? nullptr : reinterpret_cast<uint4*>(memory.data() + move_bytes));
}
