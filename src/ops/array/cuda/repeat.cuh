#pragma once

// `repeat` with a count for each slice. Only every `kChunk`-th running total is kept. From those,
// the indices of a part of the result at a time are written, for `pick`.

#include <cub/block/block_scan.cuh>

#include "cuda/temporary.h"
#include "logitkit/status.h"
#include "ops/array/cuda/move.cuh"

namespace logitkit::arrays::gpu {

inline constexpr int kCountsEach = 4;
inline constexpr int kChunk = kThreads * kCountsEach;
inline constexpr int kMostPlaces = 8192;  // That a block expands.

struct Counts {
  Column counts;
  std::int64_t size;
  std::int64_t total;  ///< What they should add up to.
  std::int64_t chunks;
  std::int64_t* ends;  ///< Of each chunk, in the result.

  /// Stands for a negative count or too large a sum. A chunk of these does not overflow.
  [[nodiscard]] __device__ std::int64_t capped(std::int64_t count) const {
    constexpr std::int64_t kMost = std::int64_t{1} << 50;
    const std::int64_t too_many = lesser(total, kMost) + 1;
    return count < 0 ? too_many : lesser(count, too_many);
  }
};

/// Gives each thread the running totals of its items of a chunk of `column`. Returns the last.
__device__ __forceinline__ std::int64_t scan_chunk(const Counts& job, const Column& column,
                                                   std::int64_t size, std::int64_t chunk,
                                                   std::int64_t (&totals)[kCountsEach]) {
  using Scan = cub::BlockScan<std::int64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
#pragma unroll
  for (int item = 0; item < kCountsEach; ++item) {
    const std::int64_t place = chunk * kChunk + std::int64_t{threadIdx.x} * kCountsEach + item;
    totals[item] = place < size ? job.capped(column.integer(place)) : 0;
  }
  std::int64_t all = 0;
  __syncthreads();
  Scan(storage).InclusiveSum(totals, totals, all);
  return all;
}

static __global__ void __launch_bounds__(kThreads) chunk_totals_kernel(Counts job) {
  const std::int64_t first = std::int64_t{blockIdx.x} * kChunk + threadIdx.x;
  const Track track{address_of(job.counts.at<void>(first)), kThreads * job.counts.stride,
                    static_cast<int>(divide_up<std::int64_t>(
                        lesser<std::int64_t>(job.size - first, kChunk), kThreads))};
  follow_prior_kernel();
  std::int64_t counts[kCountsEach];
  track.load_indices(job.counts.dtype, counts);
  std::int64_t total = 0;
#pragma unroll
  for (const std::int64_t count : counts) total += job.capped(count);
  total = cuda::block_reduce<kThreads>(total, cuda::Sum{});
  if (threadIdx.x == 0) job.ends[blockIdx.x] = total;
}

/// One block turns those totals into running ones.
static __global__ void __launch_bounds__(kThreads)
    chunk_ends_kernel(Counts job, Column ends, Column status) {
  follow_prior_kernel();
  std::int64_t before = 0;
  for (std::int64_t chunk = 0; chunk * kChunk < job.chunks; ++chunk) {
    std::int64_t totals[kCountsEach];
    const std::int64_t all = scan_chunk(job, ends, job.chunks, chunk, totals);
#pragma unroll
    for (int item = 0; item < kCountsEach; ++item) {
      const std::int64_t place = chunk * kChunk + std::int64_t{threadIdx.x} * kCountsEach + item;
      if (place < job.chunks) job.ends[place] = before + totals[item];
    }
    before = job.capped(before + all);
  }
  if (threadIdx.x == 0 && before != job.total) {
    status.write(0, static_cast<std::int32_t>(Status::kInvalidArgument));
  }
}

/// The first chunk that ends past `place`. The block tries as many at once as it has threads.
__device__ __forceinline__ std::int64_t chunk_holding(const Counts& job, std::int64_t place) {
  std::int64_t first = 0;
  for (std::int64_t span = job.chunks; span > 1;) {
    span = divide_up<std::int64_t>(span, kThreads);
    const std::int64_t last = first + (threadIdx.x + 1) * span - 1;
    first +=
        span * __syncthreads_count(static_cast<int>(last < job.chunks && job.ends[last] <= place));
  }
  return first;
}

/// Takes slice s for place p: as a word from `from` + s * `step.from` to `to` + p * `step.to`, or
/// if there is no source, as the number s.
struct Expansion {
  std::int64_t first, end;  ///< The places.
  Steps origin;
  Steps step;
  int word_bytes;
  int each_block = 0;
};

/// Writes the places from `first` to `end`, counting from `begin`, with slices `slice_at(place)`.
/// One that is past the last gives zeros.
template <class SliceAt>
__device__ __forceinline__ void expand(const Expansion& out, std::int64_t slices,
                                       std::int64_t begin, int first, int end, SliceAt slice_at) {
  dispatch_word(out.word_bytes, [&]<class Word>(std::type_identity<Word>) {
#pragma unroll 4
    for (int place = first + cuda::thread_id(); place < end; place += kThreads) {
      const std::int64_t slice = slice_at(place);
      Word word = word_of<Word>(out.origin.from == 0 ? slice : 0, 0);
      if (out.origin.from != 0 && slice < slices) {
        word = __ldg(&element_at<Word>(out.origin.from + slice * out.step.from));
      }
      element_at<Word>(out.origin.to + (begin - out.first + place) * out.step.to) = word;
    }
  });
}

static __global__ void __launch_bounds__(kThreads, 6) expand_kernel(Counts job, Expansion out) {
  __shared__ int ends[kChunk];  // From `begin`, and cut to the block's share.
  follow_prior_kernel();
  const std::int64_t begin = out.first + std::int64_t{blockIdx.x} * out.each_block;
  const auto within = [&](std::int64_t place) {
    return static_cast<int>(lesser<std::int64_t>(
        greater<std::int64_t>(lesser(place, out.end) - begin, 0), out.each_block));
  };
  if (job.ends[job.chunks - 1] != job.total) {
    expand(out, job.size, begin, 0, within(out.end), [&](int /*place*/) { return job.size; });
    return;
  }
  for (int done = 0; done < within(out.end);) {
    const std::int64_t chunk = chunk_holding(job, begin + done);
    const std::int64_t before = chunk > 0 ? job.ends[chunk - 1] : 0;
    std::int64_t totals[kCountsEach];
    scan_chunk(job, job.counts, job.size, chunk, totals);
#pragma unroll
    for (int item = 0; item < kCountsEach; ++item) {
      ends[threadIdx.x * kCountsEach + item] = within(before + totals[item]);
    }
    __syncthreads();
    const int end = within(job.ends[chunk]);
    expand(out, job.size, begin, done, end, [&](int place) {
      int slice = 0;
#pragma unroll
      for (int half = kChunk / 2; half > 0; half /= 2) {
        if (ends[slice + half - 1] <= place) slice += half;
      }
      return chunk * kChunk + slice;
    });
    done = end;
  }
}

inline void repeat(const Context& context, const Repetition& job) {
  const cuda::DeviceGuard guard(context.device());
  const std::int64_t total = job.axis.size;
  const auto chunks = greater<std::int64_t>(divide_up<std::int64_t>(job.lookup.size, kChunk), 1);
  // A slice of one word is copied as soon as it is found. Others go by way of their indices.
  const Steps step{.from = job.lookup.source.axes[0].step.from, .to = job.axis.step.to};
  const std::int64_t elements = job.slice.count();
  const bool is_word = job.lookup.source.rank == 1 && job.lookup.size > 0 &&
                       !job.slice.converts() &&
                       elements == move_group(job.slice, step.from | step.to);
  constexpr int kIndexBytes = sizeof(std::int64_t);
  const std::int64_t part =
      is_word || elements == 0 ? 0 : lesser(total, kScratchBytes / kIndexBytes);
  const cuda::Temporary scratch(context, chunks * sizeof(std::int64_t) + part * kIndexBytes);
  auto* const ends = reinterpret_cast<std::int64_t*>(scratch.data());
  const Counts counts{job.counts, job.lookup.size, total, chunks, ends};
  launch<chunk_totals_kernel>(context, chunks, kThreads, counts);
  if (chunks > 1 || job.status.present()) {
    launch<chunk_ends_kernel>(context, 1, kThreads, counts,
                              Column::of(view(ends, {chunks}, context.device())), job.status);
  }
  const auto launch_expansion = [&](Expansion out) {
    const std::int64_t places = out.end - out.first;
    const std::int64_t share = places / cuda::multiprocessors(context.device()) / 4;
    const std::int64_t of_few_chunks = 2 * total / chunks;  // A block takes its chunks in turn.
    out.each_block = static_cast<int>(std::clamp<std::int64_t>(
        lesser(round_up<std::int64_t>(share + 1, kThreads), of_few_chunks), 1, kMostPlaces));
    launch<expand_kernel>(context, divide_up<std::int64_t>(places, out.each_block), kThreads,
                          counts, out);
  };
  if (is_word && total > 0) {
    launch_expansion({0, total, job.slice.origin, step,
                      static_cast<int>(elements) * size_of(job.slice.to_type)});
  }
  for (std::int64_t first = 0; part > 0 && first < total; first += part) {
    const std::int64_t size = lesser(part, total - first);
    launch_expansion(
        {first, first + size, {.to = address_of(ends + chunks)}, {.to = kIndexBytes}, kIndexBytes});
    pick(context, job.part(first, size, ends + chunks), job.lookup);
  }
}

}  // namespace logitkit::arrays::gpu
