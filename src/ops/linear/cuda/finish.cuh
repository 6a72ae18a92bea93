#pragma once

// From sums to results, for every kernel. Sums pass through a slab of shared memory, which turns
// the tensor cores' layout into rows, and joins the parts of a depth that a cluster has split.

#include "core/dispatch.h"
#include "cuda/cluster.cuh"
#include "cuda/math.cuh"
#include "cuda/quad.h"
#include "cuda/tile_store.cuh"
#include "ops/linear/cuda/job.h"

namespace logitkit::cuda {

template <class Float>
__device__ __forceinline__ Float* rows_down(Float* place, int rows) {
  const int offset = rows * kSlabPitch;
  return place + offset;
}

/// Puts a warp's sums for 16 outputs and 8 tokens, held as tensor cores hold them, into a slab.
/// `corner` is where the first belongs.
__device__ __forceinline__ void stage_atom(const float* sums, float* corner) {
  float* const own = rows_down(corner, lane_id() % 4 * 2) + lane_id() / 4;
  own[0] = sums[0];
  own[kSlabPitch] = sums[1];
  own[8] = sums[2];
  own[kSlabPitch + 8] = sums[3];
}

/// A team of `kSlabThreads` threads, which writes the results for `kSlabOutputs` outputs. Each
/// thread takes four outputs of up to `kRows` tokens at a time.
template <int kRows>
class Finisher {
 public:
  /// It loads the bias, so the earlier the better.
  __device__ __forceinline__ Finisher(const Job& job, std::int64_t first_output)
      : job_(job),
        in_quads_(job.in_quads && first_output + kSlabOutputs <= job.product.outputs),
        output_(first_output + column()) {
    const Factor<const void>& bias = job.product.bias;
    if (bias.data != nullptr) load_singly(bias, 0, bias_);
  }

  /// Writes `count` tokens from `first`, counted within the job. A cluster shares them out.
  __device__ __forceinline__ void write(const float* slab, int first, int count) const {
    const int parts = job_.plan.parts;
    const int stride = kTeamRows * parts;
    int row = thread_id() % kSlabThreads / kRowThreads;
    if (parts > 1) row += kTeamRows * Cluster::rank();
    const float* sums = rows_down(slab, row) + column();
    std::int64_t token = job_.first_token + first + row;
    const int turn = in_quads_ ? kRows * stride : stride;
#pragma unroll 1
    for (int left = count - row; left > 0; left -= turn) {
      if (in_quads_) {
        write_quads(sums, token, stride, left);
      } else {
        write_singly(sums, token);
      }
      sums = rows_down(sums, turn);
      token += turn;
    }
  }

 private:
  static constexpr int kRowThreads = kSlabOutputs / kQuad;
  static constexpr int kTeamRows = kSlabThreads / kRowThreads;

  // Threads take turns along a row: by quads if they can, and else by elements.
  [[nodiscard]] __device__ __forceinline__ int spread() const {
    return in_quads_ ? 1 : kRowThreads;
  }
  [[nodiscard]] __device__ __forceinline__ int column() const {
    return thread_id() % kRowThreads * (in_quads_ ? kQuad : 1);
  }

  /// Calls `visit(item, place)` for the thread's outputs that exist, in the row at `offset`.
  template <class Void, class Visit>
  __device__ __forceinline__ void each_element(const Factor<Void>& array, std::int64_t offset,
                                               Visit visit) const {
    dispatch_float(array.dtype, [&]<class T>(std::type_identity<T>) {
      using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;
      Element* place = global(static_cast<Element*>(array.data)) + offset + output_ * array.step;
#pragma unroll
      for (int item = 0; item < kQuad; ++item, place += spread() * array.step) {
        if (output_ + std::int64_t{item} * spread() < job_.product.outputs) visit(item, *place);
      }
    });
  }

  __device__ __forceinline__ void load_singly(const Factor<const void>& array, std::int64_t offset,
                                              float (&values)[kQuad]) const {
    each_element(array, offset, [&](int item, auto element) { values[item] = widen(element); });
  }

