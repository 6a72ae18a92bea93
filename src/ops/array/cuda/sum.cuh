#pragma once

// Element-wise sums over a table of arrays.

#include <algorithm>
#include <vector>

#include "cuda/host_arguments.h"
#include "ops/array/cuda/values.cuh"
#include "ops/array/engine.h"

namespace logitkit::arrays::gpu {

struct alignas(16) Term {
  std::int64_t address;
  unsigned
      layout;  ///< Where its `Spread` lies in the table. Neighbours with equal strides share one.
  DType dtype;
};

struct SumShape {
  std::size_t terms_offset;
  int count;
  bool divides;
  bool propagates;
};

/// Finds the thread's elements in each term. `first` is the first term's layout.
class TermTracker {
 public:
  __device__ __forceinline__ TermTracker(const Seat& first, const std::byte* table)
      : table_(table), track_(first.from()) {}

  __device__ __forceinline__ Track track_of(const Term& term) {
    if (term.layout != layout_) {
      layout_ = term.layout;
      track_ = Seat(*reinterpret_cast<const Spread*>(table_ + layout_), blockIdx.x).from();
    }
    return {term.address + track_.first, track_.step, track_.turns};
  }

  /// A thread has too few bytes in flight with one term alone.
  __device__ __forceinline__ void prefetch(const Term& term) const {
    if (term.layout != layout_) return;
#pragma unroll 2
    for (int turn = 0; turn < track_.turns; ++turn) {
      cuda::prefetch_to_l2(pointer_to(term.address + track_.after(turn).first));
    }
  }

 private:
  const std::byte* table_;
  Track track_;
  unsigned layout_ = 0;
};

template <class Total>
__global__ void __launch_bounds__(kThreads, sizeof(Total) == 4 ? 5 : 4)
    sum_kernel(const __grid_constant__ Spread spread,
               const __grid_constant__ cuda::PackedArguments table, SumShape shape) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  if (seat.turns == 0) return;
  const auto* const terms = reinterpret_cast<const Term*>(table.data() + shape.terms_offset);
  TermTracker tracker(seat, table.data());
  Total totals[kValues];
#pragma unroll
  for (Total& total : totals) total = kNothing<Total>;
#pragma unroll 1
  for (int place = 0; place < shape.count; ++place) {
    const Term term = terms[place];
    const Track track = tracker.track_of(term);
    if (place + 1 < shape.count) tracker.prefetch(terms[place + 1]);
    dispatch_type(term.dtype, [&]<class T>(std::type_identity<T>) {
      if constexpr (kCanAdd<Total, T>) {
        load_values<T>(track, spread.group,
                       [&](int item, T x) { totals[item] = plus(totals[item], x); });
      }
    });
  }
  if constexpr (std::is_floating_point_v<Total>) {
#pragma unroll
    for (Total& total : totals) {
      // The division is slow for zeros, which masks leave.
      if (shape.divides && total != 0) total /= static_cast<Total>(shape.count);
    }
  }
  Track target = seat.to();
  DType dtype = spread.to_type;
#pragma unroll 1
  for (int place = 0;; ++place) {
    Values values;
#pragma unroll
    for (int item = 0; item < kValues; ++item) values.set(item, totals[item]);
    values.narrow<Total>(dtype);
    values.store(target, dtype, spread.group);
    if (std::is_integral_v<Total> || !shape.propagates || place == shape.count) return;
    target = tracker.track_of(terms[place]);
    dtype = terms[place].dtype;
  }
}

inline void add(const Context& context, const Sum& sum) {
  const cuda::DeviceGuard guard(context.device());
  int group = kQuad;
  for (const Walk& walk : sum.terms) group = lesser(group, value_group(walk));
  const Spreader spreader(sum.terms[0], group, kValues / group);
  const auto layout_of = [&](const Walk& walk) {
    Spread spread = spreader.spread(walk);
    spread.origin.from = 0;
    return spread;
  };
  cuda::HostArguments table(context);
  std::vector<Term> terms;
  const Walk* model = nullptr;
  unsigned layout = 0;
  for (const Walk& walk : sum.terms) {
    if (model == nullptr ||
        !std::ranges::equal(walk.all(), model->all(), {}, &Axis::step, &Axis::step)) {
      layout = static_cast<unsigned>(table.pack(layout_of(walk).bytes()));
      model = &walk;
    }
    terms.push_back({walk.origin.from, layout, walk.from_type});
  }
  const SumShape shape{table.pack(std::as_bytes(std::span(terms))), static_cast<int>(terms.size()),
                       sum.divides, sum.propagates};
  dispatch_total(sum.accumulator, [&]<class Total>(std::type_identity<Total>) {
    launch<sum_kernel<Total>>(context, spreader.blocks(), kThreads, layout_of(sum.terms[0]),
                              table.send(), shape);
  });
}

}  // namespace logitkit::arrays::gpu
