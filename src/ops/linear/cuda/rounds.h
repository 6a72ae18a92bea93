#pragma once

// Large tiles come in few rounds, and the last may leave much of the GPU idle. Its outputs can go
// to a second launch instead, with smaller tiles.

#include "ops/linear/cuda/planner.h"

namespace logitkit::cuda {

/// How many outputs the first launch should take: whole tiles, or all. `whole` is the plan for all.
inline std::int64_t outputs_of_first_launch(const LinearPlan& whole, const LinearShape& shape,
                                            const LinearGpu& gpu) {
  constexpr double kSecondLaunchTime = 4000;
  constexpr int kTileOutputs = 2 * kSlabOutputs;
  std::int64_t best = shape.outputs;
  if (!whole.on_hopper || shape.tokens <= kMostHopperTokens) return best;
  double least = expected_time(whole, shape, gpu);
  if (least < 16 * kSecondLaunchTime) return best;  // Not worth the host's search.

  LinearPlanner(shape, gpu).each_hopper_width([&](int tokens) {
    const auto token_tiles = divide_up<std::int64_t>(shape.tokens, tokens);
    const std::int64_t full_rounds =
        token_tiles * (shape.outputs / kTileOutputs) / gpu.multiprocessors;
    LinearShape first = shape;
    LinearShape second = shape;
    first.outputs = full_rounds * gpu.multiprocessors / token_tiles * kTileOutputs;
    second.outputs -= first.outputs;
    if (tokens < whole.tile_tokens || first.outputs == 0 || second.outputs == 0) return;
    const LinearPlan plan = LinearPlanner(first, gpu).lay_out({tokens, kTileOutputs, 1});
    const double cost = expected_time(plan, first, gpu) + kSecondLaunchTime +
                        expected_time(plan_linear(second, gpu), second, gpu);
    if (cost < least) {
      least = cost;
      best = first.outputs;
    }
  });
  return best;
}

}  // namespace logitkit::cuda
