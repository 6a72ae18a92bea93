// One panel of the weights by a block of tokens.

#include "ops/linear/cpu/kernels.h"

#include <utility>

#include "cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/linear/cpu/kernels.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "ops/linear/cpu/across-inl.h"
#include "ops/linear/cpu/dot-inl.h"
#include "ops/linear/cpu/finish-inl.h"
#include "ops/linear/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {
namespace {

template <class Arithmetic, class T>
void pack_tokens(const Product& product, const TokenBlock& block, int begin, int end) {
  for (int token = begin; token < end; ++token) {
    const T* const from =
        static_cast<const T*>(product.x.data) + product.rows.at(block.first + token, {}).x;
    pack_row<Arithmetic>(from, product.x.step, product.depth, block.rows + token * block.row_bytes);
  }
}

/// The depth goes span by span. A group of tokens stays in L1 while the span passes from L2, and
/// the next span is fetched meanwhile.
template <class Arithmetic, class T>
class Panel {
 public:
  Panel(const Product& product, const TokenBlock& block, std::int64_t output, int count,
        const PanelSpace& space)
      : product_(product),
        block_(block),
        space_(space),
        rows_(count),
        weights_(static_cast<const T*>(product.weight.data) + output * product.weight_row_step),
        spans_(std::max<std::int64_t>(divide_up<std::int64_t>(product.depth, kSpanDepth), 1)),
        span_depth_(round_up<std::int64_t>(divide_up(product.depth, spans_), Arithmetic::kDepth)),
        finisher_(product, output, rows_) {}

  void run() {
    for (row_ = 0; row_ < rows_; row_ += span_rows_) {
      at_ = 0;
      do {
        const Span<T> span{
            {first_of(row_, at_), product_.weight_row_step * (interleaves_ ? kQuarter : 1)},
            std::min(rows_ - row_, span_rows_),
            static_cast<int>(std::min(product_.depth - at_, span_depth_))};
        if (space_.weights == nullptr) {
          multiply(span);
        } else {
          multiply(packed(span));
        }
        at_ += span_depth_;
      } while (at_ < product_.depth);
    }
  }

  static constexpr int kSpanDepth = kChain * Arithmetic::kDepth;

 private:
  using Packed = typename Arithmetic::Packed;
  static constexpr int kQuarter = kPanelOutputs / kDotOutputs;

  [[nodiscard]] Span<Packed> packed(const Span<T>& span) const {
    const std::int64_t row_bytes = padded_row_bytes(span_depth_ * sizeof(Packed));
    const std::int64_t step = product_.weight.step;
    if (step != 1 && span.row_step == 1) {
      pack_transposed<Arithmetic>(span.first, step, span.rows, span.depth, space_.weights,
                                  row_bytes);
    } else {
      for (int row = 0; row < span.rows; ++row) {
        pack_row<Arithmetic>(span.first + row * span.row_step, step, span.depth,
                             space_.weights + row * row_bytes);
      }
    }
    return {{reinterpret_cast<const Packed*>(space_.weights),
             row_bytes / static_cast<int>(sizeof(Packed))},
            span.rows,
            span.depth};
  }

  [[nodiscard]] bool is_last_span() const { return at_ + span_depth_ >= product_.depth; }

  [[nodiscard]] const T* first_of(int row, std::int64_t at) const {
    if (interleaves_ && row < kPanelOutputs) row /= kDotOutputs;
    return weights_ + row * product_.weight_row_step + at * product_.weight.step;
  }

  /// For the next span, at a pace that ends with this one.
  [[nodiscard]] Prefetcher prefetcher() const {
    const T* const next =
        is_last_span() ? first_of(row_ + span_rows_, 0) : first_of(row_, at_ + span_depth_);
    Prefetcher ahead =
        prefetcher_of(next, std::min(span_depth_, product_.depth), product_.weight_row_step,
                      product_.weight.step == 1 ? Arithmetic::kDepth : 0, block_.count);
    if (interleaves_) ahead.pace = std::exchange(ahead.spacing, kQuarter * ahead.row_bytes);
    return ahead;
  }

  static void undo_interleaving(double* sums, int tokens) {
    for (int token = 0; token < tokens; ++token, sums += kPanelOutputs) {
      double taken[kPanelOutputs];
      std::copy_n(sums, kPanelOutputs, taken);
      for (int row = 0; row < kPanelOutputs; ++row) {
        sums[row] = taken[row % kQuarter * kDotOutputs + row / kQuarter];
      }
    }
  }

  template <class Element>
  void multiply(const Span<Element>& span) const {
    Prefetcher ahead = prefetcher();
    const bool ends_panel = is_last_span() && row_ + span.rows == rows_;
    each_group(block_.count, [&](int token, auto count) HWY_ATTR {
      double* const sums = &space_.sums[token * std::ptrdiff_t{kPanelOutputs}];
      dot<Arithmetic, Element, count()>(span, rows_of<Packed>(block_, token, at_), ahead, at_ > 0,
                                        sums + row_);
      if (ends_panel && interleaves_) undo_interleaving(sums, count);
      if (ends_panel) finisher_.finish(block_.first + token, count, sums, kPanelOutputs);
    });
  }

  const Product& product_;
  const TokenBlock& block_;
  const PanelSpace& space_;
  int rows_;
  const T* weights_;
  std::int64_t spans_;
  std::int64_t span_depth_;
  /// Few tokens wait for memory, and go fastest if the next span is so near that it fits L1.
  bool streams_ = space_.weights == nullptr && block_.count <= greater(2 * kDotTokens, 8);
  /// Zen 5 reads fastest as one stream, and Zen 3, which stops at AVX2, as four far apart. There a
  /// dot product takes a row from each quarter of the panel.
  bool interleaves_ = kLanes == 8 && streams_ && rows_ == kPanelOutputs;
  int span_rows_ = streams_ ? (interleaves_ ? 1 : 2) * kDotOutputs : kPanelOutputs;
  int row_ = 0;
  std::int64_t at_ = 0;
  Finisher finisher_;
};

template <class Arithmetic, class T>
void run_panel(const Product& product, const TokenBlock& block, std::int64_t output, int count,
               const PanelSpace& space) {
  Panel<Arithmetic, T>(product, block, output, count, space).run();
}

template <class Arithmetic, class T>
LinearKernels kernels_of() {
  return {kPanelOutputs, sizeof(typename Arithmetic::Packed), Panel<Arithmetic, T>::kSpanDepth,
          pack_tokens<Arithmetic, T>, run_panel<Arithmetic, T>};
}

LinearKernels own_kernels(DType dtype, bool across) {
  if (across) {
    return dispatch_float(dtype, []<class T>(std::type_identity<T>) {
      return LinearKernels{kStripOutputs, sizeof(float), 0, pack_tokens<Widening, T>, run_strip<T>};
    });
  }
#ifdef LOGITKIT_HAS_PAIRING
  if (dtype == DType::kBFloat16 && Pairing::is_supported()) return kernels_of<Pairing, BFloat16>();
#endif
  return dispatch_float(dtype,
                        []<class T>(std::type_identity<T>) { return kernels_of<Widening, T>(); });
}

}  // namespace
}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace logitkit::cpu {

HWY_EXPORT(own_kernels);

LinearKernels linear_kernels(DType dtype, bool across) {
  return LOGITKIT_FOR_ISA(own_kernels)(dtype, across);
}

}  // namespace logitkit::cpu
#endif
