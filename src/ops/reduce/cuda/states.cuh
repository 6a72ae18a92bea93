#pragma once

// What each reduction keeps of a line. A state starts empty, absorbs patches and merges with
// others; `join` merges those of a team, and `write<T>` gives the result. Sums pass to f64 once a
// patch, which costs next to nothing and keeps the longest line as exact as the shortest.

#include "cuda/math.cuh"
#include "ops/reduce/cuda/team.cuh"
#include "ops/reduce/cuda/walker.cuh"

namespace logitkit::cuda {

/// Reduces `states[i].*member` over a team, for each i.
template <class State, int kCount, class T, class Op>
__device__ __forceinline__ void reduce_member(const Team& team, State (&states)[kCount],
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

  template <int kCount>
  static __device__ __forceinline__ void join(const Team& team, SumState (&states)[kCount]) {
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

  template <int kCount>
  static __device__ __forceinline__ void join(const Team& team, MaxState (&states)[kCount]) {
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
    for (int at = 1; at < Tile::kLength; ++at)
      place = rises(top, tile.values[line][at] + 0.0F) ? at : place;
    take(top, place, tile, sweep);
  }

  /// Absorbs a tile across 16-bit lines two at a time, as they are stored.
  template <class Tile, class T, int kOctets>
  static __device__ __forceinline__ void absorb_pairs(ArgmaxState (&states)[kQuad],
                                                      const Tile& tile,
                                                      const Octet<T> (&octets)[kOctets],
                                                      const Sweep& sweep) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto pair_at = [&](int at) { return octets[at / 2].pair(at % 2 * 2 + half); };
      auto top = pair_at(0);
#pragma unroll
      for (int at = 1; at < Tile::kLength; ++at) top = __hmax2_nan(top, pair_at(at));
      std::uint32_t places = 0;
#pragma unroll
      for (int at = Tile::kLength - 1; at >= 0; --at) {
        const auto pair = pair_at(at);
        const std::uint32_t is_top = __heq2_mask(pair, top) | __hneu2_mask(pair, pair);
        places = (places & ~is_top) | (at * 0x10001U & is_top);
      }
      states[2 * half].take(__low2float(top) + 0.0F, places & 0xFFFFU, tile, sweep);
      states[2 * half + 1].take(__high2float(top) + 0.0F, places >> 16, tile, sweep);
    }
  }

  template <class Tile>
  __device__ __forceinline__ void take(float top, unsigned place, const Tile& tile,
                                       const Sweep& sweep) {
    const std::int64_t own =
        tile.first.index + tile.distance_of(static_cast<int>(place)) * sweep.run.step.index;
    if (tile.follows) {
      index = rises(max, top) ? own : index;
    } else if (tile.length > 0) {
      merge({top, own});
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
    if (outranks(other.max, other.index, max, index)) *this = {other.max, other.index};
  }

  template <int kCount>
  static __device__ __forceinline__ void join(const Team& team, ArgmaxState (&states)[kCount]) {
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
    for (int at = 0; at < Tile::kLength; ++at)
      weights[at] = quick_exp(tile.values[line][at] - shift);
    sum += fold(weights, Sum{});
  }

  __device__ __forceinline__ void merge(MassState other) {
    raise(Max{}(top, other.top));
    other.raise(top);
    sum += other.sum;
  }

  template <int kCount>
  static __device__ __forceinline__ void join(const Team& team, MassState (&states)[kCount]) {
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

  /// After `join`.
  template <int kLines, class Walker>
  __device__ __forceinline__ void keep(const State (&own)[kLines], const Walker& walker) const {
    walker.for_each_line_number([&](int line, unsigned number) {
      states[number * splits + walker.seat().split] = own[line];
    });
  }

  /// Each member of a team merges its share.
  template <int kLines, class Walker>
  __device__ __forceinline__ void merge_into(State (&own)[kLines], const Walker& walker) const {
#pragma unroll(kLines == 1 ? 4 : 1)
    for (unsigned split = walker.seat().member; split < splits; split += 1U << walker.team().bits) {
      walker.for_each_line_number(
          [&](int line, unsigned number) { own[line].merge(states[number * splits + split]); });
    }
  }
};

}  // namespace logitkit::cuda
