#pragma once

// A warp's product of two panels: on tensor cores for 16-bit types, and in true f32 otherwise.

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "ops/linear/cuda/panel.cuh"

namespace logitkit::cuda {

/// The sums for `kDown` by `kAcross` atoms of 16 outputs by 8 tokens, from `output` and `token`. A
/// thread holds those of an atom that tensor cores give to its `lane()`, whatever the type.
template <class T, int kDown, int kAcross>
struct WarpProduct {
  static constexpr bool kTrueFloat = std::is_same_v<T, float>;

  int output;
  int token;
  float chains[kDown][kAcross][4] = {};
  float sums[kDown][kAcross][4] = {};

  /// A 16-byte read of shared memory takes half as long if threads 1 apart, or else those 2 apart,
  /// share addresses. For f32, the former share tokens and the latter outputs.
  static __device__ __forceinline__ int lane() {
    const int own = lane_id();
    return kTrueFloat ? own / 8 * 8 + own % 2 * 4 + own / 2 % 4 : own;
  }

  template <class Weights, class Tokens>
  __device__ __forceinline__ void add(const Weights& weights, const Tokens& tokens) {
    if constexpr (kTrueFloat) {
#pragma unroll 2
      for (int depth = 0; depth < Tokens::kDepth; depth += 4) add_floats(weights, tokens, depth);
    } else {
      add_on_tensor_cores(weights, tokens, 0);
      add_on_tensor_cores(weights, tokens, 32);
    }
  }

  /// Moves the chains into the sums. A true f32 chain begins again from what that addition lost, so
  /// its error does not grow with the depth.
  __device__ __forceinline__ void end_chain() {
#pragma unroll
    for (int index = 0; index < kDown * kAcross * 4; ++index) {
      float& chain = chains[index / 4 / kAcross][index / 4 % kAcross][index % 4];
      float& sum = sums[index / 4 / kAcross][index / 4 % kAcross][index % 4];
      const float total = sum + chain;
      chain = kTrueFloat && is_finite(total) ? chain - (total - sum) : 0;
      sum = total;
    }
  }

 private:
  template <int kRows, bool kTransposed>
  static __device__ __forceinline__ float4 quad_of(const Panel<float, kRows, kTransposed>& panel,
                                                   int row, int depth) {
    if constexpr (kTransposed) {
      return {panel.at(row, depth), panel.at(row, depth + 1), panel.at(row, depth + 2),
              panel.at(row, depth + 3)};
    } else {
      return reinterpret_cast<const float4&>(panel.at(row, depth));
    }
  }

  template <class Weights, class Tokens>
  __device__ __forceinline__ void add_floats(const Weights& weights, const Tokens& tokens,
                                             int depth) {
    float4 xs[2 * kAcross];
#pragma unroll
    for (int item = 0; item < 2 * kAcross; ++item) {
      xs[item] = quad_of(tokens, token + item / 2 * 8 + lane() % 4 * 2 + item % 2, depth);
    }
#pragma unroll
    for (int half = 0; half < 2 * kDown; ++half) {
      const float4 w = quad_of(weights, output + half * 8 + lane() / 4, depth);
#pragma unroll
      for (int item = 0; item < 2 * kAcross; ++item) {
        float& chain = chains[half / 2][item / 2][half % 2 * 2 + item % 2];
        const float4& x = xs[item];
        chain = fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, chain))));
      }
    }
  }

  /// Four 8 by 8 matrices. Each eight lanes name the first row and depth of one.
  template <int kRows, bool kTransposed>
  static __device__ __forceinline__ uint4
  load_matrices(const Panel<std::uint16_t, kRows, kTransposed>& panel, int row, int depth) {
    using Copy = std::conditional_t<kTransposed, cute::SM75_U16x8_LDSM_T, cute::SM75_U32x4_LDSM_N>;
    (kTransposed ? depth : row) += lane_id() % 8;
    uint4 words;
    Copy::copy(reinterpret_cast<const cute::uint128_t&>(panel.at(row, depth)), words.x, words.y,
               words.z, words.w);
    return words;
  }

  /// Over 32 of the depth.
  template <class Weights, class Tokens>
  __device__ __forceinline__ void add_on_tensor_cores(const Weights& weights, const Tokens& tokens,
                                                      int depth) {
    using Atom = std::conditional_t<std::is_same_v<T, Float16>, cute::SM80_16x8x16_F32F16F16F32_TN,
                                    cute::SM80_16x8x16_F32BF16BF16F32_TN>;
    const int matrix = lane_id() / 8;
    uint4 xs[kAcross];
#pragma unroll
    for (int across = 0; across < kAcross; ++across) {
      xs[across] = load_matrices(tokens, token + across * 8, depth + matrix * 8);
    }
#pragma unroll
    for (int turn = 0; turn < 2 * kDown; ++turn) {
      const int half = turn / kDown;
      const int down = turn % kDown;
      const uint4 w = load_matrices(weights, output + down * 16 + matrix % 2 * 8,
                                    depth + half * 16 + matrix / 2 * 8);
#pragma unroll
      for (int across = 0; across < kAcross; ++across) {
        float (&d)[4] = chains[down][across];
        const uint4& x = xs[across];
        Atom::fma(d[0], d[1], d[2], d[3], w.x, w.y, w.z, w.w, half == 0 ? x.x : x.z,
                  half == 0 ? x.y : x.w, d[0], d[1], d[2], d[3]);
      }
    }
  }
};

}  // namespace logitkit::cuda
