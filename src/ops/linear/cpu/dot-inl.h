// Dot products of a few tokens with a few weights. Highway includes this once an instruction set.
#if defined(LOGITKIT_OPS_LINEAR_CPU_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_OPS_LINEAR_CPU_DOT_INL_H_
#undef LOGITKIT_OPS_LINEAR_CPU_DOT_INL_H_
#else
#define LOGITKIT_OPS_LINEAR_CPU_DOT_INL_H_
#endif

#include <utility>

#include "cpu/vector-inl.h"
#include "ops/linear/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

// Each lane sums its own share of the depth, and the lanes are then added in a fixed tree. So the
// weights serve as they lie, and a sum is the same whichever tokens it is computed beside.

inline constexpr int kDotOutputs = 4;
/// As many as the registers hold: 32 on AVX-512 and Arm, and 16 on the rest.
inline constexpr int kDotTokens = kLanes == 16 || HWY_ARCH_ARM_A64 ? 6 : 3;
inline constexpr int kChain = 64;  ///< Vectors in a running sum, which bounds its error.

/// A vector holds one element a lane, as f32.
struct Widening {
  using Packed = float;
  static constexpr int kDepth = kLanes;

  template <class T>
  static HWY_INLINE Floats read(const T* from) {
    return load(from);
  }
  template <class T>
  static HWY_INLINE Floats read_first(const T* from, int count) {
    return load_first(from, count);
  }
  static HWY_INLINE Floats add_products(Floats a, Floats b, Floats sum) {
    return hn::MulAdd(a, b, sum);
  }
};

#undef LOGITKIT_HAS_PAIRING
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define LOGITKIT_HAS_PAIRING

/// A vector holds two bf16 a lane, for a CPU that multiplies them so. Highway reaches that
/// instruction only in further targets, for which every other kernel would be compiled too.
struct Pairing {
  using Packed = BFloat16;
  static constexpr int kDepth = 2 * kLanes;
  static constexpr hn::Repartition<std::uint16_t, FloatTag> kBits{};

  static bool is_supported() { return __builtin_cpu_supports("avx512bf16") != 0; }

