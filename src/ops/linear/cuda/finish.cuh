#pragma once

// From sums to results, for every kernel. Sums pass through a slab of shared memory, which turns
// the tensor cores' layout into rows, and joins the parts of a depth that a cluster has split.

#include "core/dispatch.h"
#include "cuda/cluster.cuh"
#include "cuda/quad.h"
#include "cuda/tile_store.cuh"
#include "ops/linear/cuda/epilogue.cuh"
#include "ops/linear/cuda/tiles.cuh"

namespace logitkit::cuda {

template <class Float>
__device__ __forceinline__ Float* rows_down(Float* place, int rows) {
  const int offset = rows * kSlabPitch;
  return place + offset;
}

/// Puts a warp's sums for 16 outputs and 8 tokens into a slab. The thread has those that tensor
/// cores give to `lane`. `corner` is where the first belongs.
__device__ __forceinline__ void stage_atom(const float* sums, int lane, float* corner) {
  float* const own = rows_down(corner, lane % 4 * 2) + lane / 4;
  own[0] = sums[0];
  own[kSlabPitch] = sums[1];
  own[8] = sums[2];
  own[kSlabPitch + 8] = sums[3];
}

/// A team of `kSlabThreads` threads, which writes the results for one slab of a tile. Each
/// thread takes four outputs of up to `kRows` tokens at a time: the more, the less its choices of
/// type and activation cost.
template <int kRows>
class Finisher {
 public:
  /// It starts to load the bias, and does not wait for it.
  __device__ __forceinline__ Finisher(const Job& job, Tile tile, int slab)
      : job_(job),
        width_(outputs_from(job, tile.output) - slab * kSlabOutputs),
        in_quads_(job.in_quads && width_ % kQuad == 0),
        output_(tile.output + (slab * kSlabOutputs + column())),
        bias_(job.product, output_, spread()) {}

  /// Writes `count` tokens from `first`, counted within the job. All threads of a cluster call it
  /// once, when they have staged their sums, and share the tokens out.
  __device__ __forceinline__ void write(const float* slab, int first, int count) const {
    const Axes& rows = job_.product.rows;
    int row = thread_id() % kSlabThreads / kRowThreads;
    if (job_.plan.parts > 1) {
      meet();
      const int share = divide_up(count, job_.plan.parts);
      row += Cluster::rank() * share;
      count = lesser(count, (Cluster::rank() + 1) * share);
    }
#pragma unroll 1
    while (row < count && column() < width_) {
      const std::int64_t token = job_.first_token + first + row;
      int evenly_spaced = lesser(count - row, kRows * kTeamRows);
      if (rows.rank > 1) {
        evenly_spaced = static_cast<int>(
            lesser<std::int64_t>(evenly_spaced, rows.axes[0].size - token % rows.axes[0].size));
      }
      const int taken = divide_up(evenly_spaced, kTeamRows);
      write_rows(rows_down(slab, row) + column(), rows.at(token, {}), taken);
      row += taken * kTeamRows;
    }
    if (job_.plan.parts > 1) meet();  // A block's shared memory must outlast the others' use of it.
  }

 private:
  static constexpr int kRowThreads = kSlabOutputs / kQuad;
  static constexpr int kTeamRows = kSlabThreads / kRowThreads;
  static constexpr int kCount = kRows * kQuad;

  static __device__ __forceinline__ void meet() {
    Cluster::arrive();
    Cluster::wait();
  }

  // Threads take turns along a row: by quads if they can, and else by elements.
  [[nodiscard]] __device__ __forceinline__ int spread() const {
    return in_quads_ ? 1 : kRowThreads;
  }
  [[nodiscard]] __device__ __forceinline__ int column() const {
    return thread_id() % kRowThreads * (in_quads_ ? kQuad : 1);
  }

  /// Calls `visit(index, element)` for the thread's elements that exist, in `taken` rows.
  template <class Void, class Visit>
  __device__ __forceinline__ void each_element(const Factor<Void>& array, std::int64_t offset,
                                               std::int64_t row_step, int taken,
                                               Visit visit) const {
    dispatch_float(array.dtype, [&]<class T>(std::type_identity<T>) {
      using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;
      Element* top = global(static_cast<Element*>(array.data)) + offset + output_ * array.step;
#pragma unroll
      for (int item = 0; item < kQuad; ++item, top += spread() * array.step) {
        const int rows = column() + item * spread() < width_ ? taken : 0;
        Element* place = top;
#pragma unroll
        for (int row = 0; row < kRows; ++row, place += kTeamRows * row_step) {
          if (row < rows) visit(row * kQuad + item, *place);
        }
      }
    });
  }

