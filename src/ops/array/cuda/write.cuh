#pragma once

// The jobs that only write: fills, and lines that hold a single 1.

#include "ops/array/cuda/values.cuh"
#include "ops/array/engine.h"

namespace logitkit::arrays::gpu {

inline constexpr int kWriteTurns = 8;

inline int write_group(const Walk& walk) {
  return group_of(walk, kWidestWord / size_of(walk.to_type), Source::kNone);
}

template <class Word>
__device__ __forceinline__ Word word_of(std::uint64_t low, std::uint64_t high) {
  if constexpr (sizeof(Word) == kWidestWord) {
    return reinterpret<Word>(ulonglong2{low, high});
  } else {
    return static_cast<Word>(low);
  }
}

/// `slope` is the step of `index` within a group.
static __global__ void __launch_bounds__(kThreads)
    fill_kernel(const __grid_constant__ Spread spread, int slope, std::uint64_t bits,
                const std::uint64_t* value) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  const int size = bytes_of(spread.to_type);
  if (value != nullptr) {
    bits = dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) -> std::uint64_t {
      return *reinterpret_cast<const Bits*>(value);
    });
  }
  for (int width = 8 * size; width < 64; width *= 2) bits |= bits << width;
  const int reach = (spread.group - 1) * slope;
  dispatch_word(spread.group * size, [&]<class Word>(std::type_identity<Word>) {
    Steps at = seat.at;
    for (int turn = 0; turn < seat.turns; ++turn, at = at.plus(1, seat.step)) {
      if (at.index + lesser(reach, 0) >= 0) {
        element_at<Word>(at.to) = word_of<Word>(bits, bits);
      } else if (sizeof(Word) > 1 && at.index + greater(reach, 0) >= 0) {
        dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) {
#pragma unroll 1
          for (int item = 0; item < spread.group; ++item) {
            if (at.index + item * slope < 0) continue;
            (&element_at<Bits>(at.to))[item] = static_cast<Bits>(bits);
          }
        });
      }
    }
  });
}

inline void fill(const Context& context, const Fill& job) {
  const cuda::DeviceGuard guard(context.device());
  launch_spread<fill_kernel>(context, Spreader(job.walk, write_group(job.walk), kWriteTurns),
                             job.walk, static_cast<int>(job.walk.axes[0].step.index), job.bits,
                             static_cast<const std::uint64_t*>(job.value));
}

/// An element is `one` where `index` equals the index at `from`. `next` steps within a group.
static __global__ void __launch_bounds__(kThreads)
    mark_kernel(const __grid_constant__ Spread spread, Steps next, std::uint64_t one) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  const int size = bytes_of(spread.to_type);
  // Bit i of a turn's mask marks item i. A group within one line has one index, and one pass.
  const bool is_one_line = next.from == 0 && next.index == 1;
  const unsigned width = is_one_line ? spread.group : 1;
  unsigned masks[kWriteTurns] = {};
#pragma unroll 1
  for (int item = 0; item < spread.group; item += static_cast<int>(width)) {
    const Steps at = seat.at.plus(item, next);
    std::int64_t indices[kWriteTurns];
    Track{at.from, seat.step.from, seat.turns}.load_indices(spread.from_type, indices);
#pragma unroll
    for (int turn = 0; turn < kWriteTurns; ++turn) {
      const auto distance = static_cast<std::uint64_t>(indices[turn]) - (at.index + turn * seat.step.index);
      if (distance < width) masks[turn] |= 1U << (item + distance);
    }
  }
  dispatch_word(spread.group * size, [&]<class Word>(std::type_identity<Word>) {
#pragma unroll
    for (int turn = 0; turn < kWriteTurns; ++turn) {
      std::uint64_t low = 0;
      std::uint64_t high = 0;
      for (unsigned mask = masks[turn]; mask != 0; mask &= mask - 1) {
        const int shift = (__ffs(static_cast<int>(mask)) - 1) * 8 * size;
        if (shift < 64) low |= one << shift;
        if (shift >= 64) high |= one << (shift - 64);
      }
      if (turn < seat.turns) {
        element_at<Word>(seat.to().after(turn).first) = word_of<Word>(low, high);
      }
    }
  });
}

inline void mark(const Context& context, const Marks& job) {
  const cuda::DeviceGuard guard(context.device());
  Walk walk = job.lines;
  std::int64_t places = 1;
  for (const Axis& axis : job.line.all()) {
    walk.add({axis.size, {.to = axis.step.to, .index = places}});
    places *= axis.size;
  }
  const Spreader spreader(walk, write_group(walk), kWriteTurns);
  Spread spread = spreader.spread(walk);
  spread.from_type = walk.from_type;
  launch<mark_kernel>(context, spreader.blocks(), kThreads, spread, walk.axes[0].step, job.one);
}

}  // namespace logitkit::arrays::gpu