  /// Starts each value as alpha * sum + bias. `read(row, from)` gives a quad of sums, where
  /// `from(variable)` reads one part's slab. Parts add in order, so results are repeatable.
  template <int kCount, class Read>
  __device__ __forceinline__ void begin(float (&values)[kCount], Read read) const {
    const auto add = [&](auto from, bool is_first) {
#pragma unroll
      for (int row = 0; row < kCount / kQuad; ++row) {
        const float4 quad = read(row, from);
        const float terms[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
        for (int item = 0; item < kQuad; ++item) {
          float& value = values[row * kQuad + item];
          value = is_first ? terms[item] : value + terms[item];
        }
      }
    };
    if (job_.plan.parts == 1) {
      add([](const auto& own) { return own; }, true);
    } else {
#pragma unroll
      for (float& value : values) value = 0;
#pragma unroll(kCount <= 2 * kQuad ? 4 : 1)
      for (int part = 0; part < job_.plan.parts; ++part) {
        add([part](const auto& own) { return Cluster::read(own, part); }, false);
      }
    }
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      values[index] = epilogue::add_scaled(bias_[index % kQuad], job_.product.alpha, values[index]);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void squash(float (&values)[kCount]) const {
    dispatch_activation(job_.product.activation, [&](auto activation) {
#pragma unroll
      for (float& value : values) value = epilogue::activate<decltype(activation)::value>(value);
    });
    if (job_.product.softcap != 0) softcap<Infinities::kSaturate>(values, job_.product.softcap);
  }

  __device__ __forceinline__ void add_quads_of_c(float (&values)[kRows * kQuad], std::int64_t token,
                                                 int stride, int left) const {
    const Product& product = job_.product;
    const std::int64_t step = product.rows.axes[0].step.shift;
    dispatch_float(product.c.dtype, [&]<class T>(std::type_identity<T>) {
      const T* from = static_cast<const T*>(product.c.data) + token * step + output_;
      Octet<T> octets[kRows / 2] = {};
#pragma unroll
      for (int row = 0; row < kRows; ++row, from += stride * step) {
        if (row * stride < left) load_aligned_quad(from, row % 2, octets[row / 2]);
      }
#pragma unroll
      for (int index = 0; index < kRows * kQuad; ++index) {
        values[index] =
            epilogue::add_scaled(values[index], product.beta, octets[index / 8][index % 8]);
      }
    });
  }

  /// Of the rows that lie `stride` apart, those less than `left` from the first.
  __device__ __forceinline__ void write_quads(const float* sums, std::int64_t token, int stride,
                                              int left) const {
    const Product& product = job_.product;
    float values[kRows * kQuad];
    begin(values, [&](int row, auto from) {
      const int below = row * stride < left ? row * stride : 0;
      return from(*reinterpret_cast<const float4*>(rows_down(sums, below)));
    });
    if (product.c.data != nullptr) add_quads_of_c(values, token, stride, left);
    squash(values);
    const std::int64_t step = product.rows.axes[0].step.y;
    dispatch_float(product.out.dtype, [&]<class T>(std::type_identity<T>) {
      T* to = global(static_cast<T*>(product.out.data)) + token * step + output_;
#pragma unroll
      for (int row = 0; row < kRows; ++row, to += stride * step) {
        const float* const quad = values + row * std::ptrdiff_t{kQuad};
        if (row * stride < left) store_aligned_quad(to, {quad[0], quad[1], quad[2], quad[3]});
      }
    });
  }

  __device__ __forceinline__ void write_singly(const float* sums, std::int64_t token) const {
    const Product& product = job_.product;
    const Offsets at = product.rows.at(token, {});
    float values[kQuad];
    begin(values, [&](int /*row*/, auto from) {
      constexpr std::ptrdiff_t kApart = kRowThreads;
      return float4{from(sums[0]), from(sums[kApart]), from(sums[2 * kApart]),
                    from(sums[3 * kApart])};
    });
    if (product.c.data != nullptr) {
      float terms[kQuad] = {};
      load_singly(product.c, at.shift, terms);
#pragma unroll
      for (int item = 0; item < kQuad; ++item) {
        values[item] = epilogue::add_scaled(values[item], product.beta, terms[item]);
      }
    }
    squash(values);
    each_element(product.out, at.y,
                 [&]<class T>(int item, T& element) { element = narrow<T>(values[item]); });
  }

  const Job& job_;
  bool in_quads_;
  std::int64_t output_;  ///< The thread's first.
  float bias_[kQuad] = {};
};

}  // namespace logitkit::cuda
