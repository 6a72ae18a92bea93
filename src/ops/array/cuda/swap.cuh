#pragma once

// Exchanges: of two arrays, and of an array's slices.

#include <algorithm>
#include <bit>

#include "cuda/temporary.h"
#include "ops/array/cuda/transpose.cuh"
#include "ops/array/engine.h"

namespace logitkit::arrays::gpu {

LOGITKIT_RULE constexpr int swap_turns(int word_bytes) {
  return lesser(kWidestWord / word_bytes, 8);
}

static __global__ void __launch_bounds__(kThreads)
    swap_kernel(const __grid_constant__ Spread spread) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  dispatch_word(spread.group * bytes_of(spread.to_type), [&]<class Word>(std::type_identity<Word>) {
    Word first[swap_turns(sizeof(Word))];
    Word second[swap_turns(sizeof(Word))];
    seat.from().load(first);
    seat.to().load(second);
    seat.from().store(second);
    seat.to().store(first);
  });
}

inline void swap(const Context& context, const Walk& walk) {
  const cuda::DeviceGuard guard(context.device());
  if (transpose(context, walk, true)) return;
  const int size = size_of(walk.to_type);
  const int group = group_of(walk, kWidestWord / size);
  launch_spread<swap_kernel>(context, Spreader(walk, group, swap_turns(group * size)), walk);
}

/// The net effect of a *window* of swaps in a row: which slices go where.
struct Window {
  static constexpr int kSwaps = 1024;
  struct alignas(16) Move {
    std::int64_t from, to;  ///< In bytes from the first slice.
  };

  Move moves[2 * kSwaps];
  int count;
};

