#pragma once

// Chooses the kernel and the tiles for a product. It is all arithmetic on the host.

#include <algorithm>
#include <limits>

#include "ops/linear/cuda/cost.h"

namespace logitkit::cuda {

/// What the planner varies.
struct Tiles {
  int tokens;
  int outputs;
  int parts;
  int peers = 1;
};

class LinearPlanner {
 public:
  LinearPlanner(const LinearShape& shape, const LinearGpu& gpu) : shape_(shape), gpu_(gpu) {}

  /// The plan that is expected to end first.
  [[nodiscard]] LinearPlan best() const {
    LinearPlan best;
    double least = std::numeric_limits<double>::infinity();
    const auto weigh = [&](const LinearPlan& plan) {
      if (const double cost = expected_time(plan, shape_, gpu_); cost < least) {
        least = cost;
        best = plan;
      }
    };
    const auto consider = [&](int tokens, int outputs) {
      for (const int parts : kSplits) {
        const LinearPlan plan = lay_out({tokens, outputs, parts});
        if (parts > 1 && !may_split(plan)) break;
        weigh(plan);
        if (may_pair(plan)) weigh(lay_out({tokens, outputs, 1, 2}));
        if (const int fewer = trimmed_outputs(plan); fewer < outputs && 2 * fewer > outputs) {
          weigh(lay_out({tokens, fewer, parts}));
        }
      }
    };
    if (on_hopper()) {
      each_hopper_width([&](int tokens) {
        consider(tokens, 2 * kSlabOutputs);
        consider(tokens, kSlabOutputs);
      });
    } else {
      for (const int tokens : kPortableWidths) {
        consider(tokens, portable_tile(tokens).outputs);
        if (tokens >= shape_.tokens) break;
      }
    }
    return best;
  }

  /// Calls `visit(tokens)` with each width that needs fewer tiles than any narrower one.
  template <class Visit>
  void each_hopper_width(Visit visit) const {
    const int widest = is_chained() ? kMostChainedTokens : kMostHopperTokens;
    std::int64_t fewest = std::numeric_limits<std::int64_t>::max();
    for (int tokens = kBoxTokens; tokens <= widest && fewest > 1; tokens += kBoxTokens) {
      const auto token_tiles = divide_up<std::int64_t>(shape_.tokens, tokens);
      if (token_tiles == fewest) continue;
      fewest = token_tiles;
      visit(tokens);
    }
  }

  [[nodiscard]] LinearPlan lay_out(const Tiles& tiles) const {
    LinearPlan plan{.on_hopper = on_hopper(),
                    .tile_tokens = tiles.tokens,
                    .tile_outputs = tiles.outputs,
                    .peers = tiles.peers};
    const int step_depth = kLineBytes / size_of(shape_.dtype);
    plan.steps = divide_up<std::int64_t>(shape_.depth, step_depth);
    plan.steps_a_part = std::max<std::int64_t>(divide_up<std::int64_t>(plan.steps, tiles.parts), 1);
    plan.parts = std::max(static_cast<int>(divide_up(plan.steps, plan.steps_a_part)), 1);
    plan.chain_steps = is_chained() ? chain_depth() / step_depth : std::numeric_limits<int>::max();

    plan.token_tiles = divide_up(shape_.tokens, std::int64_t{tiles.tokens} * tiles.peers);
    plan.output_tiles = divide_up<std::int64_t>(shape_.outputs, tiles.outputs);
    plan.band = std::min<unsigned>(plan.token_tiles, kBandTokens / tiles.tokens);
    plan.streams_weights = plan.token_tiles == 1;
    plan.streams_results =
        shape_.outputs > kCachedBytes / size_of(shape_.out_dtype) / shape_.tokens;
    plan.clusters = plan.turns();
    plan.stage_bytes = (plan.token_line() + tiles.tokens) * kLineBytes;
    if (plan.on_hopper) {
      lay_out_ring(plan);
      share_turns(plan);
    } else {
      plan.stages = portable_tile(tiles.tokens).stages;
      plan.shared_bytes =
          std::max(plan.stages * plan.stage_bytes, plan.slabs() * tiles.tokens * kSlabRowBytes);
    }
    return plan;
  }