  /// Calls `visit(index, sum)`, where `from(variable)` reads one part's slab.
  template <class From, class Visit>
  __device__ __forceinline__ void each_sum(const float* sums, From from, Visit visit) const {
    if (in_quads_) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float4 quad =
            from(row, *reinterpret_cast<const float4*>(rows_down(sums, row * kTeamRows)));
        const float terms[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
        for (int item = 0; item < kQuad; ++item) visit(row * kQuad + item, terms[item]);
      }
    } else {
#pragma unroll
      for (int index = 0; index < kCount; ++index) {
        const int row = index / kQuad;
        const int along = index % kQuad * kRowThreads;
        visit(index, from(row, rows_down(sums, row * kTeamRows)[along]));
      }
    }
  }

  /// Starts each value as alpha * sum + bias. Parts add in order, so results are repeatable.
  __device__ __forceinline__ void begin(float (&values)[kCount], const float* sums,
                                        int taken) const {
    if (job_.plan.parts == 1) {
      each_sum(
          sums, [&]<class T>(int row, const T& own) { return row < taken ? own : T{}; },
          [&](int index, float sum) { values[index] = sum; });
    } else {
#pragma unroll
      for (float& value : values) value = 0;
#pragma unroll kRows <= 2 ? 4 : 1
      for (int part = 0; part < job_.plan.parts; ++part) {
        each_sum(
            sums,
            [&]<class T>(int row, const T& own) {
              return row < taken ? Cluster::read(own, part) : T{};
            },
            [&](int index, float sum) { values[index] += sum; });
      }
    }
    float bias[kQuad];
    bias_.read(job_.product, bias);
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      values[index] = epilogue::add_scaled(bias[index % kQuad], job_.product.alpha, values[index]);
    }
  }

  __device__ __forceinline__ void add_c(float (&values)[kCount], std::int64_t offset,
                                        int taken) const {
    const Product& product = job_.product;
    const std::int64_t step = product.rows.axes[0].step.shift;
    const auto add = [&](int index, float term) {
      values[index] = epilogue::add_scaled(values[index], product.beta, term);
    };
    if (!in_quads_) {
      each_element(product.c, offset, step, taken,
                   [&](int index, auto element) { add(index, widen(element)); });
      return;
    }
    dispatch_float(product.c.dtype, [&]<class T>(std::type_identity<T>) {
      const T* from = static_cast<const T*>(product.c.data) + offset + output_;
      Octet<T> octets[kRows / 2] = {};
#pragma unroll
      for (int row = 0; row < kRows; ++row, from += kTeamRows * step) {
        if (row < taken) load_aligned_quad(from, row % 2, octets[row / 2]);
      }
#pragma unroll
      for (int index = 0; index < kCount; ++index) add(index, octets[index / 8][index % 8]);
    });
  }

  __device__ __forceinline__ void store(const float (&values)[kCount], std::int64_t offset,
                                        int taken) const {
    const Product& product = job_.product;
    const std::int64_t step = product.rows.axes[0].step.y;
    if (!in_quads_) {
      each_element(product.out, offset, step, taken,
                   [&]<class T>(int index, T& element) { element = narrow<T>(values[index]); });
      return;
    }
    dispatch_float(product.out.dtype, [&]<class T>(std::type_identity<T>) {
      T* to = global(static_cast<T*>(product.out.data)) + offset + output_;
#pragma unroll
      for (int row = 0; row < kRows; ++row, to += kTeamRows * step) {
        const float* const quad = values + row * std::ptrdiff_t{kQuad};
        if (row < taken) store_aligned_quad(to, {quad[0], quad[1], quad[2], quad[3]});
      }
    });
  }

  /// The `taken` rows lie `kTeamRows` tokens apart.
  __device__ __forceinline__ void write_rows(const float* sums, const Offsets& at,
                                             int taken) const {
    const Product& product = job_.product;
    float values[kCount];
    begin(values, sums, taken);
    if (product.c.data != nullptr) add_c(values, at.shift, taken);
    squash(product, values);
    store(values, at.y, taken);
  }

  const Job& job_;
  int width_;  ///< From the slab's first output to the end of the tile.
  bool in_quads_;
  std::int64_t output_;  ///< The thread's first.
  Bias<kQuad> bias_;
};

}  // namespace logitkit::cuda
