#pragma once

// Chooses the kernel and the tiles for a product. It is all arithmetic on the host.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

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

/// What the planner varies.
struct Tiles {
  int tokens;
  int outputs;
  int parts;
};

class LinearPlanner {
 public:
  LinearPlanner(const LinearShape& shape, const LinearGpu& gpu) : shape_(shape), gpu_(gpu) {}

  /// The plan that `cycles` expects to end first.
  [[nodiscard]] LinearPlan best() const {
    LinearPlan best;
    double least = std::numeric_limits<double>::infinity();
    const auto consider = [&](int tokens, int outputs) {
      const std::int64_t tiles = divide_up<std::int64_t>(shape_.tokens, tokens) *
                                 divide_up<std::int64_t>(shape_.outputs, outputs);
      for (int parts = 1; parts <= most_parts(tiles); ++parts) {
        const LinearPlan plan = lay_out({tokens, outputs, parts});
        if (const double cost = cycles(plan); cost < least) {
          least = cost;
          best = plan;
        }
      }
    };
    if (on_hopper()) {
      const int widest = is_chained() ? kMostChainedTokens : kMostHopperTokens;
      for (int tokens = kBoxTokens; tokens <= widest && tokens < shape_.tokens + kBoxTokens;
           tokens += kBoxTokens) {
        consider(tokens, 2 * kSlabOutputs);
        consider(tokens, kSlabOutputs);
      }
    } else {
      for (const int tokens : kPortableWidths) consider(tokens, portable_tile(tokens).outputs);
    }
    return best;
  }

  [[nodiscard]] LinearPlan lay_out(const Tiles& tiles) const {
    LinearPlan plan{
        .on_hopper = on_hopper(), .tile_tokens = tiles.tokens, .tile_outputs = tiles.outputs};
    const bool shares = tiles.tokens <= kMostSharingTokens;
    const int step_depth = kLineBytes / size_of(shape_.dtype);
    plan.steps = divide_up<std::int64_t>(shape_.depth, step_depth);
    plan.steps_a_part = std::max<std::int64_t>(divide_up<std::int64_t>(plan.steps, tiles.parts), 1);
    plan.parts = std::max(static_cast<int>(divide_up(plan.steps, plan.steps_a_part)), 1);
    plan.chain_steps = is_chained() ? chain_depth() / step_depth : std::numeric_limits<int>::max();

    plan.token_tiles = divide_up<std::int64_t>(shape_.tokens, tiles.tokens);
    plan.output_tiles = divide_up<std::int64_t>(shape_.outputs, tiles.outputs);
    plan.band = std::min<unsigned>(plan.token_tiles, kBandTokens / tiles.tokens);
    plan.streams = plan.token_tiles == 1;
    plan.clusters = plan.turns();
    plan.stage_bytes = (tiles.outputs + tiles.tokens) * kLineBytes;
    if (plan.on_hopper) {
      plan.lag = shares && plan.slabs() == 2 ? 0 : 1;
      lay_out_ring(plan, shares ? kHopperSharedBytes / 2 - 512 : kHopperSharedBytes);
    } else {
      plan.stages = portable_tile(tiles.tokens).stages;
      plan.shared_bytes = std::max(plan.stages * plan.stage_bytes, whole_tile_bytes(plan));
    }
    return plan;
  }

