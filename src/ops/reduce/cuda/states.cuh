#pragma once

// What each reduction keeps of a line. A state starts empty, absorbs patches and merges with
// others; `join` merges those of a team, and `write<T>` gives the result. Sums pass to f64 once a
// patch, which keeps the longest line as exact as the shortest.

#include "cuda/math.cuh"
#include "ops/reduce/cuda/team.cuh"
#include "ops/reduce/cuda/walker.cuh"

namespace logitkit::cuda {

/// Reduces `states[i].*member` over a team, for each i.
template <class AnyTeam, class State, int kCount, class T, class Op>
__device__ __forceinline__ void reduce_member(const AnyTeam& team, State (&states)[kCount],
                                              T State::* member, Op op) {
  T values[kCount];
#pragma unroll
  for (int line = 0; line < kCount; ++line) values[line] = states[line].*member;
  team.reduce(values, op);
#pragma unroll
  for (int line = 0; line < kCount; ++line) states[line].*member = values[line];
}

struct SumState {
  double sum = 0;

  /// The spare elements are zeros.
  template <class Tile>
  __device__ __forceinline__ void absorb(const Tile& tile, int line, const Sweep& /*sweep*/) {
    sum += fold(tile.values[line], Sum{});
  }

  __device__ __forceinline__ void merge(const SumState& other) { sum += other.sum; }

  template <class AnyTeam, int kCount>
  static __device__ __forceinline__ void join(const AnyTeam& team, SumState (&states)[kCount]) {
    reduce_member(team, states, &SumState::sum, Sum{});
  }

  template <class T>
  __device__ __forceinline__ void write(void* to, std::int64_t offset) const {
    static_cast<T*>(to)[offset] = narrow<T>(static_cast<float>(sum));
  }
};

struct MaxState {
  float max = -kInfinity;

  template <class Tile>
  __device__ __forceinline__ void absorb(const Tile& tile, int line, const Sweep& /*sweep*/) {
    merge({fold(tile.values[line], Max{})});
  }

  __device__ __forceinline__ void merge(const MaxState& other) { max = Max{}(max, other.max); }

  template <class AnyTeam, int kCount>
  static __device__ __forceinline__ void join(const AnyTeam& team, MaxState (&states)[kCount]) {
    reduce_member(team, states, &MaxState::max, Max{});
  }

  template <class T>
  __device__ __forceinline__ void write(void* to, std::int64_t offset) const {
    static_cast<T*>(to)[offset] = narrow<T>(max);
  }
};

struct ArgmaxState {
  float max = -kInfinity;
  std::int64_t index = INT64_MAX;

  template <class Tile>
  __device__ __forceinline__ void absorb(const Tile& tile, int line, const Sweep& sweep) {
    float top = tile.values[line][0] + 0.0F;
    int place = 0;
#pragma unroll
    for (int at = 1; at < Tile::kLength; ++at) {
      place = rises(top, tile.values[line][at] + 0.0F) ? at : place;
    }
    const std::int64_t own = tile.first.index + tile.distance_of(place) * sweep.run.step.index;
    if constexpr (Tile::kAscends) {
      index = rises(max, top) || (tile.is_first && tile.length > 0) ? own : index;
    } else {
      merge({top, tile.length > 0 ? own : INT64_MAX});
    }
  }

  /// Raises `top` to `value`, and says whether that changed it. Adding 0 has given all NaNs one
  /// pattern of bits, and both zeros one.
  static __device__ __forceinline__ bool rises(float& top, float value) {
    const int before = __float_as_int(top);
    top = Max{}(top, value);
    return __float_as_int(top) != before;
  }

  __device__ __forceinline__ void merge(const ArgmaxState& other) {
    const bool yields = outranks(other.max, other.index, max, index);
    max = yields ? other.max : max;
    index = yields ? other.index : index;
  }

  template <class AnyTeam, int kCount>
  static __device__ __forceinline__ void join(const AnyTeam& team, ArgmaxState (&states)[kCount]) {
    float tops[kCount];
#pragma unroll
    for (int line = 0; line < kCount; ++line) tops[line] = states[line].max;
    reduce_member(team, states, &ArgmaxState::max, Max{});
#pragma unroll
    for (int line = 0; line < kCount; ++line) {
      const bool leads = tops[line] == states[line].max || isnan(tops[line]);
      states[line].index = leads ? -states[line].index : -INT64_MAX;
    }
    reduce_member(team, states, &ArgmaxState::index, Max{});
#pragma unroll
    for (ArgmaxState& state : states) state.index = -state.index;
  }

  template <class T>
  __device__ __forceinline__ void write(void* to, std::int64_t offset) const {
    static_cast<std::int64_t*>(to)[offset] = index;
  }
};

/// What is taken from values before their exponentials. It is not -inf, so that -inf weighs 0.
__device__ __forceinline__ float shift_below(float max) { return fmaxf(max, -kMaxFloat); }

/// The sum of exp(x - `top`).
struct MassState {
  /// One of the values, within 1 of the greatest. Each rise then shrinks the sum so far by e or
  /// more, so the rounding of many rises cannot build up.
  float top = -kInfinity;
  double sum = 0;

  template <class Tile>
  __device__ __forceinline__ void absorb(const Tile& tile, int line, const Sweep& /*sweep*/) {
    const float max = fold(tile.values[line], Max{});
    if (max > top + 1 || isnan(max)) raise(max);
    const float shift = shift_below(top);
    float weights[Tile::kLength];
#pragma unroll
    for (int at = 0; at < Tile::kLength; ++at) {
      weights[at] = quick_exp(tile.values[line][at] - shift);
    }
    sum += fold(weights, Sum{});
  }

  __device__ __forceinline__ void merge(MassState other) {
    raise(Max{}(top, other.top));
    other.raise(top);
    sum += other.sum;
  }

  template <class AnyTeam, int kCount>
  static __device__ __forceinline__ void join(const AnyTeam& team, MassState (&states)[kCount]) {
    float tops[kCount];
    float sums[kCount];
#pragma unroll
    for (int line = 0; line < kCount; ++line) tops[line] = states[line].top;
    team.reduce(tops, Max{});
#pragma unroll
    for (int line = 0; line < kCount; ++line) {
      states[line].raise(tops[line]);
      sums[line] = static_cast<float>(states[line].sum);
    }
    team.reduce(sums, Sum{});
#pragma unroll
    for (int line = 0; line < kCount; ++line) states[line].sum = sums[line];
  }

  template <class T>
  __device__ __forceinline__ void write(void* to, std::int64_t offset) const {
    static_cast<T*>(to)[offset] =
        narrow<T>(is_finite(top) ? top + logf(static_cast<float>(sum)) : top);
  }

 private:
  __device__ __forceinline__ void raise(float higher) {
    sum *= quick_exp(top - shift_below(higher));
    top = higher;
  }
};

/// The states that the splits of a first launch leave for a second.
template <class State>
struct Partials {
  State* states = nullptr;
  unsigned splits = 0;

  /// What a split leaves for the line of that number.
  [[nodiscard]] __device__ __forceinline__ State& at(unsigned number, unsigned split) const {
    return states[number * splits + split];
  }

  /// Each member of a team merges its share.
  template <int kLines, class Walker>
  __device__ __forceinline__ void merge_into(State (&own)[kLines], const Walker& walker) const {
#pragma unroll kQuad / kLines
    for (unsigned split = walker.seat().member; split < splits; split += 1U << walker.team().bits) {
      walker.for_each_line([&](int line) { own[line].merge(at(walker.number_of(line), split)); });
    }
  }
};

}  // namespace logitkit::cuda
