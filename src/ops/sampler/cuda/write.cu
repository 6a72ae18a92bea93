// `process` and `probs` on the GPU: several blocks to a row. The pass over the tiles leaves out the
// tokens that have entries, and the list supplies them, so no element is written twice and none is
// read once written: the output may be the logits.

#include <optional>

#include "core/dispatch.h"
#include "cuda/launch.h"
#include "cuda/temporary.h"
#include "cuda/tile_store.cuh"
#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/kernels.h"
#include "ops/sampler/cuda/prologue.cuh"
#include "ops/sampler/cuda/row_values.cuh"

namespace logitkit::cuda {
namespace {

using sampling::WriteCall;

/// Turns values after stage 6 into what is written.
class Finisher {
 public:
  __device__ __forceinline__ Finisher(const WriteCall& call, Softmax softmax)
      : softmax_(softmax), largest_(sampling::largest_of(call.out.first.dtype)) {
    divisor_ = call.writes_probs ? 0 : call.divisor(shared().row);
    // An extreme divisor has no normal reciprocal, so part of it is applied afterwards.
    if (divisor_ < 0x1p-64F) rescale_ = 0x1p64F;
    if (divisor_ > 0x1p64F) rescale_ = 0x1p-64F;
    divisor_ *= rescale_;
    reciprocal_ = 1 / (call.writes_probs ? softmax.total : divisor_);
  }

