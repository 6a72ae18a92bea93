#pragma once

#include <cstdint>

#include "cuda/block.cuh"
#include "math/penalties.h"

namespace logitkit::cuda {

/// In a block that changes a slot.
inline constexpr int kSlotThreads = 512;

/// Tallies a chunk of a token list in shared memory. A slot has no index from token to entry, so a
/// sweep over its entries looks each up here instead.
struct Tally {
  static constexpr int kChunk = 2048;
  static constexpr int kCellBits = 12;
  static constexpr int kCells = 1 << kCellBits;
  static constexpr int kEmpty = -1;
  static constexpr std::uint32_t kMerged = ~0U;  // A NaN, so neither a count nor a bias.

  int tokens[kCells];
  std::uint32_t amounts[kCells];  ///< How often each token stood, or the bits of its bias.

  static __device__ int home(int token) {
    return static_cast<int>(static_cast<std::uint32_t>(token) * 0x9E3779B1U >> (32 - kCellBits));
  }

  /// The whole block calls this. It ends with a barrier.
  __device__ void clear() {
    for (int cell = thread_id(); cell < kCells; cell += kSlotThreads) {
      tokens[cell] = kEmpty;
      amounts[cell] = 0;
    }
    __syncthreads();
  }

  __device__ void add(int token, std::uint32_t amount) {
    for (int cell = home(token);; cell = (cell + 1) % kCells) {
      const int found = atomicCAS(&tokens[cell], kEmpty, token);
      if (found != kEmpty && found != token) continue;
      atomicAdd(&amounts[cell], amount);
      return;
    }
  }

  /// The cell of `token`, or -1.
  [[nodiscard]] __device__ int find(int token) const {
    int cell = home(token);
    while (tokens[cell] != token && tokens[cell] != kEmpty) cell = (cell + 1) % kCells;
    return tokens[cell] == token ? cell : -1;
  }

  /// Calls `visit(index, cell)` for each tallied token among this thread's share of the entries
  /// from `begin` to `end`. It may change the entry at `index`.
  template <class Visit>
  __device__ __forceinline__ void match(const Entry* entries, int begin, int end,
                                        Visit visit) const {
    constexpr int kInFlight = 4;
    for (int first = begin + thread_id(); first < end; first += kInFlight * kSlotThreads) {
      int loaded[kInFlight];
#pragma unroll
      for (int item = 0; item < kInFlight; ++item) {
        const int index = first + item * kSlotThreads;
        loaded[item] = index < end ? entries[index].token() : kEmpty;
      }
#pragma unroll
      for (int item = 0; item < kInFlight; ++item) {
        const int cell = loaded[item] != kEmpty ? find(loaded[item]) : -1;
        if (cell >= 0) visit(first + item * kSlotThreads, cell);
      }
    }
  }
};

}  // namespace logitkit::cuda
