#pragma once

// Exchanges: of two arrays, and of an array's slices.

#include <bit>

#include "ops/array/cuda/values.cuh"
#include "ops/array/engine.h"

namespace logitkit::arrays::gpu {

static __global__ void __launch_bounds__(kThreads)
    swap_kernel(const __grid_constant__ Spread spread) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  dispatch_word(spread.group * bytes_of(spread.to_type), [&]<class Word>(std::type_identity<Word>) {
    Word first[turns_for(sizeof(Word)) / 2];
    Word second[turns_for(sizeof(Word)) / 2];
    seat.from().load(first);
    seat.to().load(second);
    seat.from().store(second);
    seat.to().store(first);
  });
}

inline void swap(const Context& context, const Walk& walk) {
  const cuda::DeviceGuard guard(context.device());
  const int size = size_of(walk.to_type);
  const int group = group_of(walk, kWidestWord / size);
  launch_spread<swap_kernel>(context, Spreader(walk, group, turns_for(group * size) / 2), walk);
}

/// The net effect of a *window* of swaps, one a thread. Each slice that they touch has a *slot*:
/// the window's own come first, and the others are hashed.
struct SwapWindow {
  static constexpr int kSwaps = 1024;
  static constexpr int kHashed = 2 * kSwaps;
  static constexpr int kSlots = kSwaps + kHashed;
  static constexpr std::uint64_t kFree = UINT64_MAX;

  unsigned long long hashed[kHashed];  // NOLINT(google-runtime-int): the type that atomicCAS takes.
  unsigned claims[kSlots];
  std::uint16_t sources[kSlots];
  ushort2 moves[2 * kSwaps];  ///< From a slot, to a slot.
  int move_count;

  [[nodiscard]] __device__ std::int64_t slice_in(int slot, std::int64_t first) const {
    return slot < kSwaps ? first + slot : static_cast<std::int64_t>(hashed[slot - kSwaps]);
  }

  /// The thread swaps slice `first` + its number with `partner`, unless that is negative.
  __device__ void compose(std::int64_t first, std::int64_t partner) {
    const int own = cuda::thread_id();
    __syncthreads();
    for (int slot = own; slot < kSlots; slot += kSwaps) {
      if (slot < kHashed) hashed[slot] = kFree;
      claims[slot] = 0;
      sources[slot] = static_cast<std::uint16_t>(slot);
    }
    if (own == 0) move_count = 0;
    __syncthreads();
    bool waits = partner >= 0 && partner != first + own;
    const int other = waits ? slot_for(partner, first) : own;
    // In each round, a swap goes ahead if no earlier one still waits for either of its slots.
    for (unsigned claim = 2 * kSwaps - own; cuda::any_in_block(waits); claim += kSwaps) {
      if (waits) {
        atomicMax(&claims[own], claim);
        atomicMax(&claims[other], claim);
      }
      __syncthreads();
      if (waits && claims[own] == claim && claims[other] == claim) {
        const std::uint16_t held = sources[own];
        sources[own] = sources[other];
        sources[other] = held;
        waits = false;
      }
    }
    for (int slot = own; slot < kSlots; slot += kSwaps) {
      if (sources[slot] == slot) continue;
      moves[atomicAdd(&move_count, 1)] = {sources[slot], static_cast<std::uint16_t>(slot)};
    }
    __syncthreads();
  }

  __device__ int slot_for(std::int64_t slice, std::int64_t first) {
    if (slice >= first && slice < first + kSwaps) return static_cast<int>(slice - first);
    constexpr unsigned kGolden = 0x9E3779B1U;
    for (unsigned place = static_cast<unsigned>(slice) * kGolden >> 16;; ++place) {
      const std::uint64_t before = atomicCAS(&hashed[place % kHashed], kFree, slice);
      if (before == kFree || before == slice) return kSwaps + static_cast<int>(place % kHashed);
    }
  }
};

inline constexpr int kSwapTurns = 8;

/// A block owns *strips* of 1 << `lane_bits` words of every slice, so blocks never meet. For each
/// window it reads all of a strip that moves, and then writes it.
template <class Word>
__global__ void __launch_bounds__(SwapWindow::kSwaps)
    swap_slices_kernel(const __grid_constant__ SliceSwaps job, std::int64_t words, int lane_bits) {
  __shared__ SwapWindow window;
  follow_prior_kernel();
  const int lane = cuda::thread_id() & ((1 << lane_bits) - 1);
  for (std::int64_t first = 0; first < job.count; first += SwapWindow::kSwaps) {
    const std::int64_t own = first + threadIdx.x;
    const std::int64_t partner = own < job.count ? job.swaps.integer(own) : -1;
    window.compose(first, partner < job.axis.size ? partner : -1);
    for (std::int64_t strip = std::int64_t{blockIdx.x} << lane_bits; strip < words;
         strip += std::int64_t{gridDim.x} << lane_bits) {
      const std::int64_t column = job.slice.at(strip + lane, job.slice.origin).to;
      const int count = strip + lane < words ? window.move_count : 0;
      const auto for_each_move = [&](auto visit) {
#pragma unroll
        for (int turn = 0; turn < kSwapTurns; ++turn) {
          const int move = (turn * SwapWindow::kSwaps + cuda::thread_id()) >> lane_bits;
          if (move < count) visit(turn, window.moves[move]);
        }
      };
      const auto word_in = [&](int slot) -> Word& {
        return element_at<Word>(column + window.slice_in(slot, first) * job.axis.step.to);
      };
      Word held[kSwapTurns];
      for_each_move([&](int turn, ushort2 move) { held[turn] = word_in(move.x); });
      __syncthreads();
      for_each_move([&](int turn, ushort2 move) { word_in(move.y) = held[turn]; });
    }
  }
}

inline void swap_slices(const Context& context, const SliceSwaps& elements) {
  constexpr std::int64_t kSectorBytes = 32;
  const cuda::DeviceGuard guard(context.device());
  SliceSwaps job = elements;
  const int size = size_of(job.slice.to_type);
  const int group = group_of(job.slice, kWidestWord / size, Source::kNone, job.axis.step.to);
  job.slice = grouped(job.slice, group);
  const std::int64_t words = job.slice.count();
  const std::int64_t moves = lesser(job.axis.size, 2 * lesser<std::int64_t>(job.count, SwapWindow::kSwaps));
  const int most_blocks = cuda::multiprocessors(context.device());
  const std::int64_t room = SwapWindow::kSwaps * kSwapTurns / greater<std::int64_t>(moves, kSwapTurns);
  const std::int64_t share = greater(divide_up<std::int64_t>(words, most_blocks), kSectorBytes / (group * size));
  const int lane_bits = std::bit_width(static_cast<std::uint64_t>(std::min({room, share, words}))) - 1;
  const std::int64_t blocks = lesser<std::int64_t>(((words - 1) >> lane_bits) + 1, most_blocks);
  dispatch_word(group * size, [&]<class Word>(std::type_identity<Word>) {
    launch<swap_slices_kernel<Word>>(context, blocks, SwapWindow::kSwaps, job, words, lane_bits);
  });
}

}  // namespace logitkit::arrays::gpu
