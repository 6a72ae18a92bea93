#pragma once

#include "cuda/launch.h"
#include "ops/linear/cuda/plan.h"
#include "ops/linear/product.h"

namespace logitkit::cuda {

/// A matrix whose rows run along the depth.
struct Rows {
  const void* data;
  std::int64_t count;
  std::int64_t row_step;
  std::int64_t step;
};

/// One launch: some of a product's tokens, by its weights. `product` may be cut to some outputs.
struct Job {
  LinearPlan plan;
  std::int64_t first_token;
  Rows x;        ///< Those tokens: contiguous, and each aligned to 16 bytes.
  Rows weight;   ///< As the caller holds them.
  bool aligned;  ///< Whether the weights' contiguous stretches all begin at multiples of 16 bytes.
  bool transposed;  ///< Whether the weights lie closer together along the outputs than the depth.
  bool in_quads;    ///< Whether `out` and `c` are matrices of aligned, contiguous quads.
  bool in_boxes;    ///< Whether `out` is 16-bit and can be mapped for the copy engine, with no `c`.
  Product product;
};

/// Of the tile that begins there. The sums of whatever else lies in its lines are never written.
LOGITKIT_RULE int tokens_from(const Job& job, int first) {
  return lesser(static_cast<int>(job.x.count) - first, job.plan.tile_tokens);
}

LOGITKIT_RULE int outputs_from(const Job& job, std::int64_t first) {
  return static_cast<int>(lesser<std::int64_t>(job.product.outputs - first, job.plan.tile_outputs));
}

/// If the tokens are evenly spaced.
inline std::int64_t out_row_step(const Product& product) {
  return product.tokens > 1 ? product.rows.axes[0].step.y : product.outputs;
}

inline LaunchShape launch_shape(const LinearPlan& plan, bool starts_early) {
  const auto cluster = static_cast<unsigned>(plan.cluster_blocks());
  return {.blocks = plan.clusters * cluster,
          .threads = static_cast<unsigned>(plan.threads()),
          .shared_bytes = static_cast<std::size_t>(plan.shared_bytes),
          .cluster = cluster > 1 ? cluster : 0,
          .starts_early = starts_early};
}

/// Whether the code that the current device runs for the portable kernels has clusters.
bool linear_has_clusters(Device device);

void launch_portable(const Context& context, const Job& job);
void launch_hopper(const Context& context, const Job& job);

}  // namespace logitkit::cuda
