// Conversions, sums and maxima. Highway includes this once an instruction set.
#if defined(LOGITKIT_OPS_ARRAY_CPU_NUMBERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_OPS_ARRAY_CPU_NUMBERS_INL_H_
#undef LOGITKIT_OPS_ARRAY_CPU_NUMBERS_INL_H_
#else
#define LOGITKIT_OPS_ARRAY_CPU_NUMBERS_INL_H_
#endif

#include <algorithm>

#include "cpu/vector-inl.h"
#include "math/convert.h"
#include "ops/array/cpu/kernels.h"
#include "ops/array/engine.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::arrays::host::HWY_NAMESPACE {

namespace vectors = cpu::HWY_NAMESPACE;

/// Between f32 and a 16-bit float. The compiler vectorises the other loops here.
template <class From, class To>
void convert_floats(const From* from, To* to, std::int64_t count) {
  constexpr std::int64_t kLanes = vectors::kLanes;
  std::int64_t at = 0;
  for (; at + 2 * kLanes <= count; at += 2 * kLanes) {
    vectors::store(vectors::load(from + at), vectors::load(from + at + kLanes), to + at);
  }
  for (; at < count; at += kLanes) {
    const auto size = static_cast<int>(lesser(count - at, kLanes));
    vectors::store_first(vectors::load_first(from + at, size), to + at, size);
  }
}

template <class From>
HWY_NOINLINE void widen_all(const From* from, Wide<From>* to, std::int64_t count) {
  if constexpr (kIsHalf<From>) {
    convert_floats(from, to, count);
  } else {
    for (std::int64_t at = 0; at < count; ++at) to[at] = widened(from[at]);
  }
}

inline constexpr std::int64_t kBatch = 512;  // Of the elements between two stages.

template <class From, class To>
HWY_NOINLINE void narrow_all(const From* from, To* to, std::int64_t count) {
  if constexpr (!kIsHalf<To>) {
    for (std::int64_t at = 0; at < count; ++at) to[at] = narrowed<To>(from[at]);
  } else if constexpr (std::is_same_v<From, float>) {
    convert_floats(from, to, count);
  } else {
    float odd[kBatch];
    for (std::int64_t at = 0; at < count; ++at) odd[at] = rounded_to_odd(from[at]);
    narrow_all(odd, to, count);
  }
}

template <class From>
HWY_NOINLINE void narrow_to(const From* from, void* to, DType to_type, std::int64_t count) {
  dispatch_type(to_type, [&]<class To>(std::type_identity<To>) {
    // Integers wrap alike, signed or not.
    constexpr bool kWraps = std::is_integral_v<From> && std::is_integral_v<To>;
    narrow_all(from, static_cast<std::conditional_t<kWraps, BitsOf<To>, To>*>(to), count);
  });
}

inline void convert(const void* from, DType from_type, void* to, DType to_type,
                    std::int64_t count) {
  dispatch_type(from_type, [&]<class From>(std::type_identity<From>) {
    for (std::int64_t first = 0; first < count; first += kBatch) {
      const From* const source = static_cast<const From*>(from) + first;
      void* const target = static_cast<std::byte*>(to) + first * size_of(to_type);
      const std::int64_t size = lesser(count - first, kBatch);
      if constexpr (std::is_same_v<From, Wide<From>>) {
        narrow_to(source, target, to_type, size);
      } else if (to_type == dtype_of<Wide<From>>()) {
        widen_all(source, static_cast<Wide<From>*>(target), size);
      } else {
        Wide<From> wide[kBatch];
        widen_all(source, wide, size);
        narrow_to(wide, target, to_type, size);
      }
    }
  });
}

template <class Total, class T>
HWY_NOINLINE void add_all(const T* __restrict terms, Total* __restrict totals, std::int64_t count) {
  std::int64_t at = 0;
  if constexpr (std::is_same_v<Total, float>) {
    for (; at + vectors::kLanes <= count; at += vectors::kLanes) {
      vectors::store(hwy::HWY_NAMESPACE::Add(vectors::load(totals + at), vectors::load(terms + at)),
                     totals + at);
    }
#pragma GCC novector
    for (; at < count; ++at) totals[at] = plus(totals[at], terms[at]);
  }
  for (; at < count; ++at) totals[at] = plus(totals[at], terms[at]);
}

inline void add(const void* terms, DType term_type, void* totals, DType total_type,
                std::int64_t count, bool is_first) {
  if (is_first) {
    convert(terms, term_type, totals, total_type, count);
    return;
  }
  dispatch_total(total_type, [&]<class Total>(std::type_identity<Total>) {
    dispatch_type(term_type, [&]<class T>(std::type_identity<T>) {
      if constexpr (kCanAdd<Total, T>)
        add_all(static_cast<const T*>(terms), static_cast<Total*>(totals), count);
    });
  });
}

template <class Total>
void divide_all(Total* totals, std::int64_t count, Total divisor) {
  for (std::int64_t at = 0; at < count; ++at) totals[at] /= divisor;
}

inline void divide(void* totals, DType total_type, std::int64_t count, std::int64_t divisor) {
  if (total_type == DType::kFloat32) {
    divide_all(static_cast<float*>(totals), count, static_cast<float>(divisor));
  } else {
    divide_all(static_cast<double*>(totals), count, static_cast<double>(divisor));
  }
}

template <class T>
void find_max_in(const Panel& panel) {
  const Axis run = panel.run;
  const bool is_one_line = run.step.from == 0 && run.step.to == sizeof(T);
  const auto offer = [](const Steps& at) {
    const std::uint64_t key = descending_key(*pointer_to<const T>(at.to));
    const auto place = static_cast<std::uint64_t>(at.index);
    Best& best = *pointer_to<Best>(at.from);
    if (key < best.key || (key == best.key && place < best.place)) best = {key, place};
  };
  for (std::int64_t line = 0; line < panel.lines.size; ++line) {
    const Steps at = panel.at.plus(line, panel.lines.step);
    if (!is_one_line) {
      for (std::int64_t item = 0; item < run.size; ++item) offer(at.plus(item, run.step));
      continue;
    }
    const T* const row = pointer_to<const T>(at.to);
    BitsOf<T> least = kGreatest<BitsOf<T>>;
    for (std::int64_t item = 0; item < run.size; ++item)
      least = lesser(least, descending_key(row[item]));
    if (least > pointer_to<Best>(at.from)->key) continue;
    std::int64_t item = 0;
    while (item + 1 < run.size && descending_key(row[item]) != least) ++item;
    offer(at.plus(item, run.step));
  }
}

inline void find_max(Panel panel, DType dtype) {
  dispatch_type(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (!std::is_same_v<Wide<T>, float>) find_max_in<T>(panel);
  });
}

}  // namespace logitkit::arrays::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