 private:
  /// 8 is the largest cluster that every GPU with clusters has.
  static constexpr std::array kSplits{1, 2, 3, 4, 6, 8};
  static constexpr int kBandTokens = 2048;
  static constexpr int kCachedBytes = 24 << 20;  ///< Hopper's L2 has two halves of this size.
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

  /// On Hopper a split tile is its block's only one, so all must fit at once.
  [[nodiscard]] bool may_split(const LinearPlan& plan) const {
    const std::int64_t most_rounds = plan.on_hopper ? 1 : 4;
    return !shape_.batch_invariant && gpu_.has_clusters && plan.parts <= gpu_.multiprocessors &&
           std::int64_t{plan.turns()} * plan.parts <=
               most_rounds * plan.resident_blocks() * gpu_.multiprocessors;
  }

  /// With more tiles than this, or wider ones, sharing the weights gains nothing.
  [[nodiscard]] bool may_pair(const LinearPlan& plan) const {
    return plan.on_hopper && plan.parts == 1 && plan.token_tiles == 2 && plan.tile_tokens <= 192 &&
           most_turns(plan, gpu_) <= 2;
  }

  /// The fewest outputs in a tile that take no more turns. While memory sets the pace, it matters
  /// more that all multiprocessors read than that their tensor cores multiply no empty lines.
  [[nodiscard]] int trimmed_outputs(const LinearPlan& plan) const {
    if (!plan.on_hopper || !plan.streams_weights || shape_.transposed) return plan.tile_outputs;
    const auto places = round_up<std::int64_t>(plan.turns(), clusters_at_once(plan.parts, gpu_));
    return round_up(static_cast<int>(divide_up(shape_.outputs, places)), kGroupLines);
  }

  static void lay_out_ring(LinearPlan& plan) {
    constexpr int kBarrierBytes = sizeof(std::uint64_t) * 2 * kMostStages;
    const bool is_split = plan.parts > 1;
    const int slab_tokens = is_split ? plan.tile_tokens : chunk_tokens(plan.tile_tokens);
    plan.slab_bytes = round_up(slab_tokens * kSlabRowBytes, 1024);
    const int own_slabs = is_split ? 0 : plan.slabs() * plan.slab_bytes;
    plan.stages =
        std::min((kHopperSharedBytes - own_slabs - kBarrierBytes) / plan.stage_bytes, kMostStages);
    const int ring_bytes = plan.stages * plan.stage_bytes;
    plan.slab_offset = is_split ? 0 : ring_bytes;
    plan.barrier_offset =
        is_split ? std::max(ring_bytes, plan.slabs() * plan.slab_bytes) : ring_bytes + own_slabs;
    plan.shared_bytes = plan.barrier_offset + kBarrierBytes;
  }

  /// As few blocks as need no more turns each: a last round of stragglers could not fill memory's
  /// queues.
  void share_turns(LinearPlan& plan) const {
    const auto rounds = divide_up<unsigned>(plan.turns(), clusters_at_once(plan.peers, gpu_));
    plan.clusters = divide_up(plan.turns(), rounds);
    // Memory could deliver about 12 MB between two kernels. So much would delay a short one.
    const std::int64_t early_lines = std::clamp<std::int64_t>(
        shape_.outputs * plan.steps / 8, (4 << 20) / kLineBytes, (12 << 20) / kLineBytes);
    plan.early_steps =
        static_cast<int>(early_lines / plan.clusters / plan.parts / plan.tile_outputs);
  }

  const LinearShape& shape_;
  const LinearGpu& gpu_;
};

inline LinearPlan plan_linear(const LinearShape& shape, const LinearGpu& gpu) {
  return LinearPlanner(shape, gpu).best();
}

}  // namespace logitkit::cuda
