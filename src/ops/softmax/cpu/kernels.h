#pragma once

#include "ops/reduce/cpu/panel.h"
#include "ops/softmax/backend.h"

namespace logitkit::cpu {

struct SoftmaxKernels {
  MapKernel (*map)(Map map, DType in, DType out, bool across);
  /// Writes exp(x + shift) * total, for x + shift up to 0.
  MapKernel (*probabilities)(DType in, DType out, bool across);
  /// Turns the states of `logsumexp` into what `probabilities` or `Map::kLogNormalize` takes.
  void (*prepare)(const States& states, int lines, bool takes_log, float* shifts, float* totals);
  /// Writes f32 terms times total.
  MapKernel (*scaled_terms)(DType out, bool across);
  /// The totals for that, for a chunk whose terms were taken under `own_maxima`.
  void (*prepare_scales)(const States& states, const float* own_maxima, int lines, float* scales);
};

/// For the instruction set in use.
SoftmaxKernels softmax_kernels();

}  // namespace logitkit::cpu
