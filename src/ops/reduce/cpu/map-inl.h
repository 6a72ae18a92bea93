// Maps each element of a panel. Highway includes this once an instruction set.
#if defined(LOGITKIT_OPS_REDUCE_CPU_MAP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_OPS_REDUCE_CPU_MAP_INL_H_
#undef LOGITKIT_OPS_REDUCE_CPU_MAP_INL_H_
#else
#define LOGITKIT_OPS_REDUCE_CPU_MAP_INL_H_
#endif

#include "core/dispatch.h"
#include "cpu/math-inl.h"
#include "ops/reduce/cpu/panel.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

/// Makes a `Rule` of a function of one vector. A rule is built from the first of the panel's
/// totals, and `apply(values, by_line)` changes up to `kEach` vectors; `by_line(i)` gives the
/// i-th's shift and total.
template <Floats (*kFunction)(Floats x, Floats shift, Floats total)>
struct EachVector {
  static constexpr int kEach = 8;

  explicit EachVector(float /*total*/) {}

  template <std::size_t kCount, class ByLine>
  HWY_INLINE void apply(Floats (&values)[kCount], const ByLine& by_line) const {
    HWY_UNROLL(8)
    for (std::size_t item = 0; item < kCount; ++item) {
      Floats shift;
      Floats total;
      by_line(static_cast<int>(item), shift, total);
      values[item] = kFunction(values[item], shift, total);
    }
  }
};

/// exp(x), or with `kShifts` exp(x + shift).
template <bool kShifts>
struct ExpRule {
  static constexpr int kEach = 4;

  explicit ExpRule(float /*total*/) {}

  template <std::size_t kCount, class ByLine>
  HWY_INLINE void apply(Floats (&values)[kCount], const ByLine& by_line) const {
    if (kShifts) EachVector<shifted>(0).apply(values, by_line);
    exp(values);
  }

  static HWY_INLINE Floats shifted(Floats x, Floats shift, Floats /*total*/) {
    return hn::Add(x, shift);
  }
};

template <class Rule, class In, class Out, bool kAcross>
HWY_INLINE void map_row(const Rule& rule, const In* from, Out* to, int width, const float* shifts,
                        const float* totals) {
  constexpr int kAhead = 2048 / sizeof(In);
  const Floats own_shift = splat(*shifts);
  const Floats own_total = splat(*totals);
  int at = 0;
  const auto by_line = [&](int item, Floats& shift, Floats& total) LOGITKIT_INLINE_LAMBDA {
    const int line = at + item * kLanes;
    shift = kAcross ? load(shifts + line) : own_shift;
    total = kAcross ? load(totals + line) : own_total;
  };
  const auto map_some = [&](int count) LOGITKIT_INLINE_LAMBDA {
    Floats values[] = {load_first(from + at, count)};
    rule.apply(values, by_line);
    store_first(values[0], to + at, count);
    return count;
  };
  // A store across two cache lines costs as much as two.
  const auto to_boundary =
      static_cast<int>(-reinterpret_cast<std::uintptr_t>(to) % sizeof(Floats) / sizeof(Out));
  while (width >= 16 * kLanes && at < to_boundary) {
    at += map_some(lesser(kLanes, to_boundary - at));
  }
  const auto map_whole = [&](auto each) LOGITKIT_INLINE_LAMBDA {
    constexpr int kEach = each;
    for (; at + kEach * kLanes <= width; at += kEach * kLanes) {
      Floats values[kEach];
      HWY_UNROLL(8)
      for (int item = 0; item < kEach; ++item) {
        prefetch_line(from + at + kAhead, item * kLanes);
        values[item] = load(from + at + item * kLanes);
      }
      rule.apply(values, by_line);
      HWY_UNROLL(4)
      for (int item = 0; item < kEach; item += 2) {
        store(values[item], values[item + 1], to + at + item * kLanes);
      }
    }
  };
  map_whole(std::integral_constant<int, Rule::kEach>{});
  if constexpr (Rule::kEach > 4) map_whole(std::integral_constant<int, 4>{});
  while (at < width) at += map_some(lesser(kLanes, width - at));
}

/// A `MapKernel`.
template <class Rule, class In, class Out, bool kAcross>
void map_panel(const Panel& given, const float* shifts, const float* totals) {
  const Panel panel = given;  // The stores could otherwise be to it, for all the compiler knows.
  const Rule rule(*totals);
  for (int row = 0; row < panel.rows; ++row) {
    const int line = kAcross ? 0 : row;
    map_row<Rule, In, Out, kAcross>(rule, static_cast<const In*>(panel.x) + row * panel.x_step,
                                    static_cast<Out*>(panel.y) + row * panel.y_step, panel.width,
                                    shifts + line, totals + line);
  }
}

template <class Rule, class Out>
MapKernel map_kernel_to(DType in, bool across) {
  return dispatch_float(in, [&]<class In>(std::type_identity<In>) -> MapKernel {
    return across ? map_panel<Rule, In, Out, true> : map_panel<Rule, In, Out, false>;
  });
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