  /// A model of the H100.
  [[nodiscard]] double cycles(const LinearPlan& plan) const {
    const double blocks = static_cast<double>(plan.turns()) * plan.parts;
    const double waves = std::ceil(blocks / gpu_.multiprocessors);
    const double lines = static_cast<double>(plan.steps_a_part);
    const double loaded = (plan.tile_outputs + plan.tile_tokens) * kLineBytes;
    const double portable_rate = shape_.dtype == DType::kFloat32 ? 24 : 1.7;
    const double rate = plan.on_hopper ? 1 : portable_rate;
    const double multiplying =
        plan.slabs() * std::max(2.0 * plan.tile_tokens * rate, 64.0 + plan.tile_tokens);
    const double finishing = 8.0 * plan.slabs() * plan.tile_tokens + (plan.parts > 1 ? 1500 : 0);
    const double own = waves * (lines * std::max(multiplying, loaded / 48) + finishing);
    const double memory = static_cast<double>(shape_.outputs) * static_cast<double>(shape_.depth) *
                          size_of(shape_.dtype) / 1800;
    const double cache = blocks * lines * loaded / 3200;
    return std::max({own, memory + finishing, cache}) + 0.1 * (own + cache);
  }

 private:
  static constexpr int kMostParts = 8;  ///< The largest cluster that every GPU with clusters has.
  static constexpr int kBandTokens = 2048;
  static constexpr int kEarlyBytes = 4 << 20;
  static constexpr int kMostStages = 16;

  [[nodiscard]] bool on_hopper() const {
    constexpr std::int64_t kLargestSide = std::numeric_limits<int>::max() - 1024;
    return gpu_.is_hopper && shape_.has_plain_weights && shape_.dtype != DType::kFloat32 &&
           std::max(shape_.outputs, shape_.depth) <= kLargestSide;
  }

  /// The longest running sum whose error stays within the bound. Tensor cores truncate as they
  /// add, so theirs grows with the depth; a 16-bit result hides that for much longer.
  [[nodiscard]] int chain_depth() const {
    if (shape_.dtype == DType::kFloat32) return 64;
    if (shape_.out_dtype == DType::kFloat32) return 512;
    return shape_.out_dtype == DType::kFloat16 ? 16384 : 131072;
  }

  [[nodiscard]] bool is_chained() const { return shape_.depth > chain_depth(); }

  [[nodiscard]] int most_parts(std::int64_t tiles) const {
    if (shape_.batch_invariant || !gpu_.has_clusters) return 1;
    return static_cast<int>(
        std::clamp<std::int64_t>(std::int64_t{2} * gpu_.multiprocessors / tiles, 1, kMostParts));
  }

  static int whole_tile_bytes(const LinearPlan& plan) {
    return plan.slabs() * plan.tile_tokens * kSlabRowBytes;
  }

  void lay_out_ring(LinearPlan& plan, int budget) const {
    constexpr int kBarrierBytes = sizeof(std::uint64_t) * 2 * kMostStages;
    const bool is_split = plan.parts > 1;
    const int slab_tokens = is_split ? plan.tile_tokens : chunk_tokens(plan.tile_tokens);
    plan.slab_bytes = round_up(slab_tokens * kSlabRowBytes, 1024);
    const int own_slabs = is_split ? 0 : plan.slabs() * plan.slab_bytes;
    plan.stages = std::min((budget - own_slabs - kBarrierBytes) / plan.stage_bytes, kMostStages);
    const int ring_bytes = plan.stages * plan.stage_bytes;
    plan.slab_offset = is_split ? 0 : ring_bytes;
    plan.barrier_offset =
        is_split ? std::max(ring_bytes, plan.slabs() * plan.slab_bytes) : ring_bytes + own_slabs;
    plan.shared_bytes = plan.barrier_offset + kBarrierBytes;
    if (!is_split) {
      plan.clusters = std::min<unsigned>(
          plan.turns(), (plan.tile_tokens <= kMostSharingTokens ? 2 : 1) * gpu_.multiprocessors);
    }
    const int first_step_bytes =
        static_cast<int>(plan.clusters) * plan.parts * plan.slabs() * kBoxBytes;
    plan.early_steps = kEarlyBytes / first_step_bytes;
  }

  const LinearShape& shape_;
  const LinearGpu& gpu_;
};

inline LinearPlan plan_linear(const LinearShape& shape, const LinearGpu& gpu) {
  return LinearPlanner(shape, gpu).best();
}

}  // namespace logitkit::cuda