  static HWY_INLINE Floats read(const BFloat16* from) {
    return hn::BitCast(kFloats, hn::LoadU(kBits, &from->bits));
  }
  static HWY_INLINE Floats read_first(const BFloat16* from, int count) {
    return hn::BitCast(kFloats, hn::LoadN(kBits, &from->bits, count));
  }
  static HWY_INLINE Floats add_products(Floats a, Floats b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

/// Asks for stretches of rows, one after the other.
struct Prefetcher {
  const char* at;
  const char* end;  ///< Of the stretch.
  std::ptrdiff_t stretch_bytes;
  std::ptrdiff_t row_bytes;
  std::ptrdiff_t spacing;  ///< Between a turn's `kDotOutputs` requests.
  std::ptrdiff_t pace;     ///< From turn to turn.

  HWY_INLINE void ask(int turn) const { __builtin_prefetch(at + turn * spacing); }

  HWY_INLINE void move_on() {
    at += pace;
    if (at < end) return;
    at += row_bytes - stretch_bytes;
    end += row_bytes;
  }
};

/// One stream from `first`, at the pace at which `tokens` use up as much, `unit` elements a vector.
template <class T>
HWY_INLINE Prefetcher prefetcher_of(const T* first, std::int64_t stretch, std::int64_t row_step,
                                    int unit, int tokens) {
  constexpr int kSize = sizeof(T);
  const auto* const at = reinterpret_cast<const char*>(first);
  const std::ptrdiff_t spacing = divide_up(unit * kSize, divide_up(tokens, kDotTokens));
  return {at,      at + stretch * kSize, stretch * kSize, row_step * kSize,
          spacing, kDotOutputs * spacing};
}

template <class T>
struct Rows {
  const T* first;
  std::int64_t row_step;
};

template <class Packed>
HWY_INLINE Rows<Packed> rows_of(const TokenBlock& block, int token, std::int64_t at) {
  return {reinterpret_cast<const Packed*>(block.rows + token * block.row_bytes) + at,
          block.row_bytes / static_cast<int>(sizeof(Packed))};
}

/// A stretch of the depth, in some rows.
template <class T>
struct Span : Rows<T> {
  int rows;
  int depth;
};

/// Sums for a few tokens. `add_products` adds one vector's worth to each.
template <class Arithmetic, int kTokens>
struct Sums {
  Floats of[kTokens][kDotOutputs];

  HWY_INLINE Sums() {
    HWY_UNROLL(24)
    for (int index = 0; index < kTokens * kDotOutputs; ++index) {
      of[index / kDotOutputs][index % kDotOutputs] = splat(0);
    }
  }

  template <class ReadToken, class ReadWeights>
  HWY_INLINE void add_products(ReadToken read_token, ReadWeights read_weights) {
    Floats xs[kTokens];
    HWY_UNROLL(6)
    for (int token = 0; token < kTokens; ++token) xs[token] = read_token(token);
    HWY_UNROLL(4)
    for (int output = 0; output < kDotOutputs; ++output) {
      const Floats weights = read_weights(output);
      HWY_UNROLL(6)
      for (int token = 0; token < kTokens; ++token) {
        of[token][output] = Arithmetic::add_products(weights, xs[token], of[token][output]);
      }
    }
  }
};

/// Sets `sums` to the lanes of `floats`, or adds those to it.
template <class Vector>
HWY_INLINE void accumulate(Vector floats, bool adds, double* sums) {
  const hn::DFromV<Vector> tag;
  if constexpr (static_cast<int>(hn::MaxLanes(tag)) == kLanes) {
    accumulate(hn::LowerHalf(floats), adds, sums);
    accumulate(hn::UpperHalf(hn::Half<decltype(tag)>(), floats), adds, sums + kLanes / 2);
  } else {
    const hn::Rebind<double, decltype(tag)> doubles;
    const auto wide = hn::PromoteTo(doubles, floats);
    hn::Store(adds ? hn::Add(wide, hn::Load(doubles, sums)) : wide, doubles, sums);
  }
}

template <class Vector>
HWY_INLINE auto add_blocks(Vector blocks) {
  const hn::DFromV<Vector> tag;
  if constexpr (hn::MaxLanes(tag) == kDotOutputs) {
    return blocks;
  } else {
    return add_blocks(
        hn::Add(hn::LowerHalf(blocks), hn::UpperHalf(hn::Half<decltype(tag)>(), blocks)));
  }
}

/// Each vector's total, in four lanes.
HWY_INLINE auto add_lanes(const Floats (&vectors)[kDotOutputs]) {
  const auto halve = [](auto tag, Floats first, Floats second) LOGITKIT_INLINE_LAMBDA {
    const auto a = hn::BitCast(tag, first);
    const auto b = hn::BitCast(tag, second);
    return hn::Add(hn::BitCast(kFloats, hn::InterleaveLower(tag, a, b)),
                   hn::BitCast(kFloats, hn::InterleaveUpper(tag, a, b)));
  };
  return add_blocks(halve(hn::Repartition<std::uint64_t, FloatTag>(),
                          halve(kFloats, vectors[0], vectors[1]),
                          halve(kFloats, vectors[2], vectors[3])));
}

/// Sets or adds to `totals`, which are `kPanelOutputs` apart from token to token.
template <class Arithmetic, class T, int kTokens>
HWY_NOINLINE void dot(const Span<T>& weights, const Rows<typename Arithmetic::Packed>& tokens,
                      Prefetcher& prefetcher, bool adds, double* totals) {
  const auto* const xs = tokens.first;
  const std::int64_t token_step = tokens.row_step;
  Prefetcher ahead = prefetcher;  // In registers.
  const int whole = weights.depth & -Arithmetic::kDepth;
  for (int row = 0; row < weights.rows; row += kDotOutputs) {
    const T* rows[kDotOutputs];
    HWY_UNROLL(4)
    for (int output = 0; output < kDotOutputs; ++output) {
      rows[output] = weights.first + lesser(row + output, weights.rows - 1) * weights.row_step;
    }
    Sums<Arithmetic, kTokens> sums;
    std::ptrdiff_t at = 0;
    const auto read_token = [&](int token) LOGITKIT_INLINE_LAMBDA {
      return Arithmetic::read(xs + token * token_step + at);
    };
    for (; at < whole; at += Arithmetic::kDepth, ahead.move_on()) {
      sums.add_products(read_token, [&](int output) LOGITKIT_INLINE_LAMBDA {
        ahead.ask(output);
        return Arithmetic::read(rows[output] + at);
      });
    }
    if (whole < weights.depth) {
      sums.add_products(read_token, [&](int output) LOGITKIT_INLINE_LAMBDA {
        return Arithmetic::read_first(rows[output] + at, weights.depth - whole);
      });
    }
    HWY_UNROLL(6)
    for (int token = 0; token < kTokens; ++token) {
      accumulate(add_lanes(sums.of[token]), adds, &totals[token * kPanelOutputs + row]);
    }
  }
  prefetcher = ahead;
}

/// Calls `visit(first, count)` for even groups of `tokens`, with `count` a constant.
template <class Visit>
HWY_INLINE void each_group(int tokens, Visit visit) {
  for (int groups = divide_up(tokens, kDotTokens), first = 0; groups > 0; --groups) {
    const int count = divide_up(tokens - first, groups);
    [&]<int... kLess>(std::integer_sequence<int, kLess...>) LOGITKIT_INLINE_LAMBDA {
      ((count == kLess + 1 ? visit(first, std::integral_constant<int, kLess + 1>()) : void()), ...);
    }(std::make_integer_sequence<int, kDotTokens>());
    first += count;
  }
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
