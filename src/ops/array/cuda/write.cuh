#pragma once

// The jobs that only write: fills, and lines that hold a single 1.

#include "ops/array/cuda/values.cuh"
#include "ops/array/engine.h"

namespace logitkit::arrays::gpu {

inline constexpr int kWriteTurns = 8;

inline int write_group(const Walk& walk) {
  return group_of(walk, kWidestWord / size_of(walk.to_type), Source::kNone);
}

/// Writes the first or the last `bytes` of a word that is longer, in aligned pieces.
template <class Word>
__device__ __forceinline__ void fill_part(std::int64_t word, int bytes, bool is_first,
                                          std::uint64_t bits) {
  const auto piece = [&]<class Bits>(Bits part) {
    constexpr int kSize = sizeof(Bits);
    const int before = bytes & -2 * kSize;
    if (kSize >= sizeof(Word) || (bytes & kSize) == 0) return;
    element_at<Bits>(word + (is_first ? before : int{sizeof(Word)} - before - kSize)) = part;
  };
  piece(bits);
  piece(static_cast<std::uint32_t>(bits));
  piece(static_cast<std::uint16_t>(bits));
  piece(static_cast<std::uint8_t>(bits));
}

/// `slope` is the step of `index` within a group.
static __global__ void __launch_bounds__(kThreads)
    fill_kernel(const __grid_constant__ Spread spread, int slope, std::uint64_t bits,
                const std::uint64_t* value) {
  constexpr std::int64_t kFar = 1 << 20;  // From the diagonal: more than a thread's turns cover.
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  const int size = bytes_of(spread.to_type);
  // Of a word's bytes, so many are filled. The count may pass either end.
  int filled = static_cast<int>(lesser(greater(seat.at.index, -kFar), kFar));
  filled =
      slope == 0 ? (filled + 1) * kWidestWord : (filled + (slope > 0 ? spread.group : 1)) * size;
  const int growth = static_cast<int>(seat.step.index) * (slope == 0 ? kWidestWord : size);
  if (seat.turns == 0 || greater(filled, filled + growth * seat.turns) <= 0) return;
  if (value != nullptr) {
    bits = dispatch_size(size, [&]<class Bits>(std::type_identity<Bits>) -> std::uint64_t {
      return *reinterpret_cast<const Bits*>(value);
    });
  }
  for (int width = 8 * size; width < 64; width *= 2) bits |= bits << width;
  dispatch_word(spread.group * size, [&]<class Word>(std::type_identity<Word>) {
#pragma unroll 2
    for (Track to = seat.to(); to.turns > 0; to = to.after(1), filled += growth) {
      // L2 is slow to complete a sector that was written in part, unless it has fetched it.
      if (slope != 0 && filled > 0 && filled < kSectorBytes) {
        cuda::prefetch_to_l2(pointer_to(to.first));
      }
      if (filled >= int{sizeof(Word)}) {
        element_at<Word>(to.first) = word_of<Word>(bits, bits);
      } else if (filled > 0) {
        fill_part<Word>(to.first, filled, slope < 0, bits);
      }
    }
  });
}

inline void fill(const Context& context, const Fill& job) {
  const cuda::DeviceGuard guard(context.device());
  const auto run = [&](const Walk& walk) {
    launch_spread<fill_kernel>(context, Spreader(walk, write_group(walk), kWriteTurns), walk,
                               static_cast<int>(walk.axes[0].step.index), job.bits,
                               static_cast<const std::uint64_t*>(job.value));
  };
  const auto parts = cut_odd_end(job.walk, write_group);
  run(parts ? parts->first : job.walk);
  if (parts) run(parts->second);
}

/// Writes only the ones, a line a thread.
static __global__ void __launch_bounds__(kThreads)
    ones_kernel(const __grid_constant__ Marks job, std::int64_t lines, std::int64_t depth) {
  const std::int64_t line = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const Steps at = job.lines.at(line, job.lines.origin);
  follow_prior_kernel();
  const std::int64_t index = line < lines ? read_index(at.from, job.lines.from_type) : -1;
  if (index < 0 || index >= depth) return;
  dispatch_size(bytes_of(job.lines.to_type), [&]<class Bits>(std::type_identity<Bits>) {
    element_at<Bits>(job.line.at(index, at).to) = static_cast<Bits>(job.one);
  });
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
  for (int item = 0; item < int{spread.group}; item += static_cast<int>(width)) {
    const Steps at = seat.at.plus(item, next);
    std::int64_t indices[kWriteTurns];
    Track{at.from, seat.step.from, seat.turns}.load_indices(spread.from_type, indices);
#pragma unroll
    for (int turn = 0; turn < kWriteTurns; ++turn) {
      const auto distance =
          static_cast<std::uint64_t>(indices[turn]) - (at.index + turn * seat.step.index);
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
  if (!job.has_short_lines()) {
    const std::int64_t lines = job.lines.count();
    fill(context, job.zeros());
    launch<ones_kernel>(context, divide_up<std::int64_t>(lines, kThreads), kThreads, job, lines,
                        job.line.count());
    return;
  }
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