/// A block works out a window, with a thread for each swap. Each slice that they touch has a
/// *slot*: the window's own come first, and the others are hashed.
static __global__ void __launch_bounds__(Window::kSwaps)
    compose_kernel(Column swaps, std::int64_t first, std::int64_t end, Axis axis, Window* windows) {
  using Slice = unsigned long long;  // NOLINT(google-runtime-int): the type that atomicCAS takes.
  constexpr int kOwn = Window::kSwaps;
  constexpr int kHashed = 2 * kOwn;
  constexpr Slice kFree = UINT64_MAX;
  __shared__ Slice hashed[kHashed];
  __shared__ unsigned claims[kOwn + kHashed];
  __shared__ std::uint16_t sources[kOwn + kHashed];
  __shared__ int count;
  const int own = cuda::thread_id();
  for (int slot = own; slot < kOwn + kHashed; slot += kOwn) {
    if (slot < kHashed) hashed[slot] = kFree;
    claims[slot] = 0;
    sources[slot] = static_cast<std::uint16_t>(slot);
  }
  if (own == 0) count = 0;
  __syncthreads();
  follow_prior_kernel();
  first += std::int64_t{blockIdx.x} * kOwn;
  const auto slot_for = [&](std::int64_t slice) {
    constexpr unsigned kGolden = 0x9E3779B1U;
    if (slice >= first && slice < first + kOwn) return static_cast<int>(slice - first);
    for (unsigned place = static_cast<unsigned>(slice) * kGolden >> 21;; ++place) {
      const Slice before = atomicCAS(&hashed[place % kHashed], kFree, slice);
      if (before == kFree || before == slice) return kOwn + static_cast<int>(place % kHashed);
    }
  };
  const std::int64_t partner = first + own < end ? swaps.integer(first + own) : -1;
  bool waits = partner >= 0 && partner < axis.size;
  const int other = waits ? slot_for(partner) : own;
  // In each round, a swap goes ahead if no earlier one still waits for either of its slots.
  for (unsigned claim = 2 * kOwn - own; cuda::any_in_block(waits); claim += kOwn) {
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
  const auto offset_of = [&](int slot) {
    return (slot < kOwn ? first + slot : static_cast<std::int64_t>(hashed[slot - kOwn])) *
           axis.step.to;
  };
  Window& window = windows[blockIdx.x];
  for (int slot = own; slot < kOwn + kHashed; slot += kOwn) {
    if (sources[slot] == slot) continue;
    window.moves[atomicAdd(&count, 1)] = {offset_of(sources[slot]), offset_of(slot)};
  }
  __syncthreads();
  if (own == 0) window.count = count;
}

inline constexpr int kMostPermuteThreads = 1024;
inline constexpr int kPermuteTurns = 8;

/// A block owns a *strip* of 1 << `lane_bits` words of every slice, so blocks never meet. For each
/// window it reads all of the strip that moves, and then writes it.
template <class Word>
__global__ void __launch_bounds__(kMostPermuteThreads)
    permute_kernel(const __grid_constant__ Walk slice, std::int64_t words, int lane_bits,
                   const Window* window, const Window* end, bool fetches_ahead) {
  const std::int64_t word =
      (std::int64_t{blockIdx.x} << lane_bits) + (threadIdx.x & ((1U << lane_bits) - 1));
  const std::int64_t column = slice.at(word, slice.origin).to;
  follow_prior_kernel();
  for (; window != end; ++window) {
    const int count = word < words ? window->count : 0;
    const auto for_each_move = [&](auto visit) {
#pragma unroll
      for (int turn = 0; turn < kPermuteTurns; ++turn) {
        const int move = static_cast<int>(turn * blockDim.x + threadIdx.x) >> lane_bits;
        if (move < count) visit(turn, window->moves[move]);
      }
    };
    Word held[kPermuteTurns];
    for_each_move([&](int turn, const Window::Move& move) {
      held[turn] = element_at<Word>(column + move.from);
    });
    // Memory is slow to give strips, so the blocks share out the next window's whole slices.
    if (fetches_ahead && window + 1 != end) {
      for (unsigned move = blockIdx.x + threadIdx.x * gridDim.x; move < window[1].count;
           move += gridDim.x * blockDim.x) {
        cuda::prefetch_span(pointer_to(slice.origin.to + window[1].moves[move].from),
                            words * sizeof(Word));
      }
    }
    __syncthreads();
    for_each_move([&](int turn, const Window::Move& move) {
      element_at<Word>(column + move.to) = held[turn];
    });
    __syncthreads();
  }
}

inline void swap_slices(const Context& context, const SliceSwaps& job) {
  const cuda::DeviceGuard guard(context.device());
  const int size = size_of(job.slice.to_type);
  const int group = group_of(job.slice, kWidestWord / size, Source::kNone, job.axis.step.to);
  const Walk slice = grouped(job.slice, group);
  const std::int64_t words = slice.count();
  const std::int64_t moves =
      lesser(job.axis.size, 2 * lesser<std::int64_t>(job.count, Window::kSwaps));
  // Many moves need a large block for a wide strip. Otherwise two smaller ones overlap better.
  const int threads = moves > Window::kSwaps ? kMostPermuteThreads : kMostPermuteThreads / 2;
  const std::int64_t room = threads * kPermuteTurns / greater<std::int64_t>(moves, kPermuteTurns);
  const int lane_bits =
      static_cast<int>(std::bit_width<std::uint64_t>(lesser(room, 2 * words - 1))) - 1;
  const bool fetches_ahead = group * size == kWidestWord && slice.rank == 1 &&
                             slice.axes[0].step.to == kWidestWord &&
                             4 * moves * words * kWidestWord <= cuda::cache_bytes(context.device());
  const auto windows_for = [](std::int64_t swaps) {
    return divide_up<std::int64_t>(swaps, Window::kSwaps);
  };
  const std::int64_t most =
      lesser<std::int64_t>(job.count, kScratchBytes / sizeof(Window) * Window::kSwaps);
  const cuda::Temporary scratch(context, windows_for(most) * sizeof(Window));
  auto* const windows = reinterpret_cast<Window*>(scratch.data());
  for (std::int64_t first = 0; first < job.count; first += most) {
    const std::int64_t count = windows_for(lesser(most, job.count - first));
    launch<compose_kernel>(context, count, Window::kSwaps, job.swaps, first, job.count, job.axis,
                           windows);
    dispatch_word(group * size, [&]<class Word>(std::type_identity<Word>) {
      launch<permute_kernel<Word>>(context, ((words - 1) >> lane_bits) + 1, threads, slice, words,
                                   lane_bits, windows, windows + count, fetches_ahead);
    });
  }
}

}  // namespace logitkit::arrays::gpu
