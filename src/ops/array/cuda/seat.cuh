#pragma once

// A thread's place in a spread, and its loads and stores there.

#include "cuda/block.cuh"
#include "cuda/cluster.cuh"
#include "cuda/launch.h"
#include "ops/array/cuda/spread.h"

namespace logitkit::arrays::gpu {

/// For a kernel that calls `follow_prior_kernel`.
template <auto kKernel, class... Arguments>
void launch(const Context& context, std::int64_t blocks, unsigned threads,
            const Arguments&... arguments) {
  cuda::launch(kKernel,
               {.blocks = static_cast<unsigned>(blocks),
                .threads = threads,
                .starts_early = cuda::can_start_early<kKernel>(context.device())},
               context, arguments...);
}

/// The kernel takes the spread first.
template <auto kKernel, class... Arguments>
void launch_spread(const Context& context, const Spreader& spreader, const Walk& walk,
                   const Arguments&... arguments) {
  launch<kKernel>(context, spreader.blocks(), kThreads, spreader.spread(walk), arguments...);
}

__device__ __forceinline__ void follow_prior_kernel() {
  cuda::wait_for_prior_kernel();
  cuda::admit_next_kernel();
}

/// `size_of` for each type, four bits each.
inline constexpr std::uint64_t kSizes = [] {
  std::uint64_t sizes = 0;
  for (int code = 0; code <= static_cast<int>(DType::kFloat64); ++code) {
    sizes |= static_cast<std::uint64_t>(size_of(static_cast<DType>(code))) << 4 * code;
  }
  return sizes;
}();

__device__ __forceinline__ int bytes_of(DType dtype) {
  return static_cast<int>(kSizes >> 4 * static_cast<int>(dtype) & 15);
}

template <class T>
__device__ __forceinline__ T& element_at(std::int64_t address) {
  return *static_cast<T*>(__cvta_global_to_generic(address));
}

/// Where a thread's turns lie in one array.
struct Track {
  std::int64_t first;
  std::int64_t step;
  int turns;

  [[nodiscard]] __device__ __forceinline__ Track after(int skipped) const {
    return {first + skipped * step, step, turns - skipped};
  }

  /// Zeros stand for the turns that it lacks.
  template <class Word, int kTurns>
  __device__ __forceinline__ void load(Word (&words)[kTurns]) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      words[turn] = Word{};
      if (turn < turns) words[turn] = element_at<Word>(first + turn * step);
    }
  }

  template <class Word, int kTurns>
  __device__ __forceinline__ void store(const Word (&words)[kTurns]) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn < turns) element_at<Word>(first + turn * step) = words[turn];
    }
  }

  /// For int32 and int64.
  template <int kTurns>
  __device__ __forceinline__ void load_indices(DType dtype, std::int64_t (&indices)[kTurns]) const {
    if (dtype != DType::kInt32) {
      load(indices);
      return;
    }
    std::int32_t narrow[kTurns];
    load(narrow);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) indices[turn] = narrow[turn];
  }
};

struct Seat {
  Steps at;
  Steps step;  ///< From turn to turn.
  int turns = 0;
  int lanes = 1;  ///< Along the loop axis.

  __device__ __forceinline__ Seat(const Spread& spread, unsigned block) : at(spread.origin) {
    bool is_inside = threadIdx.x < spread.threads;
    const unsigned next_thread = threadIdx.x + 1;  // Makes the two quotients exact.
#pragma unroll 1
    for (int place = 0; place < int{spread.rank}; ++place) {
      const SpreadAxis& axis = spread.axes[place];
      unsigned tile = block;
      if (place + 1 < spread.rank) {
        block /= axis.tiles;
        tile -= block * axis.tiles;
      }
      const auto lane = static_cast<int>((next_thread * axis.per_lane >> 16) -
                                         (next_thread * axis.per_span >> 16) * axis.lanes);
      const bool loops = place == int{spread.loop};
      const int size = loops ? axis.lanes * spread.turns : axis.lanes;
      const int room = (tile + 1 == axis.tiles ? axis.last_size : size) - lane;
      is_inside &= room > 0;
      at = at.plus(std::int64_t{tile} * size + lane, axis.step);
      if (!loops) continue;
      lanes = axis.lanes;
      step = Steps{}.plus(lanes, axis.step);
      turns = room + lane == size ? spread.turns : divide_up(room, lanes);
    }
    if (!is_inside) turns = 0;
  }

  [[nodiscard]] __device__ __forceinline__ Track from() const {
    return {at.from, step.from, turns};
  }
  [[nodiscard]] __device__ __forceinline__ Track to() const { return {at.to, step.to, turns}; }
  [[nodiscard]] __device__ __forceinline__ Track index() const {
    return {at.index, step.index, turns};
  }
};

}  // namespace logitkit::arrays::gpu
