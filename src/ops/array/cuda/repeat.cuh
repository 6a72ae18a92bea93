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
inline constexpr int kIndicesEachBlock = 2048;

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
    const std::int64_t place = chunk * kChunk + cuda::thread_id() * kCountsEach + item;
    totals[item] = place < size ? job.capped(column.integer(place)) : 0;
  }
  std::int64_t all = 0;
  __syncthreads();
  Scan(storage).InclusiveSum(totals, totals, all);
  return all;
}

static __global__ void __launch_bounds__(kThreads) chunk_totals_kernel(Counts job) {
  follow_prior_kernel();
  std::int64_t totals[kCountsEach];
  const std::int64_t all = scan_chunk(job, job.counts, job.size, blockIdx.x, totals);
  if (threadIdx.x == 0) job.ends[blockIdx.x] = all;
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
      const std::int64_t place = chunk * kChunk + cuda::thread_id() * kCountsEach + item;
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
    first += span * __syncthreads_count(static_cast<int>(last < job.chunks && job.ends[last] <= place));
  }
  return first;
}

/// Writes the indices of places `first` to `end` of the result; bad ones, if the counts are bad.
template <class Index>
__global__ void __launch_bounds__(kThreads)
    expand_kernel(Counts job, std::int64_t first, std::int64_t end, Index* indices) {
  __shared__ int ends[kChunk];  // From `begin`, and cut to the block's share.
  follow_prior_kernel();
  const std::int64_t begin = first + std::int64_t{blockIdx.x} * kIndicesEachBlock;
  const std::int64_t size = lesser<std::int64_t>(end - begin, kIndicesEachBlock);
  indices += begin - first;
  if (job.ends[job.chunks - 1] != job.total) {
    for (int place = cuda::thread_id(); place < size; place += kThreads) {
      indices[place] = static_cast<Index>(job.size);
    }
    return;
  }
  for (int done = 0; done < size; done = ends[kChunk - 1]) {
    const std::int64_t chunk = chunk_holding(job, begin + done);
    const std::int64_t before = (chunk > 0 ? job.ends[chunk - 1] : 0) - begin;
    std::int64_t totals[kCountsEach];
    scan_chunk(job, job.counts, job.size, chunk, totals);
#pragma unroll
    for (int item = 0; item < kCountsEach; ++item) {
      ends[threadIdx.x * kCountsEach + item] =
          static_cast<int>(lesser(greater<std::int64_t>(before + totals[item], 0), size));
    }
    __syncthreads();
    for (int place = done + cuda::thread_id(); place < ends[kChunk - 1]; place += kThreads) {
      int slice = 0;
#pragma unroll
      for (int half = kChunk / 2; half > 0; half /= 2) {
        if (ends[slice + half - 1] <= place) slice += half;
      }
      indices[place] = static_cast<Index>(chunk * kChunk + slice);
    }
    if (ends[kChunk - 1] <= done) return;  // Only if another stream changes the counts.
  }
}

inline void repeat(const Context& context, const Repetition& job) {
  const cuda::DeviceGuard guard(context.device());
  const std::int64_t total = job.axis.size;
  const std::int64_t chunks = greater<std::int64_t>(divide_up<std::int64_t>(job.lookup.size, kChunk), 1);
  const int index_bytes = size_of(job.lookup.dtype);
  const std::int64_t part = job.slice.count() > 0 ? lesser(total, kScratchBytes / index_bytes) : 0;
  const cuda::Temporary scratch(context, chunks * sizeof(std::int64_t) + part * index_bytes);
  auto* const ends = reinterpret_cast<std::int64_t*>(scratch.data());
  const Counts counts{job.counts, job.lookup.size, total, chunks, ends};
    launch<chunk_totals_kernel>(context, chunks, kThreads, counts);
    launch<chunk_ends_kernel>(context, 1, kThreads, counts,
                              Column::of(view(ends, {chunks}, context.device())), job.status);
  for (std::int64_t first = 0; part > 0 && first < total; first += part) {
    const std::int64_t size = lesser(part, total - first);
    const auto expand = [&]<class Index>(Index* indices) {
      launch<expand_kernel<Index>>(context, divide_up<std::int64_t>(size, kIndicesEachBlock),
                                   kThreads, counts, first, first + size, indices);
    };
    index_bytes == 4 ? expand(reinterpret_cast<std::int32_t*>(ends + chunks)) : expand(ends + chunks);
    pick(context, job.part(first, size, ends + chunks), job.lookup);
  }
}

}  // namespace logitkit::arrays::gpu
