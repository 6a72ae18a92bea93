// `process` and `probs` on the GPU. A block streams a span of a row in stretches. It writes each
// stretch whole, and then the tokens that have entries over it, while it is still in the cache.

#include <optional>

#include "core/dispatch.h"
#include "cuda/launch.h"
#include "cuda/temporary.h"
#include "cuda/tile_store.cuh"
#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/fill.cuh"
#include "ops/sampler/cuda/kernels.h"
#include "ops/sampler/cuda/prologue.cuh"
#include "ops/sampler/cuda/row_values.cuh"

namespace logitkit::cuda {
namespace {

using sampling::WriteCall;

/// What a block knows of its row's output.
struct Output {
  sampling::Line line;
  sampling::Divider divider;  ///< By the temperature or, for probabilities, by the total weight.
  float largest;
  KeptRow kept;
  static constexpr int kMostHeld = 3072;
  Adjusted held[kMostHeld];
  TileStage stages[kDrawWarps];
};

__device__ __forceinline__ Output& output() {
  __shared__ uint4 storage[divide_up(sizeof(Output), sizeof(uint4))];
  return *reinterpret_cast<Output*>(storage);
}

/// Turns values after stage 6, with -inf for those that are dropped, into what is written.
template <int kCount>
__device__ __forceinline__ void finish(bool to_probs, float (&values)[kCount]) {
  const sampling::Divider divider = output().divider;
  if (to_probs) {
    const Weights weights = output().kept.softmax.weights;
#pragma unroll
    for (float& x : values) x = weights.weight(x) * divider.factor;
    return;
  }
  const float largest = output().largest;
#pragma unroll
  for (float& x : values) {
    const float quotient = x * divider.factor * divider.extra_factor;
    x = is_finite(x) ? fmaxf(fminf(quotient, largest), -largest) : x;
  }
}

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

/// How a row is shared: `blocks` spans of `tiles` each, a multiple of a batch.
struct Spans {
  int blocks;
  int tiles;
  /// Whether blocks wait on latency more than on bandwidth, and so ask early for their first
  /// logits.
  bool prefetch;
  bool are_all_read;  ///< Whether the host knows that every logit is needed.
};

/// Calls `visit(index, result)` on the entries of every `step`-th chunk from `chunk`. The result is
/// what to write, or has token -1 if the entry is not of a token from `begin` to `end`.
template <class Reader, class Visit>
__device__ __forceinline__ void finish_entries(const WriteCall& call, int chunk, int step,
                                               int begin, int end, Visit visit) {
#pragma unroll 1
  for (; chunk < row_chunks(); chunk += step) {
    prefetch_chunk(chunk + step);
    const ChunkValues values = read_chunk<Reader>(chunk, TokenRange{begin, end});
#pragma unroll
    for (int item = 0; item < kChunkSize / kWarpSize; ++item) {
      const Adjusted adjusted = values.items[item];
      const bool dropped = call.is_filtered() &&
                           key_of(adjusted.value, adjusted.token) < output().kept.softmax.floor;
      float result[] = {dropped ? -kInfinity : adjusted.value};
      finish(call.writes_probs, result);
      visit(chunk * kChunkSize + item * kWarpSize + lane_id(), Adjusted{result[0], adjusted.token});
    }
  }
}

template <class Reader>
__device__ __noinline__ void write_entries(const WriteCall& call, int chunk, int step, int begin,
                                           int end) {
  finish_entries<Reader>(call, chunk, step, begin, end, [](int, Adjusted result) {
    if (result.token >= 0) write_one(output().line, result.token, result.value);
  });
}

/// A warp writes a batch of tiles, up to token `end`. If `kWhole`, they are whole, and the output
/// is aligned. If not, it may spare the tokens that have entries.
template <class Reader, bool kWhole, class T>
__device__ __forceinline__ void write_batch(T* row_out, bool filters, bool to_probs, int tile,
                                            int end, bool spares) {
  constexpr int kBatch = Reader::kBatch;
  const sampling::Row& row = shared().row;
  const auto first_of = [first = first_token_of_lane(tile)](int item) {
    return first + item * kTileSize;
  };
  TileLoads<Reader, kBatch> loads;
  loads.load_logits(row.logits, end, first_of);
  loads.load_hiding(first_of, spares);
  loads.transform(first_of);
  if (filters || row.mask.data != nullptr) {
    const unsigned kept =
        filters ? loads.bits_kept(Floor(output().kept.softmax.floor), first_of) : ~0U;
#pragma unroll
    for (int item = 0; item < kBatch; ++item) {
      loads.groups[item].hide(loads.hidden(item) | ~kept >> (item * kGroupSize));
    }
  }
  const std::int64_t stride = kWhole ? 1 : output().line.stride;
#pragma unroll
  for (int item = 0; item < kBatch; ++item) {
    const int first = (tile + item) * kTileSize;
    if (first >= end) break;
    float values[kGroupSize];
#pragma unroll
    for (int index = 0; index < kGroupSize; ++index) values[index] = loads.groups[item][index];
    finish(to_probs, values);
    if constexpr (kWhole) {
      store_aligned_tile(row_out + first, values, output().stages[warp_id()]);
    } else {
      const unsigned outside = ~0U << lesser(greater(end - first_of(item), 0), kGroupSize);
      store_tile(row_out + first * stride, stride, values, loads.marked(item) | outside,
                 output().stages[warp_id()]);
    }
  }
}

template <class Reader, class T>
__device__ __noinline__ void write_ragged_batch(T* row_out, bool filters, bool to_probs, int tile,
                                                int end, bool spares) {
  write_batch<Reader, false>(global(row_out), filters, to_probs, tile, end, spares);
}

/// Writes the tokens from `begin` to `end`, whose logits the output may be. A short list of entries
/// is evaluated first, and held. A long one comes last, so the tiles must spare its logits. It goes
/// backward, since the cache holds the end of a row that has just been read.
template <class Reader, bool kProbs, class T>
__device__ __forceinline__ void write_stretches(T* row_out, bool filters, int begin, int end,
                                                int held_count, bool spares) {
  constexpr int kBatchTokens = Reader::kBatch * kTileSize;
  constexpr int kStretch = kDrawWarps * kBatchTokens;
  const bool is_aligned = !spares && aligned_prefix(row_out, output().line.stride, kGroupSize) > 0;
#pragma unroll 1
  for (int stretch = begin + (end - begin - 1) / kStretch * kStretch; stretch >= begin;
       stretch -= kStretch) {
    const int first = stretch + warp_id() * kBatchTokens;
    if (first < end) {
      if (is_aligned && (first + kBatchTokens <= end || end % kTileSize == 0)) {
        write_batch<Reader, true>(row_out, filters, kProbs, tile_of(first), end, false);
      } else {
        write_ragged_batch<Reader>(row_out, filters, kProbs, tile_of(first), end, spares);
      }
    }
    if (held_count == 0) continue;
    __syncthreads();
#pragma unroll 2
    for (int index = thread_id(); index < held_count; index += kDrawThreads) {
      const Adjusted result = output().held[index];
      if (static_cast<unsigned>(result.token - stretch) < kStretch) {
        row_out[result.token * output().line.stride] = narrow<T>(result.value);
      }
    }
  }
}

template <class Reader>
__device__ __forceinline__ void write_span(const WriteCall& call, int begin, int end,
                                           bool prefetches) {
  const sampling::Row& row = shared().row;
  const bool in_place = output().line.data == row.logits.data;
  const bool holds = row.entry_count <= Output::kMostHeld;
  const int held_count = holds ? row.entry_count : 0;
  if (prefetches && lane_id() == 0) {
    prefetch_tiles(row.logits, end, tile_of(begin) + warp_id() * Reader::kBatch, Reader::kBatch);
  }
  if (held_count > 0) {
    // The last warps take the first chunks, since a short span has tiles only for the first.
    finish_entries<Reader>(call, kDrawWarps - 1 - warp_id(), kDrawWarps, begin, end,
                           [](int index, Adjusted result) { output().held[index] = result; });
    if (in_place) __syncthreads();
  }
  const bool spares = in_place && !holds;
  with_type(output().line, [&]<class T>(T* row_out) {
    if (std::is_same_v<T, float> && call.writes_probs) {
      write_stretches<Reader, std::is_same_v<T, float>>(row_out, true, begin, end, held_count,
                                                        spares);
    } else {
      write_stretches<Reader, false>(row_out, call.is_filtered(), begin, end, held_count, spares);
    }
  });
  if (holds) return;
  __syncthreads();
  write_entries<Reader>(call, warp_id(), kDrawWarps, begin, end);
}

/// Writes a row whose `keys` include all that the filters keep, from token `begin` to `end`. `key`
/// is this thread's first.
__device__ __forceinline__ void write_listed(const WriteCall& call, const Key* keys, Key key,
                                             int begin, int end) {
  if (!output().kept.is_blank) {
    fill(output().line, call.writes_probs, begin, end, thread_id(), kDrawThreads);
    __syncthreads();
  }
#pragma unroll 1
  for (int index = thread_id(); index < output().kept.listed; index += kDrawThreads) {
    if (index >= kDrawThreads) key = keys[index];
    if (key < output().kept.softmax.floor || !TokenRange{begin, end}.contains(token_of(key))) {
      continue;
    }
    float result[] = {value_of(key)};
    finish(call.writes_probs, result);
    write_one(output().line, token_of(key), result[0]);
  }
}

/// Waits for what the filters keep, and completes the block's `output`. Returns this thread's first
/// key.
__device__ __forceinline__ Key read_kept(const WriteCall& call, KeptRows kept, std::int64_t row) {
  wait_for_prior_kernel();
  admit_next_kernel();
  // Reading past the list's end spares a wait for its length.
  const Key key = thread_id() < kept.most_keys ? kept.keys_of(row)[thread_id()] : 0;
  if (thread_id() == kDrawThreads - 1) {
    const KeptRow& own = kept.rows[row];  // Copied whole, it would go a byte at a time.
    output().kept = {own.softmax, own.status, own.listed, own.is_blank};
    if (call.writes_probs) output().divider.factor = 1 / output().kept.softmax.total;
  }
  __syncthreads();
  return key;
}

/// Drops a row's padding, or all of a failed row. `rank` is the block's among the row's `blocks`.
__device__ __forceinline__ void fill_rest(const WriteCall& call, Status status, int rank,
                                          int blocks) {
  const bool is_ok = status == Status::kOk;
  const bool fills =
      is_ok ? call.width > call.vocab_size : call.fills(status) && output().line.data != nullptr;
  if (!fills) return;
  fill(output().line, call.writes_probs, is_ok ? call.vocab_size : 0, call.width,
       rank * kDrawThreads + thread_id(), blocks * kDrawThreads);
}

template <class Reader>
__global__ void __launch_bounds__(kDrawThreads, 2)
    write_kernel(const __grid_constant__ WriteCall call,
                 const __grid_constant__ PackedArguments packed, KeptRows kept, Spans spans) {
  prefetch_parameter(call);
  const sampling::Place place = call.place_of(blockIdx.x / spans.blocks);
  const auto rank = static_cast<int>(blockIdx.x % spans.blocks);
  const int begin = rank * spans.tiles * kTileSize;
  const int end = lesser(begin + spans.tiles * kTileSize, call.vocab_size);
  if (call.is_filtered()) {
    see_all_but_prior_kernel();
  } else {
    prefetch_slot(call, packed.data(), place, rank, spans.blocks);
    wait_for_prior_kernel();
    admit_next_kernel();
  }
  const auto adapt = [&](sampling::Row& row) {
    output().divider = sampling::Divider::by(call.divisor(row));
  };
  bool bad = read_row(call, packed.data(), place, false, adapt);
  if (thread_id() == kDrawThreads - kWarpSize) {
    output().line = call.out_nesting.line(call.out, place.row, packed.data());
    output().largest = sampling::largest_of(call.out.first.dtype);
    bad = output().line.data == nullptr;
  }
  if (spans.prefetch && spans.are_all_read && thread_id() == kDrawThreads - 2 * kWarpSize) {
    prefetch_tiles(sampling::RowReader(call, packed.data(), place).logits(), end, tile_of(begin),
                   kDrawWarps * Reader::kBatch);
  }
  Status status = settle_row<WriteCall>(bad);
  Key first_key = 0;
  if (call.is_filtered()) {
    first_key = read_kept(call, kept, place.row);
    if (status == Status::kOk) status = output().kept.status;
  }
  if (rank == 0 && thread_id() == 0) {
    call.status.line(place.request).write(place.position, static_cast<int>(status));
  }
  const bool is_ok = status == Status::kOk;
  if (is_ok && call.is_filtered() && output().kept.listed >= 0) {
    write_listed(call, kept.keys_of(place.row), first_key, begin, end);
  } else if (is_ok && call.needs_only_entries(shared().row, output().line)) {
    write_entries<Reader>(call, warp_id() * spans.blocks + rank, spans.blocks * kDrawWarps, 0,
                          call.vocab_size);
  } else if (is_ok) {
    write_span<Reader>(call, begin, end, spans.prefetch && !spans.are_all_read);
  }
  fill_rest(call, status, rank, spans.blocks);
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
  cuda::KeptRows kept{.most_keys = lesser(call.vocab_size, cuda::kShortlistSize)};
  if (call.is_filtered()) {
    const std::size_t row_bytes = sizeof(cuda::KeptRow) + sizeof(Key) * kept.most_keys;
    kept.rows =
        reinterpret_cast<cuda::KeptRow*>(memory.emplace(context, row_bytes * call.rows).data());
    kept.keys = reinterpret_cast<Key*>(kept.rows + call.rows);
    cuda::launch_keep(context, packed_call, packed, kept);
  }
  const bool may_be_in_place =
      call.out.first.data == call.logits.first.data || call.out_nesting.addresses.present();
  const int tiles = tile_count(call.vocab_size);
  const int multiprocessors = cuda::multiprocessors(context.device());
  const int blocks = cuda::write_blocks_for(call.rows, tiles, multiprocessors, call.is_filtered());
  const int span = round_up(divide_up(tiles, blocks), cuda::PlainReader<BFloat16, false>::kBatch);
  const cuda::Spans spans{.blocks = divide_up(tiles, span),
                          .tiles = span,
                          .prefetch = call.rows * 8 <= multiprocessors,
                          .are_all_read = !call.is_filtered() && !may_be_in_place};
  cuda::launch(cuda::write_kernel_for(call.logits.first.dtype, call.transforms()),
               {.blocks = static_cast<unsigned>(call.rows * spans.blocks),
                .threads = cuda::kDrawThreads,
                .shared_bytes = sizeof(cuda::SharedRow),
                .starts_early = cuda::can_start_early<cuda::kTypicalKernel>(context.device())},
               context, packed_call, packed, kept, spans);
}
