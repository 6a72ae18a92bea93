#pragma once

// What the vector code of a sweep works on. All else in this folder and the softmax's is compiled
// once, for any instruction set.

#include <cstdint>

#include "ops/reduce/sweep.h"

namespace logitkit::cpu {

/// A block of elements whose rows are contiguous, small enough to stay in cache between passes. Its
/// rows are lines, or in a sweep across its columns are.
struct Panel {
  const void* x;
  std::int64_t x_step;  ///< From row to row, in elements.
  void* y;
  std::int64_t y_step;
  int rows;
  int width;
  std::int64_t to_next;  ///< From `x` to that of the panel which probably follows.
  int y_bytes;  ///< Of an element of `y`, if fetching that before its pass would pay; else 0.
};

/// The most lanes of any instruction set. Arrays by line have room for a whole last vector.
inline constexpr int kMostLanes = 16;

/// What a reduction keeps of each line of a panel.
struct States {
  float* max;
  float* sum;           ///< With `max`, of exp(x - max). In `argmax`, the place in the panel.
  std::int64_t* index;  ///< In `argmax` alone.
};

/// Writes a panel's `y` from its `x`, and from each line's shift and total.
using MapKernel = void (*)(const Panel& panel, const float* shifts, const float* totals);

/// One reduction's vector code, for one type and direction.
struct ReduceKernels {
  /// Fills `states`, but for `index`. A line whose maximum is under that in any `rivals` may be
  /// left with no place.
  void (*absorb)(const Panel& panel, const States& states, const float* rivals);
  /// Merges `from` into `into`.
  void (*merge)(const States& into, const States& from, int lines);
  /// Returns the results, which are in `states`.
  const float* (*finish)(const States& states, int lines);
};

struct SweepKernels {
  int lanes;
  ReduceKernels (*reduce)(Reduction reduction, DType dtype, bool across);
  /// Those of `logsumexp`, which also leave exp(x - max) in the panel's `y`, as f32.
  ReduceKernels (*keeping_terms)(DType dtype, bool across);
  /// Writes exp(x + shift) as f32.
  MapKernel (*shifted_exp)(DType dtype, bool across);
  /// Fills `index` from the places in a panel, whose own indices begin at `first` and go by `step`.
  void (*count_places)(const States& states, int lines, std::int64_t first, std::int64_t step);
  /// Rounds floats to an array of any float type and stride.
  void (*write)(const float* values, int count, void* to, DType dtype, std::int64_t stride);
};

/// For the instruction set in use.
SweepKernels sweep_kernels();

}  // namespace logitkit::cpu
