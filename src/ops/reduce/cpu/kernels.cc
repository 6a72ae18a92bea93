// The vector code of the reductions.

#include "cpu/isa.h"
#include "ops/reduce/cpu/panel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/reduce/cpu/kernels.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/math-inl.h"
#include "ops/reduce/cpu/fold-inl.h"
#include "ops/reduce/cpu/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {
namespace {

struct SumFold {
  static constexpr float kEmpty = 0;
  static constexpr int kFan = 8;
  static constexpr bool kKeeps = false;
  static constexpr bool kIsMax = false;
  static constexpr bool kFetchesOutput = false;
  static HWY_INLINE Floats prepare(Floats given) { return given; }
  static HWY_INLINE Floats combine(Floats a, Floats b) { return hn::Add(a, b); }
  static HWY_INLINE Floats term(Floats x, Floats /*given*/, Floats /*places*/) { return x; }
};

struct MaxFold : SumFold {
  static constexpr float kEmpty = -kInfinity;
  static constexpr bool kIsMax = true;
  static HWY_INLINE Floats combine(Floats a, Floats b) { return max_or_nan(a, b); }
};

/// The first place of the line's maximum.
struct PlaceFold : SumFold {
  static constexpr float kEmpty = 0x1p30F;
  static HWY_INLINE Floats combine(Floats a, Floats b) { return hn::Min(a, b); }
  static HWY_INLINE Floats term(Floats x, Floats max, Floats places) {
    return hn::IfThenElse(hn::Or(hn::Eq(x, max), hn::IsNaN(x)), places, splat(kEmpty));
  }
};

/// Any result if there is a NaN.
struct CarelessMaxFold : MaxFold {
  static HWY_INLINE Floats combine(Floats a, Floats b) { return hn::Max(a, b); }
};

/// Sums exp(x - max). The sum is 0 for only -inf, and NaN for +inf or NaN.
template <bool kKeepsTerms>
struct MassFold : SumFold {
  static constexpr int kFan = 4;  // More would not fit in the registers.
  static constexpr bool kKeeps = kKeepsTerms;
  static constexpr bool kFetchesOutput = !kKeepsTerms;
  static HWY_INLINE Floats prepare(Floats max) { return hn::Max(max, splat(-kMaxFloat)); }
  static HWY_INLINE Floats term(Floats x, Floats max, Floats /*places*/) {
    return exp_of_nonpositive(hn::Sub(x, max));
  }
};

template <class T, bool kAcross>
void absorb_keeping_terms(const Panel& panel, const States& states, const float* /*rivals*/) {
  fold_lines<CarelessMaxFold, T, kAcross>(panel, states.max, Visit::kFirst, states.max);
  fold_lines<MassFold<true>, T, kAcross>(panel, states.max, Visit::kAgain, states.sum);
}

template <Reduction kReduction, class T, bool kAcross>
void absorb(const Panel& panel, const States& states, const float* rivals) {
  if constexpr (kReduction == Reduction::kSum) {
    fold_lines<SumFold, T, kAcross>(panel, states.sum, Visit::kFirst, states.sum);
    return;
  }
  fold_lines<MaxFold, T, kAcross>(panel, states.max, Visit::kFirst, states.max);
  if constexpr (kReduction == Reduction::kLogSumExp) {
    fold_lines<MassFold<false>, T, kAcross>(panel, states.max, Visit::kAgain, states.sum);
  } else if constexpr (kReduction == Reduction::kArgmax) {
    if (!kAcross && panel.rows == 1 && rivals != nullptr && *states.max < *rivals) {
      *states.sum = 0;
      return;
    }
    fold_lines<PlaceFold, T, kAcross>(panel, states.max, Visit::kAgain, states.sum);
  }
}

/// A part's sum under the maximum of the whole.
HWY_INLINE Floats rescaled(Floats sum, Floats own_max, Floats max) {
  return hn::Mul(sum, MassFold<false>::term(own_max, MassFold<false>::prepare(max), max));
}

template <Reduction kReduction>
void merge(const States& into, const States& from, int lines) {
  if constexpr (kReduction == Reduction::kArgmax) {
    float* const HWY_RESTRICT max = into.max;
    std::int64_t* const HWY_RESTRICT index = into.index;
    for (int line = 0; line < lines; ++line) {
      const float other = from.max[line];
      const std::int64_t other_index = from.index[line];
      const bool yields = outranks(other, other_index, max[line], index[line]);
      max[line] = yields ? other : max[line];
      index[line] = yields ? other_index : index[line];
    }
    return;
  }
  for (int at = 0; at < lines; at += kLanes) {
    if constexpr (kReduction == Reduction::kSum) {
      store(hn::Add(load(into.sum + at), load(from.sum + at)), into.sum + at);
      continue;
    }
    const Floats max = max_or_nan(load(into.max + at), load(from.max + at));
    if constexpr (kReduction == Reduction::kLogSumExp) {
      store(hn::Add(rescaled(load(into.sum + at), load(into.max + at), max),
                    rescaled(load(from.sum + at), load(from.max + at), max)),
            into.sum + at);
    }
    store(max, into.max + at);
  }
}

template <Reduction kReduction>
const float* finish(const States& states, int lines) {
  for (int at = 0; kReduction == Reduction::kLogSumExp && at < lines; at += kLanes) {
    const Floats max = load(states.max + at);
    const Floats result = hn::Add(max, hn::Log(kFloats, load(states.sum + at)));
    store(hn::IfThenElse(hn::IsFinite(max), result, max), states.max + at);
  }
  return kReduction == Reduction::kSum ? states.sum : states.max;
}

template <Reduction kReduction>
ReduceKernels kernels_of(DType dtype, bool across) {
  return dispatch_float(dtype, [&]<class T>(std::type_identity<T>) -> ReduceKernels {
    return {across ? absorb<kReduction, T, true> : absorb<kReduction, T, false>, merge<kReduction>,
            finish<kReduction>};
  });
}

ReduceKernels reduce_kernels(Reduction reduction, DType dtype, bool across) {
  switch (reduction) {
    case Reduction::kMax:
      return kernels_of<Reduction::kMax>(dtype, across);
    case Reduction::kArgmax:
      return kernels_of<Reduction::kArgmax>(dtype, across);
    case Reduction::kLogSumExp:
      return kernels_of<Reduction::kLogSumExp>(dtype, across);
    case Reduction::kSumExp:  // It sums the terms that `shifted_exp` wrote.
      return kernels_of<Reduction::kSum>(DType::kFloat32, across);
    case Reduction::kSum:
      break;
  }
  return kernels_of<Reduction::kSum>(dtype, across);
}

ReduceKernels keeping_terms(DType dtype, bool across) {
  ReduceKernels kernels = kernels_of<Reduction::kLogSumExp>(dtype, across);
  kernels.absorb = dispatch_float(dtype, [&]<class T>(std::type_identity<T>) {
    return across ? absorb_keeping_terms<T, true> : absorb_keeping_terms<T, false>;
  });
  return kernels;
}

void count_places(const States& states, int lines, std::int64_t first, std::int64_t step) {
  const float* const places = states.sum;
  std::int64_t* const index = states.index;
  for (int line = 0; line < lines; ++line) {
    index[line] = first + static_cast<int>(places[line]) * step;
  }
}

template <class T>
void write_as(const float* values, int count, T* to, std::int64_t stride) {
  int at = 0;
  if (stride == 1) {
    for (; at + kLanes <= count; at += kLanes) store(load(values + at), to + at);
    if (at < count) store_first(load_first(values + at, count - at), to + at, count - at);
    return;
  }
  for (; at < count; at += kLanes) {
    const int some = lesser(kLanes, count - at);
    T rounded[kLanes];
    store(load_first(values + at, some), rounded);
    for (int lane = 0; lane < some; ++lane) to[(at + lane) * stride] = rounded[lane];
  }
}

void write(const float* values, int count, void* to, DType dtype, std::int64_t stride) {
  dispatch_float(dtype, [&]<class T>(std::type_identity<T>) {
    write_as(values, count, static_cast<T*>(to), stride);
  });
}

SweepKernels own_kernels() {
  return {kLanes,       reduce_kernels, keeping_terms, map_kernel_to<ExpRule<true>, float>,
          count_places, write};
}

}  // namespace
}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace logitkit::cpu {

HWY_EXPORT(own_kernels);

SweepKernels sweep_kernels() { return LOGITKIT_FOR_ISA(own_kernels)(); }

}  // namespace logitkit::cpu
#endif
