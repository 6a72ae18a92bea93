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
#include "ops/array/cpu/bytes-inl.h"
#include "ops/array/engine.h"

// No turn of the next loop reads what an earlier one wrote, though its arrays may be the same.
#ifdef __clang__
#define LOGITKIT_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define LOGITKIT_INDEPENDENT _Pragma("GCC ivdep")
#endif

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

inline constexpr std::int64_t kBatch = 512;  // The most elements that a stage takes.

/// Each element may be written where it was read.
using Stage = void (*)(const void* from, void* to, std::int64_t count);

template <class From>
void widen_stage(const void* source, void* target, std::int64_t count) {
  const auto* const from = static_cast<const From*>(source);
  auto* const to = static_cast<Wide<From>*>(target);
  if constexpr (kIsHalf<From>) {
    convert_floats(from, to, count);
  } else {
    LOGITKIT_INDEPENDENT
    for (std::int64_t at = 0; at < count; ++at) to[at] = widened(from[at]);
  }
}

template <class From, class To>
HWY_NOINLINE void narrow_stage(const void* source, void* target, std::int64_t count) {
  const auto* const from = static_cast<const From*>(source);
  auto* const to = static_cast<To*>(target);
  if constexpr (!kIsHalf<To>) {
    LOGITKIT_INDEPENDENT
    for (std::int64_t at = 0; at < count; ++at) to[at] = narrowed<To>(from[at]);
  } else if constexpr (std::is_same_v<From, float>) {
    convert_floats(from, to, count);
  } else {
    float odd[kBatch];
    for (std::int64_t at = 0; at < count; ++at) odd[at] = rounded_to_odd(from[at]);
    narrow_stage<float, To>(odd, to, count);
  }
}

class Conversion {
 public:
  Conversion(DType from_type, DType to_type) {
    dispatch_type(from_type, [&]<class From>(std::type_identity<From>) {
      using Middle = Wide<From>;
      last_ = dispatch_type(to_type, []<class To>(std::type_identity<To>) -> Stage {
        // Integers wrap alike, signed or not.
        constexpr bool kWraps = std::is_integral_v<Middle> && std::is_integral_v<To>;
        return narrow_stage<Middle, std::conditional_t<kWraps, BitsOf<To>, To>>;
      });
      if constexpr (!std::is_same_v<From, Middle>) {
        (to_type == dtype_of<Middle>() ? last_ : first_) = widen_stage<From>;
      }
    });
  }

  HWY_INLINE void operator()(const void* from, void* to, std::int64_t count) const {
    alignas(kLineBytes) std::uint64_t wide[kBatch];
    if (first_ != nullptr) first_(from, wide, count);
    last_(first_ != nullptr ? wide : from, to, count);
  }

 private:
  Stage first_ = nullptr;
  Stage last_ = nullptr;
};

/// Calls `make(first, count, to)` for a batch of the result at a time. Memory is fastest when a
/// core reads and writes all of its streams at once, so a batch reads only a few lines of each
/// source.
template <class Make>
HWY_INLINE void in_batches(const Dense& result, std::int64_t count, int source_size, bool streams,
                           Make make) {
  const std::int64_t size = size_of(result.dtype);
  const std::int64_t each = kBatch / source_size;
  const std::int64_t to = result.address;
  alignas(kLineBytes) std::uint64_t batch[kBatch];
  std::int64_t end = each - to % kLineBytes / size;
  for (std::int64_t first = 0; first < count; first = std::exchange(end, end + each)) {
    const std::int64_t length = lesser(end, count) - first;
    make(first, length, streams ? batch : pointer_to<void>(to + first * size));
    if (streams) write(batch, to + first * size, length * size, true);
  }
}

/// Where a batch of a source lies. A later one is fetched meanwhile.
HWY_INLINE const void* batch_of(const Dense& source, std::int64_t first, std::int64_t count) {
  const std::int64_t address = source.address + first * size_of(source.dtype);
  prefetch(address + kBytesAhead / 2, count * size_of(source.dtype));
  return pointer_to(address);
}

inline void convert(Dense from, Dense to, std::int64_t count, bool streams) {
  const Conversion conversion(from.dtype, to.dtype);
  in_batches(to, count, size_of(from.dtype), streams,
             [&](std::int64_t first, std::int64_t length, void* target) LOGITKIT_INLINE_LAMBDA {
               conversion(batch_of(from, first, length), target, length);
             });
}

template <class Total, class T>
void add_stage(const Total* totals, const void* source, Total* sums, std::int64_t count) {
  const auto* const terms = static_cast<const T*>(source);
  std::int64_t at = 0;
  if constexpr (std::is_same_v<Total, float>) {
    for (; at + vectors::kLanes <= count; at += vectors::kLanes) {
      vectors::store(hn::Add(vectors::load(totals + at), vectors::load(terms + at)), sums + at);
    }
    // NOLINTNEXTLINE(clang-diagnostic-unknown-pragmas)
#pragma GCC novector
    for (; at < count; ++at) sums[at] = plus(totals[at], terms[at]);
  }
  LOGITKIT_INDEPENDENT
  for (; at < count; ++at) sums[at] = plus(totals[at], terms[at]);
}

template <class Total>
void add_as(const Addition& job) {
  using AddStage = void (*)(const Total*, const void*, Total*, std::int64_t);
  AddStage stages[Addition::kMostTerms];
  std::ranges::transform(job.terms, stages, [](const Dense& term) {
    return dispatch_type(term.dtype, []<class T>(std::type_identity<T>) -> AddStage {
      if constexpr (kCanAdd<Total, T>) {
        return add_stage<Total, T>;
      } else {
        return nullptr;
      }
    });
  });
  constexpr DType kTotal = dtype_of<Total>();
  const Conversion start(job.terms[0].dtype, kTotal);
  const Conversion finish(kTotal, job.result.dtype);
  const auto divisor = static_cast<Total>(job.divisor);
  const bool ends_with_sum = job.terms.size() > 1 && job.divisor == 1 && job.result.dtype == kTotal;
  alignas(kLineBytes) Total totals[kBatch];
  in_batches(job.result, job.count, size_of(job.terms[0].dtype), job.streams,
             [&](std::int64_t first, std::int64_t length, void* target) LOGITKIT_INLINE_LAMBDA {
               const auto read = [&](const Dense& term) LOGITKIT_INLINE_LAMBDA {
                 return static_cast<const Total*>(batch_of(term, first, length));
               };
               const Total* so_far = read(job.terms[0]);
               if (job.terms[0].dtype != kTotal) {
                 start(std::exchange(so_far, totals), totals, length);
               }
               for (std::size_t place = 1; place < job.terms.size(); ++place) {
                 // NOLINTNEXTLINE(misc-const-correctness): the stage writes there.
                 Total* const sums = ends_with_sum && place + 1 == job.terms.size()
                                         ? static_cast<Total*>(target)
                                         : totals;
                 stages[place](std::exchange(so_far, totals), read(job.terms[place]), sums, length);
               }
               if (ends_with_sum) return;
               if (std::is_floating_point_v<Total> && job.divisor > 1) {
                 LOGITKIT_INDEPENDENT
                 for (std::int64_t at = 0; at < length; ++at) totals[at] = so_far[at] / divisor;
                 so_far = totals;
               }
               finish(so_far, target, length);
             });
}

inline void add(const Addition& job) {
  dispatch_total(job.accumulator,
                 [&]<class Total>(std::type_identity<Total>) { add_as<Total>(job); });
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
    for (std::int64_t item = 0; item < run.size; ++item) {
      least = lesser(least, descending_key(row[item]));
    }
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
