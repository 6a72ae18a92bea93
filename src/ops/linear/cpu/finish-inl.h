// From a panel's sums to results. Highway includes this once an instruction set.
#if defined(LOGITKIT_OPS_LINEAR_CPU_FINISH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_OPS_LINEAR_CPU_FINISH_INL_H_
#undef LOGITKIT_OPS_LINEAR_CPU_FINISH_INL_H_
#else
#define LOGITKIT_OPS_LINEAR_CPU_FINISH_INL_H_
#endif

#include "core/dispatch.h"
#include "cpu/math-inl.h"
#include "ops/linear/cpu/dot-inl.h"
#include "ops/linear/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

/// A vector, as the formulas of epilogue.h take it. They are compiled for no instruction set, so
/// nothing here may be always_inline: it is inlined once they have been, into `Finisher`.
struct Real {
  Floats lanes;

  explicit Real(Floats lanes) : lanes(lanes) {}
  explicit Real(float x) : lanes(splat(x)) {}
};

inline Real operator+(const Real& a, const Real& b) { return Real(hn::Add(a.lanes, b.lanes)); }
inline Real operator-(const Real& a, const Real& b) { return Real(hn::Sub(a.lanes, b.lanes)); }
inline Real operator*(const Real& a, const Real& b) { return Real(hn::Mul(a.lanes, b.lanes)); }

inline Real fused(const Real& a, const Real& b, const Real& c) {
  return Real(hn::MulAdd(a.lanes, b.lanes, c.lanes));
}

inline Real magnitude(const Real& x) { return Real(hn::Abs(x.lanes)); }

inline Real if_negative(const Real& x, const Real& then, const Real& otherwise) {
  return Real(hn::IfThenElse(hn::Lt(x.lanes, splat(0)), then.lanes, otherwise.lanes));
}

inline Real power_of_two(const Real& x) {
  return Real(exp(hn::Mul(x.lanes, splat(std::numbers::ln2_v<float>))));
}

inline Real reciprocal(const Real& x) { return Real(hn::Div(splat(1), x.lanes)); }

inline constexpr int kPanelVectors = kPanelOutputs / kLanes;

/// `count` elements from `output` in the row at `offset`, and then zeros.
HWY_INLINE void read_row(const Factor<const void>& array, std::int64_t offset, std::int64_t output,
                         int count, float (&row)[kPanelOutputs]) {
  for (int at = 0; at < kPanelOutputs; at += kLanes) store(splat(0), row + at);
  if (array.data == nullptr) return;
  dispatch_float(array.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    pack_row<Widening>(static_cast<const T*>(array.data) + offset + output * array.step, array.step,
                       count, reinterpret_cast<std::byte*>(row));
  });
}

template <class T>
HWY_INLINE void write_row(const Floats (&values)[kPanelVectors], int count, T* to,
                          std::int64_t step) {
  T narrowed[kPanelOutputs];
  const bool is_direct = step == 1 && count == kPanelOutputs;
  HWY_UNROLL(2)
  for (int index = 0; index < kPanelVectors; index += 2) {
    store(values[index], values[index + 1], &(is_direct ? to : narrowed)[index * kLanes]);
  }
  if (is_direct) return;
  for (int index = 0; index < count; ++index) to[index * step] = narrowed[index];
}

/// Writes one panel's results, token by token.
class Finisher {
 public:
  Finisher(const Product& product, std::int64_t output, int count)
      : product_(product), output_(output), count_(count) {
    read_row(product.bias, 0, output, count, bias_);
  }

  HWY_NOINLINE HWY_FLATTEN void finish(std::int64_t first, int count, const double* sums,
                                       std::ptrdiff_t pitch) const {
    for (int token = 0; token < count; ++token) {
      finish_token(first + token, sums + token * pitch);
    }
  }

 private:
  HWY_INLINE void finish_token(std::int64_t token, const double* sums) const {
    const Offsets at = product_.rows.at(token, {});
    float terms[kPanelOutputs];
    const hn::Repartition<double, FloatTag> doubles;
    const hn::Half<FloatTag> half;
    HWY_UNROLL(4)
    for (int first = 0; first < kPanelOutputs; first += kLanes) {
      store(hn::Combine(kFloats, hn::DemoteTo(half, hn::Load(doubles, sums + first + kLanes / 2)),
                        hn::DemoteTo(half, hn::Load(doubles, sums + first))),
            terms + first);
    }
    Floats values[kPanelVectors];
    const auto each = [&](auto change) LOGITKIT_INLINE_LAMBDA {
      HWY_UNROLL(4)
      for (int first = 0; first < kPanelOutputs; first += kLanes) {
        values[first / kLanes] = change(Real(values[first / kLanes]), first).lanes;
      }
    };
    HWY_UNROLL(4)
    for (int first = 0; first < kPanelOutputs; first += kLanes) {
      values[first / kLanes] = load(bias_ + first);
    }
    const auto add = [&](float scale) LOGITKIT_INLINE_LAMBDA {
      each([&](const Real& z, int first) LOGITKIT_INLINE_LAMBDA {
        return epilogue::add_scaled(z, scale, Real(load(terms + first)));
      });
    };
    add(product_.alpha);
    if (product_.c.data != nullptr) {
      read_row(product_.c, at.shift, output_, count_, terms);
      add(product_.beta);
    }
    dispatch_activation(product_.activation, [&](auto activation) HWY_ATTR {
      each([](const Real& z, int /*first*/) LOGITKIT_INLINE_LAMBDA {
        return epilogue::activate<decltype(activation)::value>(z);
      });
    });
    if (product_.softcap != 0) Softcap(product_.softcap).apply<Infinities::kSaturate>(values);
    const Factor<void>& out = product_.out;
    dispatch_float(out.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
      write_row(values, count_, static_cast<T*>(out.data) + at.y + output_ * out.step, out.step);
    });
  }

  const Product& product_;
  std::int64_t output_;
  int count_;
  float bias_[kPanelOutputs];
};

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