  template <int kCount>
  __device__ __forceinline__ void apply(float (&values)[kCount]) const {
    if (divisor_ == 0) {
#pragma unroll
      for (float& x : values) x = softmax_.weights.weight(x) * reciprocal_;
    } else if (divisor_ == 1) {
#pragma unroll
      for (float& x : values) x = is_finite(x) ? clamped(x) : x;
    } else {
      // The division's own steps, less the branch that would keep a group's eight from overlapping.
#pragma unroll
      for (float& x : values) {
        const float rough = saturate(x * reciprocal_);
        const float quotient = __fmaf_rn(__fmaf_rn(-rough, divisor_, x), reciprocal_, rough);
        x = is_finite(x) ? clamped(quotient * rescale_) : x;
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ Key floor() const { return softmax_.floor; }

 private:
  [[nodiscard]] __device__ __forceinline__ float clamped(float x) const {
    return fmaxf(fminf(x, largest_), -largest_);
  }

  Softmax softmax_;
  float largest_;
  float divisor_;  // 0 for probabilities.
  float reciprocal_;
  float rescale_ = 1;
};

/// Calls `write(row)` with a pointer of the line's type.
template <class Write>
__device__ __forceinline__ void with_type(const sampling::Line& line, Write write) {
  void* const data = global(const_cast<void*>(line.data));
  if (line.dtype == DType::kFloat32) {
    write(static_cast<float*>(data));
  } else if (line.dtype == DType::kFloat16) {
    write(static_cast<Float16*>(data));
  } else {
    write(static_cast<BFloat16*>(data));
  }
}

__device__ __forceinline__ void write_one(const sampling::Line& line, std::int64_t token, float x) {
  with_type(line, [&]<class T>(T* row) { row[token * line.stride] = narrow<T>(x); });
}

/// `open_tiles` is null if there are no filters.
template <class Reader>
__device__ __forceinline__ void write_batch(const sampling::Line& out, int tile,
                                            const Finisher& finisher,
                                            const std::uint32_t* open_tiles) {
  constexpr int kBatch = Reader::kBatch;
  __shared__ TileStage stages[kDrawWarps];
  const sampling::Row& row = shared().row;
  const unsigned open = open_tiles != nullptr ? open_tiles[tile / 32] >> (tile % 32) : ~0U;
  const auto first_of = [first = first_token_of_lane(tile)](int item) {
    return first + item * kTileSize;
  };
  const auto first_if_open = [&](int item) {
    return (open >> item & 1U) != 0 ? first_of(item) : kMaxTiles * kTileSize;
  };
  TileLoads<Reader, kBatch> loads;
  loads.load_logits(row.logits, row.vocab_size, first_if_open);
  loads.load_hiding(first_of);
  loads.transform(first_if_open);
  const unsigned kept =
      open_tiles != nullptr ? loads.bits_kept(Floor(finisher.floor()), first_of) : ~0U;
#pragma unroll
  for (int item = 0; item < kBatch; ++item) {
    if (tile + item >= row_tiles()) break;
    if (open_tiles != nullptr || row.mask.data != nullptr) {
      loads.groups[item].hide(loads.hidden(item) | ~kept >> (item * kGroupSize));
    }
    float values[kGroupSize];
#pragma unroll
    for (int index = 0; index < kGroupSize; ++index) values[index] = loads.groups[item][index];
    finisher.apply(values);
    const int inside = lesser(greater(row.vocab_size - first_of(item), 0), kGroupSize);
    const unsigned skipped = loads.marked(item) | ~0U << inside;
    with_type(out, [&](auto* to) {
      store_tile(to + (tile + item) * kTileSize * out.stride, out.stride, values, skipped,
                 stages[warp_id()]);
    });
  }
}

template <class Reader>
__global__ void __launch_bounds__(kDrawThreads, 2)
    write_kernel(const __grid_constant__ WriteCall call,
                 const __grid_constant__ PackedArguments packed, KeptRows kept, int blocks,
                 bool reads_all) {
  const sampling::Place place = call.place_of(blockIdx.x / blocks);
  const auto rank = static_cast<int>(blockIdx.x % blocks);
  const int team_warp = warp_id() * blocks + rank;
  prefetch_slot(call, packed.data(), place, rank, blocks);
  wait_for_prior_kernel();
  admit_next_kernel();

  const sampling::Line out = call.out_nesting.line(call.out, place.row, packed.data());
  const bool bad = read_row(call, packed.data(), place, false, [](sampling::Row&) {});
  if (reads_all && lane_id() == 0) {
    prefetch_tiles(sampling::RowReader(call, packed.data(), place).logits(), call.vocab_size,
                   team_warp * Reader::kBatch, Reader::kBatch);
  }
  const KeptRows::Row surveyed = call.is_filtered() ? kept[place.row] : KeptRows::Row{};
  if (call.is_filtered()) prefetch(kept.tiles(place.row));
  Status status = settle_row<WriteCall>(bad || out.data == nullptr);
  if (status == Status::kOk) status = surveyed.status;
  if (rank == 0 && thread_id() == 0)
    call.status.line(place.request).write(place.position, static_cast<int>(status));
  if (status != Status::kOk && (!call.fills(status) || out.data == nullptr)) return;
#pragma unroll 1
  for (std::int64_t token =
           (status == Status::kOk ? call.vocab_size : 0) + rank * kDrawThreads + thread_id();
       token < call.width; token += std::int64_t{blocks} * kDrawThreads) {
    write_one(out, token, call.nothing());
  }
  if (status != Status::kOk) return;

  const Finisher finisher(call, surveyed.softmax);
  // The last warps take the first chunks, since a short row has tiles only for the first.
#pragma unroll 1
  for (int chunk = blocks * kDrawWarps - 1 - team_warp; chunk < row_chunks();
       chunk += blocks * kDrawWarps) {
    const ChunkValues values = read_chunk<Reader>(chunk);
#pragma unroll
    for (const Adjusted adjusted : values.items) {
      const bool dropped =
          call.is_filtered() && key_of(adjusted.value, adjusted.token) < finisher.floor();
      float result[] = {dropped ? -kInfinity : adjusted.value};
      finisher.apply(result);
      if (adjusted.token >= 0) write_one(out, adjusted.token, result[0]);
    }
  }
  if (call.needs_only_entries(shared().row, out)) return;
#pragma unroll 1
  for (int tile = team_warp * Reader::kBatch; tile < row_tiles();
       tile += blocks * kDrawWarps * Reader::kBatch) {
    write_batch<Reader>(out, tile, finisher, call.is_filtered() ? kept.tiles(place.row) : nullptr);
  }
}

auto write_kernel_for(DType dtype, bool transforms) {
  return dispatch_float(dtype, [&]<class T>(std::type_identity<T>) {
    return transforms ? write_kernel<Nested<TransformingReader<false>>>
                      : write_kernel<Nested<PlainReader<T, false>>>;
  });
}

constexpr auto kTypicalKernel = write_kernel<Nested<PlainReader<BFloat16, false>>>;

}  // namespace

void load_write_kernels(Device device) {
  load(write_kernel_for(DType::kFloat32, true));
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) load(write_kernel_for(dtype, false));
  can_start_early<kTypicalKernel>(device);
}

}  // namespace logitkit::cuda

void logitkit::sampling::run_on_cuda(const Context& context, const WriteCall& call) {
  const cuda::DeviceGuard guard(context.device());
  WriteCall packed_call = call;
  cuda::HostArguments arguments(context);
  cuda::pack(arguments, packed_call);
  cuda::pack(arguments, call.out, packed_call.out_nesting);
  const cuda::PackedArguments packed = arguments.send();
  std::optional<cuda::Temporary> memory;
  cuda::KeptRows kept;
  if (call.is_filtered()) {
    kept = {memory.emplace(context, cuda::KeptRows::bytes_for(call)).data(), call};
    cuda::launch_survey(context, packed_call.survey(), packed, kept);
  }
  const bool may_be_in_place =
      call.out.first.data == call.logits.first.data || call.out_nesting.addresses.present();
  const int blocks = cuda::write_blocks_for(call.rows, tile_count(call.vocab_size));
  cuda::launch(cuda::write_kernel_for(call.logits.first.dtype, call.transforms()),
               {.blocks = static_cast<unsigned>(call.rows * blocks),
                .threads = cuda::kDrawThreads,
                .shared_bytes = sizeof(cuda::SharedRow),
                .starts_early = cuda::can_start_early<cuda::kTypicalKernel>(context.device())},
               context, packed_call, packed, kept, blocks, !call.is_filtered() && !may_be_in_place);
}
