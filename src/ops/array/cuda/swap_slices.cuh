#pragma once

// A series of swaps among an array's slices.

#include <bit>

#include "cuda/temporary.h"
#include "ops/array/cuda/values.cuh"
#include "ops/array/engine.h"

namespace logitkit::arrays::gpu {

/// The net effect of a *window* of swaps in a row: which slices go where.
struct Window {
  static constexpr int kSwaps = 1024;
  struct alignas(16) Move {
    std::int64_t from, to;
  };

  Move moves[2 * kSwaps];
  unsigned count;
};

using Slice = unsigned long long;  // NOLINT(google-runtime-int): the type that atomicCAS takes.
inline constexpr int kHashed = 2 * Window::kSwaps;
inline constexpr Slice kFree = UINT64_MAX;

/// The place of a slice in a table that the block shares.
__device__ __forceinline__ int hashed_place(Slice (&table)[kHashed], Slice slice) {
  constexpr unsigned kGolden = 0x9E3779B1U;
  for (unsigned place = static_cast<unsigned>(slice) * kGolden >> 21;; ++place) {
    const Slice before = atomicCAS(&table[place % kHashed], kFree, slice);
    if (before == kFree || before == slice) return static_cast<int>(place % kHashed);
  }
}

/// A block works out a window, with a thread for each swap. Each slice that they touch has a
/// *slot*: the window's own come first, and the others are hashed.
static __global__ void __launch_bounds__(Window::kSwaps)
    compose_kernel(Column swaps, std::int64_t first, std::int64_t end, std::int64_t slices,
                   Window* windows) {
  constexpr int kOwn = Window::kSwaps;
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
  const std::int64_t partner = first + own < end ? swaps.integer(first + own) : -1;
  bool waits = partner >= 0 && partner < slices;
  auto other = static_cast<int>(partner - first);
  if (waits && (partner < first || partner >= first + kOwn)) {
    other = kOwn + hashed_place(hashed, partner);
  }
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
  const auto slice_in = [&](int slot) {
    return slot < kOwn ? first + slot : static_cast<std::int64_t>(hashed[slot - kOwn]);
  };
  Window& window = windows[blockIdx.x];
  for (int slot = own; slot < kOwn + kHashed; slot += kOwn) {
    const int source = sources[slot];
    if (source == slot) continue;
    window.moves[atomicAdd(&count, 1)] = {slice_in(source), slice_in(slot)};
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
    permute_kernel(const __grid_constant__ Walk slice, std::int64_t step, std::int64_t words,
                   int lane_bits, const Window* window, const Window* end, bool fetches_ahead) {
  const std::int64_t word =
      (std::int64_t{blockIdx.x} << lane_bits) + (threadIdx.x & ((1U << lane_bits) - 1));
  const std::int64_t column = slice.at(word, slice.origin).to;
  follow_prior_kernel();
  for (; window != end; ++window) {
    const unsigned count = word < words ? window->count : 0;
    const auto for_each_move = [&](auto visit) {
      unsigned move = threadIdx.x >> lane_bits;
      asm volatile("" : "+r"(move));  // Else all that follows from it is kept, and spills.
#pragma unroll
      for (int turn = 0; turn < kPermuteTurns; ++turn, move += blockDim.x >> lane_bits) {
        if (move < count) visit(turn, window->moves[move]);
      }
    };
    Word held[kPermuteTurns];
    for_each_move([&](int turn, const Window::Move& move) {
      held[turn] = element_at<Word>(column + move.from * step);
    });
    // Memory is slow to give strips, so the blocks share out the next window's whole slices.
    if (fetches_ahead && window + 1 != end) {
      for (unsigned move = blockIdx.x + threadIdx.x * gridDim.x; move < window[1].count;
           move += gridDim.x * blockDim.x) {
        cuda::prefetch_span(pointer_to(slice.origin.to + window[1].moves[move].from * step),
                            words * sizeof(Word));
      }
    }
    __syncthreads();
    for_each_move([&](int turn, const Window::Move& move) {
      element_at<Word>(column + move.to * step) = held[turn];
    });
    __syncthreads();
  }
}

/// A window has at most so many `moves`.
inline void permute(const Context& context, const SliceSwaps::Array& array,
                    std::span<const Window> windows, std::int64_t moves) {
  const int size = size_of(array.slice.to_type);
  const int group = group_of(array.slice, kWidestWord / size, Source::kNone, array.step);
  const Walk slice = grouped(array.slice, group);
  const std::int64_t words = slice.count();
  // Many moves need a large block for a wide strip. Otherwise two smaller ones overlap better.
  const int threads = moves > Window::kSwaps ? kMostPermuteThreads : kMostPermuteThreads / 2;
  const std::int64_t room =
      std::int64_t{threads} * kPermuteTurns / greater<std::int64_t>(moves, kPermuteTurns);
  const int lane_bits =
      static_cast<int>(std::bit_width<std::uint64_t>(lesser(room, 2 * words - 1))) - 1;
  const bool fetches_ahead = group * size == kWidestWord && slice.rank == 1 &&
                             slice.axes[0].step.to == kWidestWord &&
                             4 * moves * words * kWidestWord <= cuda::cache_bytes(context.device());
  dispatch_word(group * size, [&]<class Word>(std::type_identity<Word>) {
    launch<permute_kernel<Word>>(context, ((words - 1) >> lane_bits) + 1, threads, slice,
                                 array.step, words, lane_bits, windows.data(),
                                 windows.data() + windows.size(), fetches_ahead);
  });
}

inline void swap_slices(const Context& context, const SliceSwaps& job) {
  constexpr std::int64_t kSwaps = Window::kSwaps;
  constexpr std::int64_t kMostWindows = kScratchBytes / sizeof(Window);
  const cuda::DeviceGuard guard(context.device());
  const std::int64_t most = lesser(job.count, kMostWindows * kSwaps);
  const cuda::Temporary scratch(context, divide_up(most, kSwaps) * sizeof(Window));
  for (std::int64_t first = 0; first < job.count; first += most) {
    const std::int64_t count = divide_up(lesser(most, job.count - first), kSwaps);
    const std::span windows(reinterpret_cast<Window*>(scratch.data()), count);
    launch<compose_kernel>(context, count, kSwaps, job.swaps, first, job.count, job.slices,
                           windows.data());
    for (const SliceSwaps::Array& array : job.arrays) {
      permute(context, array, windows, lesser(job.slices, 2 * lesser(job.count, kSwaps)));
    }
  }
}

}  // namespace logitkit::arrays::gpu
