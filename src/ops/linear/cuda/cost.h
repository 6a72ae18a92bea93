#pragma once

// How long a launch would take. The figures are nanoseconds, fitted to timings of every tile and
// split on 23 layers of real models, on an H100. They serve only to rank plans.

#include <algorithm>
#include <cmath>

#include "logitkit/view.h"
#include "ops/linear/cuda/plan.h"

namespace logitkit::cuda {

struct LinearShape {
  std::int64_t tokens = 0;
  std::int64_t outputs = 0;
  std::int64_t depth = 0;
  DType dtype = DType::kBFloat16;
  DType out_dtype = DType::kBFloat16;
  bool has_plain_weights = true;  ///< Aligned and contiguous along either axis.
  bool batch_invariant = false;
  bool transposed = false;
};

struct LinearGpu {
  int multiprocessors = 0;
  bool has_clusters = false;
  bool is_hopper = false;
};

/// What one step costs a multiprocessor that runs `together` blocks.
inline double step_time(const LinearPlan& plan, const LinearShape& shape, double together) {
  const auto portably = [&](double a_token, double a_slab, double latency) {
    return std::max(plan.slabs() * (a_token * plan.tile_tokens + a_slab),
                    latency / plan.stages / together);
  };
  if (plan.on_hopper) return std::max(1.35 * plan.slabs() * plan.tile_tokens, 80.0);
  if (shape.dtype == DType::kFloat32) return portably(14, 250, 3700);
  return shape.has_plain_weights ? portably(3.1, 170, 1600) : portably(5, 520, 6900);
}

/// With one block on each multiprocessor. A cluster lies within a group of about 16 of those.
inline int clusters_at_once(int blocks, const LinearGpu& gpu) {
  constexpr int kGroup = 16;
  const int usable = gpu.multiprocessors * 10 / 11;
  return std::max(blocks <= 2 ? gpu.multiprocessors / blocks : kGroup / blocks * usable / kGroup,
                  1);
}

/// Of any multiprocessor.
inline double most_turns(const LinearPlan& plan, const LinearGpu& gpu) {
  return std::ceil(static_cast<double>(plan.turns()) /
                   clusters_at_once(plan.cluster_blocks(), gpu));
}

/// Beyond what the copy engine's way takes.
inline double finishing_time(const LinearPlan& plan, double tokens) {
  if (plan.parts > 1) return 5.2 * plan.slabs() * tokens + 830 + 90 * plan.parts;
  return plan.has_whole_slabs() ? 0 : 1.8 * plan.slabs() * tokens;
}

inline double expected_time(const LinearPlan& plan, const LinearShape& shape,
                            const LinearGpu& gpu) {
  const double turns = most_turns(plan, gpu);
  const double idle =  // Of the multiprocessors' time.
      1 - static_cast<double>(plan.turns()) * plan.cluster_blocks() / (turns * gpu.multiprocessors);
  const double together = std::min<double>(turns, plan.resident_blocks());
  const auto tokens = static_cast<double>(std::min<std::int64_t>(plan.tile_tokens, shape.tokens));
  const auto steps = static_cast<double>(plan.steps_a_part);

  const double stepping =
      turns * steps *
      std::max(step_time(plan, shape, together), 0.76 * (plan.tile_outputs + tokens));
  const double from_cache =
      (1 - idle) * turns * steps * (1.2 * plan.tile_outputs / plan.peers + 0.88 * tokens);
  const double from_memory = (1 + 0.29 * idle * idle) * static_cast<double>(shape.outputs) *
                             static_cast<double>(shape.depth) * size_of(shape.dtype) / 3200;
  // Hopper's blocks fill a multiprocessor, so the next kernel starts early only on idle ones.
  const double starting = plan.on_hopper && idle < 0.5 ? 790 : 0;
  const double pairing = plan.peers > 1 ? 1000 : 0;
  // The three overlap, but not wholly.
  return std::sqrt(stepping * stepping + from_cache * from_cache + from_memory * from_memory) +
         std::ceil(turns / together) * finishing_time(plan, tokens) + starting + pairing;
}

}  // namespace logitkit::cuda
