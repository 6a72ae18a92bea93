// Reduces each line of a panel. Highway includes this once an instruction set.
#if defined(LOGITKIT_OPS_REDUCE_CPU_FOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_OPS_REDUCE_CPU_FOLD_INL_H_
#undef LOGITKIT_OPS_REDUCE_CPU_FOLD_INL_H_
#else
#define LOGITKIT_OPS_REDUCE_CPU_FOLD_INL_H_
#endif

#include "cpu/vector-inl.h"
#include "ops/reduce/cpu/panel.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

static_assert(kLanes <= kMostLanes);

// A `Fold` has `kEmpty`, `combine(a, b)`, and `term(x, given, places)`, which makes a vector's
// terms from its elements, a value given for each line (through `prepare`), and their places in the
// panel's lines. If it `kKeeps` them, they also go to the panel's `y`, as f32. Terms are combined
// in trees of its `kFan`, and trees in short chains, so that a sum is near pairwise.
inline constexpr int kChain = 8;

template <class Fold, int kCount = Fold::kFan, class Term>
HWY_INLINE Floats fold_tree(const Term& term, int first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    const Floats low = fold_tree<Fold, kCount / 2>(term, first);
    return Fold::combine(low, fold_tree<Fold, kCount / 2>(term, first + kCount / 2));
  }
}

template <class Fold>
HWY_INLINE float* terms_of(const Panel& panel, int row) {
  return Fold::kKeeps ? static_cast<float*>(panel.y) + row * panel.y_step : nullptr;
}

/// `fold_row` for the maximum of two vectors or more of 16-bit floats, which need not be widened.
/// As integers, their greatest signed, greatest unsigned and least unsigned hold it, and any NaN.
template <class Fold, class T>
HWY_INLINE Floats max_of_halves(const T* row, int width, std::int64_t ahead) {
  const hn::Repartition<std::uint16_t, FloatTag> halves;
  const hn::RebindToSigned<decltype(halves)> signed_halves;
  const auto bits_at = [&](int at) LOGITKIT_INLINE_LAMBDA {
    __builtin_prefetch(row + ahead + at);
    return hn::LoadU(halves, reinterpret_cast<const std::uint16_t*>(row + at));
  };
  auto most = bits_at(width - 2 * kLanes);
  auto least = most;
  auto most_signed = hn::BitCast(signed_halves, most);
  for (int at = 0; at + 2 * kLanes < width; at += 4 * kLanes) {
    const auto a = bits_at(at);
    const auto b = bits_at(lesser(at + 2 * kLanes, width - 2 * kLanes));
    most = hn::Max(most, hn::Max(a, b));
    least = hn::Min(least, hn::Min(a, b));
    most_signed =
        hn::Max(most_signed, hn::Max(hn::BitCast(signed_halves, a), hn::BitCast(signed_halves, b)));
  }
  const auto greater_half = [&](auto bits) LOGITKIT_INLINE_LAMBDA {
    return Fold::combine(widen_lanes<T>(hn::LowerHalf(kHalves, bits)),
                         widen_lanes<T>(hn::UpperHalf(kHalves, bits)));
  };
  return Fold::combine(Fold::combine(greater_half(most), greater_half(least)),
                       greater_half(hn::BitCast(halves, most_signed)));
}

/// Where the next pass will write a row. A fold that `kFetchesOutput` has the time to fetch it.
struct Output {
  const std::byte* data;
  std::int64_t element_bytes;
};

HWY_INLINE Output output_of(const Panel& panel, int row) {
  if (panel.y_bytes == 0) return {static_cast<const std::byte*>(panel.x), 0};
  return {static_cast<const std::byte*>(panel.y) + row * panel.y_step * panel.y_bytes,
          panel.y_bytes};
}

/// Leaves the lanes to be combined. It asks the cache for the elements `ahead` of those it reads.
template <class Fold, class T>
HWY_INLINE Floats fold_row(const T* row, float* terms, Output output, int width, Floats given,
                           std::int64_t ahead) {
  if constexpr (Fold::kIsMax && sizeof(T) == 2) {
    if (width >= 16 * kLanes) return max_of_halves<Fold>(row, width, ahead);
  }
  const auto term_of = [&](Floats x, int at) LOGITKIT_INLINE_LAMBDA {
    return Fold::term(x, given, hn::Add(hn::Iota(kFloats, 0), splat(static_cast<float>(at))));
  };
  const auto term_at = [&](int at) LOGITKIT_INLINE_LAMBDA {
    if (Fold::kFetchesOutput) __builtin_prefetch(output.data + at * output.element_bytes);
    const Floats term = term_of(load(row + at), at);
    if (Fold::kKeeps) store(term, terms + at);
    return term;
  };
  constexpr int kTree = Fold::kFan * kLanes;
  Floats all = splat(Fold::kEmpty);
  int at = 0;
  while (at + kTree <= width) {
    Floats some = splat(Fold::kEmpty);
    for (const int last = lesser(width, at + kChain * kTree) - kTree; at <= last; at += kTree) {
      some = Fold::combine(some, fold_tree<Fold>([&](int item) LOGITKIT_INLINE_LAMBDA {
                             prefetch_line(row + ahead + at, item * kLanes);
                             return term_at(at + item * kLanes);
                           }));
    }
    all = Fold::combine(all, some);
  }
  Floats rest = splat(Fold::kEmpty);
  for (; at + kLanes <= width; at += kLanes) {
    __builtin_prefetch(row + ahead + at);
    rest = Fold::combine(rest, term_at(at));
  }
  if (at < width) {
    const Floats last = term_of(load_first(row + at, width - at), at);
    if (Fold::kKeeps) store_first(last, terms + at, width - at);
    rest = Fold::combine(
        rest, hn::IfThenElse(hn::FirstN(kFloats, width - at), last, splat(Fold::kEmpty)));
  }
  return width < kTree ? rest : Fold::combine(all, rest);
}

