// The vector code of the element-wise ops, and of a softmax's last pass.

#include "ops/softmax/cpu/kernels.h"

#include "cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/softmax/cpu/kernels.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/math-inl.h"
#include "ops/reduce/cpu/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats tangent(Floats x, Floats /*shift*/, Floats /*total*/) { return tanh(x); }

HWY_INLINE Floats product(Floats x, Floats /*shift*/, Floats scale) { return hn::Mul(x, scale); }

HWY_INLINE Floats quotient(Floats x, Floats /*shift*/, Floats total) { return hn::Div(x, total); }

HWY_INLINE Floats log_quotient(Floats x, Floats shift, Floats total) {
  return hn::Sub(hn::Add(x, shift), total);
}

HWY_INLINE Floats probability(Floats x, Floats shift, Floats scale) {
  return hn::Mul(exp_of_nonpositive(hn::Add(x, shift)), scale);
}

struct SoftcapRule {
  static constexpr int kEach = 4;

  explicit SoftcapRule(float cap) : softcap(cap) {}

  template <std::size_t kCount, class ByLine>
  HWY_INLINE void apply(Floats (&values)[kCount], const ByLine& /*by_line*/) const {
    softcap.apply<Infinities::kSaturate>(values);
  }

  Softcap softcap;
};

template <class Rule>
MapKernel kernel_of(DType in, DType out, bool across) {
  return dispatch_float(out, [&]<class Out>(std::type_identity<Out>) {
    return map_kernel_to<Rule, Out>(in, across);
  });
}

MapKernel map_kernel(Map map, DType in, DType out, bool across) {
  switch (map) {
    case Map::kExp:
      return kernel_of<ExpRule<false>>(in, out, false);
    case Map::kTanh:
      return kernel_of<EachVector<tangent>>(in, out, false);
    case Map::kSoftcap:
      return kernel_of<SoftcapRule>(in, out, false);
    case Map::kNormalize:
      return kernel_of<EachVector<quotient>>(in, out, across);
    case Map::kLogNormalize:
      break;
  }
  return kernel_of<EachVector<log_quotient>>(in, out, across);
}

void prepare(const States& states, int lines, bool takes_log, float* shifts, float* totals) {
  for (int at = 0; at < lines; at += kLanes) {
    const Floats max = load(states.max + at);
    const Floats sum = load(states.sum + at);
    store(hn::IfThenElse(hn::IsFinite(max), hn::Neg(max), hn::NaN(kFloats)), shifts + at);
    store(takes_log ? hn::Log(kFloats, sum) : hn::Div(splat(1), sum), totals + at);
  }
}

MapKernel scaled_terms(DType out, bool across) {
  return dispatch_float(out, [&]<class Out>(std::type_identity<Out>) -> MapKernel {
    return across ? map_panel<EachVector<product>, float, Out, true>
                  : map_panel<EachVector<product>, float, Out, false>;
  });
}

void prepare_scales(const States& states, const float* own_maxima, int lines, float* scales) {
  for (int at = 0; at < lines; at += kLanes) {
    const Floats share = exp(hn::Sub(load(own_maxima + at), load(states.max + at)));
    store(hn::Div(share, load(states.sum + at)), scales + at);
  }
}

SoftmaxKernels own_kernels() {
  return {map_kernel, kernel_of<EachVector<probability>>, prepare, scaled_terms, prepare_scales};
}

}  // namespace
}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace logitkit::cpu {

HWY_EXPORT(own_kernels);

SoftmaxKernels softmax_kernels() { return LOGITKIT_FOR_ISA(own_kernels)(); }

}  // namespace logitkit::cpu
#endif
