#pragma once

// How long a launch would take. The figures are nanoseconds, fitted to timings of every tile and
// split on 15 layers of real models, on Hopper. They serve only to rank plans.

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
};

struct LinearGpu {
  int multiprocessors = 0;
  bool has_clusters = false;
  bool is_hopper = false;
};

/// What one step costs a kernel.
struct StepCost {
  double a_token;  ///< For each slab.
  double a_slab;
  double latency;  ///< Of its loads, which other stages and blocks hide.
};

inline StepCost step_cost(const LinearPlan& plan, const LinearShape& shape) {
  if (plan.on_hopper) return {1, 0, 780};
  if (shape.dtype == DType::kFloat32) return {14, 250, 3700};
  return shape.has_plain_weights ? StepCost{3.1, 170, 1600} : StepCost{5, 520, 6900};
}

/// With one block on each multiprocessor. A cluster lies within a group of about 16 of those.
inline int clusters_at_once(int parts, const LinearGpu& gpu) {
  constexpr int kGroup = 16;
  const int usable = gpu.multiprocessors * 10 / 11;
  return std::max(parts <= 2 ? gpu.multiprocessors / parts : kGroup / parts * usable / kGroup, 1);
}

inline double expected_time(const LinearPlan& plan, const LinearShape& shape,
                            const LinearGpu& gpu) {
  const double rounds = static_cast<double>(plan.turns()) / clusters_at_once(plan.parts, gpu);
  const double turns = std::ceil(rounds);  // Of the busiest multiprocessor.
  const double together = std::min<double>(turns, plan.resident_blocks());
  const auto tokens = static_cast<double>(std::min<std::int64_t>(plan.tile_tokens, shape.tokens));
  const double lines = plan.tile_outputs + tokens;
  const auto steps = static_cast<double>(plan.steps_a_part);

  const StepCost cost = step_cost(plan, shape);
  const double multiplying = plan.slabs() * (cost.a_token * plan.tile_tokens + cost.a_slab);
  const double stepping =
      turns * steps * std::max({multiplying, 0.78 * lines, cost.latency / plan.stages / together});
  const double from_cache = 0.86 * plan.turns() * plan.parts * steps * lines / gpu.multiprocessors;
  const double unevenness = turns > 1 ? 1 + 0.26 * (1 - rounds / turns) : 1;
  const double from_memory = unevenness * static_cast<double>(shape.outputs) *
                             static_cast<double>(shape.depth) * size_of(shape.dtype) / 4400;
  const double finishing = plan.parts > 1 ? 13 * plan.slabs() * tokens + 850 + 100 * plan.parts
                                          : 2.4 * plan.slabs() * tokens;
  // The three overlap, but not wholly.
  return std::sqrt(stepping * stepping + from_cache * from_cache + from_memory * from_memory) +
         std::ceil(turns / together) * finishing;
}

}  // namespace logitkit::cuda
