#pragma once

// A CUTLASS GEMM of your own, with one of logitkit's epilogues. It needs only the two libraries'
// headers.

#include <cutlass/gemm/device/gemm.h>

#include "logitkit/epilogue.h"

namespace example {

using Element = cutlass::half_t;

/// Gives a tag the shape of CUTLASS's output operators. Its names are CUTLASS's.
template <class Tag>
struct OutputOp {
  static constexpr int kCount = 8;
  using ElementOutput = Element;
  using ElementAccumulator = float;
  using ElementCompute = float;
  using FragmentOutput = cutlass::Array<Element, kCount>;
  using FragmentAccumulator = cutlass::Array<float, kCount>;
  using Params = Tag;

  Tag tag;

  CUTLASS_DEVICE explicit OutputOp(const Tag& tag) : tag(tag) {}

  [[nodiscard]] CUTLASS_DEVICE bool is_source_needed() const { return tag.reads_source(); }

  /// For serial split-K, which this GEMM does not use.
  CUTLASS_DEVICE void set_k_partition(int /*part*/, int /*parts*/) {}

  CUTLASS_DEVICE FragmentOutput operator()(const FragmentAccumulator& sums,
                                           const FragmentOutput& source = {}) const {
    FragmentOutput results;
    CUTLASS_PRAGMA_UNROLL
    for (int index = 0; index < kCount; ++index) {
      results[index] = Element(tag(sums[index], static_cast<float>(source[index])));
    }
    return results;
  }
};

/// out[m, n] = tag(x[m, k] * weight[n, k]^T, source). `n` and `k` are multiples of 8.
template <class Tag>
cutlass::Status gemm(const Tag& tag, int m, int n, int k, const Element* x, const Element* weight,
                     const Element* source, Element* out, cudaStream_t stream = nullptr) {
  using cutlass::gemm::GemmShape;
  using cutlass::layout::RowMajor;
  using Gemm =
      cutlass::gemm::device::Gemm<Element, RowMajor, Element, cutlass::layout::ColumnMajor, Element,
                                  RowMajor, float, cutlass::arch::OpClassTensorOp,
                                  cutlass::arch::Sm80, GemmShape<64, 64, 32>, GemmShape<32, 32, 32>,
                                  GemmShape<16, 8, 16>, OutputOp<Tag>>;
  // A bias is a source whose rows are all the same one.
  const int source_stride = logitkit::epilogue::Traits<Tag>::kHasBias ? 0 : n;
  return Gemm()({{m, n, k}, {x, k}, {weight, k}, {source, source_stride}, {out, n}, tag}, nullptr,
                stream);
}

}  // namespace example
