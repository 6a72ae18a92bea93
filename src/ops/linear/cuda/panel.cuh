#pragma once

// One step's worth of a matrix in shared memory, for the portable kernels.

#include "cuda/block.cuh"
#include "ops/linear/cuda/job.h"

namespace logitkit::cuda {

/// `kRows` rows by 128 bytes of depth, of elements with the size of `Bits`. Its lines are rows, or
/// run across the rows if `kTransposed`. The 16-byte pieces of a line are permuted by the line's
/// number, so that a piece from each of eight lines takes every bank once.
template <class Bits, int kRows, bool kTransposed>
struct Panel {
  static constexpr int kDepth = kLineBytes / sizeof(Bits);
  static constexpr int kLines = kTransposed ? kDepth : kRows;
  static constexpr int kLength = kTransposed ? kRows : kDepth;
  static constexpr int kPiece = sizeof(uint4) / sizeof(Bits);

  alignas(uint4) Bits elements[kLines * kLength];

  static __device__ __forceinline__ int place(int line, int along) {
    return line * kLength + (along ^ line % 8 * kPiece);
  }

  [[nodiscard]] __device__ __forceinline__ const Bits& at(int row, int depth) const {
    return elements[kTransposed ? place(depth, row) : place(row, depth)];
  }

  /// Fills it from `first_row` and `first_depth`, with zeros past the matrix's edges. If `aligned`,
  /// the copies are asynchronous.
  template <int kThreads>
  __device__ __forceinline__ void load(const Rows& matrix, std::int64_t depth, bool aligned,
                                       std::int64_t first_row, std::int64_t first_depth) {
    const int rows = static_cast<int>(lesser<std::int64_t>(matrix.count - first_row, kRows));
    const int deep = static_cast<int>(lesser<std::int64_t>(depth - first_depth, kDepth));
    const Source source{global(static_cast<const Bits*>(matrix.data)) +
                            (first_row * matrix.row_step + first_depth * matrix.step),
                        kTransposed ? matrix.step : matrix.row_step,
                        kTransposed ? matrix.row_step : matrix.step, kTransposed ? deep : rows,
                        kTransposed ? rows : deep};
    if (aligned) {
      load_pieces<kThreads>(source);
    } else {
      load_singly<kThreads>(source);
    }
  }

 private:
  struct Source {
    const Bits* first;
    std::int64_t line_step;
    std::int64_t step;
    int lines;
    int length;
  };

  template <int kThreads>
  __device__ __forceinline__ void load_pieces(const Source& source) {
    constexpr int kLinesAtOnce = kThreads * kPiece / kLength;
    const int along = thread_id() * kPiece % kLength;
    const int bytes = greater(lesser(source.length - along, kPiece), 0) * sizeof(Bits);
    int line = thread_id() * kPiece / kLength;
    if (kLinesAtOnce > kLines && line >= kLines) return;
    const Bits* from = source.first + (line * source.line_step + along);
#pragma unroll
    for (int turn = 0; turn < divide_up(kLines, kLinesAtOnce); ++turn) {
      // CUTLASS's atom copies all of a piece or none, and a row may end within one.
      const int taken = line < source.lines ? bytes : 0;
      asm volatile(
          "cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(
              static_cast<unsigned>(__cvta_generic_to_shared(&elements[place(line, along)]))),
          "l"(taken > 0 ? from : source.first), "r"(taken)
          : "memory");
      line += kLinesAtOnce;
      from += kLinesAtOnce * source.line_step;
    }
  }

  template <int kThreads>
  __device__ __forceinline__ void load_singly(const Source& source) {
    constexpr int kLinesAtOnce = kThreads / kLength;
    constexpr int kTurns = kLines / kLinesAtOnce;
    const int along = thread_id() % kLength;
    const int line = thread_id() / kLength;
    const int lines = along < source.length ? source.lines - line : 0;
    const Bits* from = source.first + (line * source.line_step + along * source.step);
    Bits loaded[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn, from += kLinesAtOnce * source.line_step) {
      loaded[turn] = turn * kLinesAtOnce < lines ? *from : Bits{0};
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      elements[place(line + turn * kLinesAtOnce, along)] = loaded[turn];
    }
  }
};

}  // namespace logitkit::cuda
