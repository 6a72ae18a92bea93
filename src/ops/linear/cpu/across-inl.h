// A few tokens by weights that are stored as [K, N]. Highway includes this once an instruction set.
#if defined(LOGITKIT_OPS_LINEAR_CPU_ACROSS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_OPS_LINEAR_CPU_ACROSS_INL_H_
#undef LOGITKIT_OPS_LINEAR_CPU_ACROSS_INL_H_
#else
#define LOGITKIT_OPS_LINEAR_CPU_ACROSS_INL_H_
#endif

#include "ops/linear/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

// Here a vector lies across the outputs, so the weights stream with no transposing. A line is one
// step of the depth. Sums are `kStripOutputs` apart from token to token.

inline constexpr int kAcrossOutputs = kDotOutputs * kLanes;

/// Adds the products of `lines`, whose depth is here a count of outputs.
template <class T, int kTokens>
HWY_NOINLINE void add_lines(const Span<T>& lines, const Rows<float>& tokens, Prefetcher& prefetcher,
                            bool adds, double* totals) {
  Prefetcher ahead = prefetcher;
  const Rows<float> xs = tokens;
  for (int first = 0; first < lines.depth; first += kAcrossOutputs) {
    Sums<Widening, kTokens> sums;
    const auto add = [&](auto read) LOGITKIT_INLINE_LAMBDA {
      const T* from = lines.first + first;
      for (int line = 0; line < lines.rows; ++line, from += lines.row_step) {
        sums.add_products(
            [&](int token)
                LOGITKIT_INLINE_LAMBDA { return splat(xs.first[token * xs.row_step + line]); },
            [&](int vector) LOGITKIT_INLINE_LAMBDA {
              ahead.ask(vector);
              return read(from + vector * std::ptrdiff_t{kLanes}, vector * kLanes);
            });
        ahead.move_on();
      }
    };
    if (const int left = lines.depth - first; left >= kAcrossOutputs) {
      add([](const T* from, int /*place*/) LOGITKIT_INLINE_LAMBDA { return load(from); });
    } else {
      add([left](const T* from, int place)
              LOGITKIT_INLINE_LAMBDA { return load_first(from, greater(left - place, 0)); });
    }
    HWY_UNROLL(24)
    for (int index = 0; index < kTokens * kDotOutputs; ++index) {
      const int token = index / kDotOutputs;
      const int vector = index % kDotOutputs;
      accumulate(sums.of[token][vector], adds,
                 &totals[token * kStripOutputs + first + vector * kLanes]);
    }
  }
  prefetcher = ahead;
}

/// Writes the block's results for up to `kStripOutputs` outputs. The depth is not 0.
template <class T>
void run_strip(const Product& product, const TokenBlock& block, std::int64_t output, int count,
               const PanelSpace& space) {
  const std::int64_t step = product.weight.step;
  const T* const weights = static_cast<const T*>(product.weight.data) + output;
  Prefetcher ahead = prefetcher_of(weights + kChain * step, round_up(count, kAcrossOutputs), step,
                                   kLanes, block.count);
  for (std::int64_t at = 0; at < product.depth; at += kChain) {
    const Span<T> lines{{weights + at * step, step},
                        static_cast<int>(std::min<std::int64_t>(product.depth - at, kChain)),
                        count};
    each_group(block.count, [&](int token, auto tokens) HWY_ATTR {
      add_lines<T, tokens()>(lines, rows_of<float>(block, token, at), ahead, at > 0,
                             &space.sums[token * std::ptrdiff_t{kStripOutputs}]);
    });
  }
  for (int first = 0; first < count; first += kPanelOutputs) {
    Finisher(product, output + first, lesser(count - first, kPanelOutputs))
        .finish(block.first, block.count, space.sums + first, kStripOutputs);
  }
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