/// Lane i of the result combines the lanes of vector i, in an order that `count` does not change.
template <class Fold>
HWY_INLINE Floats fold_lanes(Floats (&vectors)[kLanes], int count) {
  HWY_UNROLL(4)
  for (int left = kLanes; left > 1; left /= 2) {
    HWY_UNROLL(8)
    for (int pair = 0; 2 * pair < count; ++pair) {
      const Floats low = vectors[pair + pair];
      const Floats high = vectors[lesser(2 * pair + 1, count - 1)];
      vectors[pair] =
          Fold::combine(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low));
    }
    count = (count + 1) / 2;
  }
  return vectors[0];
}

template <class Fold, class T>
HWY_INLINE void fold_rows(Panel panel, const float* given, std::int64_t ahead, float* to) {
  const T* row = static_cast<const T*>(panel.x);
  for (int first = 0; first < panel.rows; first += kLanes) {
    const int count = lesser(kLanes, panel.rows - first);
    Floats vectors[kLanes];
    for (int line = 0; line < count; ++line, row += panel.x_step) {
      vectors[line] =
          fold_row<Fold>(row, terms_of<Fold>(panel, first + line), output_of(panel, first + line),
                         panel.width, Fold::prepare(splat(given[first + line])), ahead);
    }
    store(count == kLanes ? fold_lanes<Fold>(vectors, kLanes) : fold_lanes<Fold>(vectors, count),
          to + first);
  }
}

inline constexpr int kRows = 8;

/// Goes along a few rows at a time, as the cache's own prefetcher likes.
template <class Fold, class T>
HWY_INLINE void fold_columns(Panel panel, const float* given, std::int64_t ahead, float* to) {
  const int width = panel.width;
  const std::int64_t step = panel.x_step;
  for (int first = 0; first < panel.rows; first += kRows) {
    const T* const top = static_cast<const T*>(panel.x) + first * step;
    const int count = lesser(kRows, panel.rows - first);
    int at = 0;
    Floats own;
    const auto term_of = [&](Floats x, int row) LOGITKIT_INLINE_LAMBDA {
      return Fold::term(x, own, splat(static_cast<float>(first + row)));
    };
    const auto term_at = [&](int row) LOGITKIT_INLINE_LAMBDA {
      __builtin_prefetch(top + row * step + at + ahead);
      const Floats term = term_of(load(top + row * step + at), row);
      if (Fold::kKeeps) store(term, terms_of<Fold>(panel, first + row) + at);
      return term;
    };
    const auto add = [&](Floats some) LOGITKIT_INLINE_LAMBDA {
      store(first == 0 ? some : Fold::combine(load(to + at), some), to + at);
    };
    for (; at + kLanes <= width; at += kLanes) {
      own = Fold::prepare(load(given + at));
      if (count == kRows) {
        add(fold_tree<Fold, kRows>(term_at));
        continue;
      }
      Floats some = term_at(0);
      for (int row = 1; row < count; ++row) some = Fold::combine(some, term_at(row));
      add(some);
    }
    if (at == width) continue;
    own = Fold::prepare(load(given + at));
    Floats some = splat(Fold::kEmpty);
    for (int row = 0; row < count; ++row) {
      const Floats term = term_of(load_first(top + row * step + at, width - at), row);
      if (Fold::kKeeps) store_first(term, terms_of<Fold>(panel, first + row) + at, width - at);
      some = Fold::combine(some, term);
    }
    add(some);
  }
}

enum class Visit : std::uint8_t {
  kFirst,  ///< The panel comes from memory.
  kAgain,  ///< It is in the cache, and the time serves to fetch the next.
};

/// Writes one value a line to `to`.
template <class Fold, class T, bool kAcross>
HWY_NOINLINE void fold_lines(const Panel& panel, const float* given, Visit visit, float* to) {
  constexpr std::int64_t kPage = 4096 / sizeof(T);
  if constexpr (kAcross) {
    const std::int64_t near =
        panel.x_step == panel.width ? greater(kPage, kRows * panel.x_step) : kRows * panel.x_step;
    fold_columns<Fold, T>(panel, given, visit == Visit::kFirst ? near : panel.to_next, to);
  } else {
    fold_rows<Fold, T>(panel, given, visit == Visit::kFirst ? kPage : panel.to_next, to);
  }
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
