#pragma once

// The copy of one walk, plain or by indices.

#include <algorithm>

#include "ops/array/cuda/realign.cuh"
#include "ops/array/cuda/values.cuh"
#include "ops/array/engine.h"

namespace logitkit::arrays::gpu {

/// The group in which a walk is moved.
inline int move_group(const Walk& walk, std::int64_t also = 0) {
  if (walk.converts()) return value_group(walk, Source::kRead, also);
  return group_of(walk, kWidestWord / size_of(walk.to_type), Source::kRead, also);
}

inline int move_turns(const Walk& walk, int group) {
  return walk.converts() ? kValues / group : turns_for(group * size_of(walk.to_type));
}

struct MovePlan {
  Spread spread;
  unsigned blocks;
};

inline MovePlan plan_move(const Walk& walk) {
  constexpr std::int64_t kLongRowBytes = 2048;
  const int group = move_group(walk);
  const int size = size_of(walk.to_type);
  const Axis& run = walk.axes[0];
  if (!walk.converts() && group * size < kWidestWord && run.step.from == size &&
      run.step.to == size && run.size * size >= kLongRowBytes) {
    const Walk words = over_words(walk);
    const Spreader spreader(words, 1, kRealignTurns, 0);
    MovePlan plan{spreader.spread(words), spreader.blocks()};
    plan.spread.realigned_bytes = run.size * size;
    return plan;
  }
  int turns = move_turns(walk, group);
  // Memory does best with few blocks' bytes in flight, unless many of them come from L2.
  const auto is_broadcast = [](const Axis& axis) { return axis.step.from == 0; };
  if (turns == turns_for(kWidestWord) && std::ranges::none_of(walk.all(), is_broadcast)) turns /= 2;
  const Spreader spreader(walk, group, turns);
  return {spreader.spread(walk), spreader.blocks()};
}

template <class From>
__device__ __forceinline__ void carry_values(const Spread& spread, const From& from,
                                             const Track& to) {
  Values values;
  values.load(from, spread.from_type, spread.group);
  values.convert(spread.from_type, spread.to_type);
  values.store(to, spread.to_type, spread.group);
}

template <int kMostTurns = turns_for(1), class From>
__device__ __forceinline__ void carry_words(const Spread& spread, const From& from,
                                            const Track& to) {
  dispatch_word(spread.group * bytes_of(spread.to_type), [&]<class Word>(std::type_identity<Word>) {
    Word words[lesser(turns_for(sizeof(Word)), kMostTurns)];
    from.load(words);
    to.store(words);
  });
}

template <int kMostTurns = turns_for(1), class From>
__device__ __forceinline__ void carry(const Spread& spread, const From& from, const Track& to) {
  if (spread.from_type != spread.to_type) {
    carry_values(spread, from, to);
  } else {
    carry_words<kMostTurns>(spread, from, to);
  }
}

/// Conversions have kernels of their own: with realignment beside them, registers would spill.
template <bool kConverts>
__device__ __forceinline__ void move_tile(const Spread& spread, unsigned block) {
  const Seat seat(spread, block);
  follow_prior_kernel();
  if (seat.turns == 0) return;
  if constexpr (kConverts) {
    carry_values(spread, seat.from(), seat.to());
  } else if (spread.realigned_bytes > 0) {
    carry_realigned(seat, spread.realigned_bytes);
  } else {
    carry_words(spread, seat.from(), seat.to());
  }
}

template <bool kConverts>
__global__ void __launch_bounds__(kThreads, 6) move_kernel(const __grid_constant__ Spread spread) {
  move_tile<kConverts>(spread, blockIdx.x);
}

inline constexpr int kMostPicks = 8;  // Each takes two registers for its address.

/// A source that indices move. A bad one gives zeros.
class Picks {
 public:
  __device__ __forceinline__ Picks(const Seat& seat, const Lookup& lookup) {
    seat.index().load_indices(lookup.dtype, addresses_);
#pragma unroll
    for (int turn = 0; turn < kMostPicks; ++turn) {
      std::int64_t& index = addresses_[turn];
      if (index < 0) index += lookup.size;
      if (turn < seat.turns && index >= 0 && index < lookup.size) valid_ |= 1U << turn;
    }
    const auto locate = [&](auto offset_of) {
#pragma unroll
      for (int turn = 0; turn < kMostPicks; ++turn) {
        addresses_[turn] = seat.at.from + turn * seat.step.from + offset_of(addresses_[turn]);
      }
    };
    if (lookup.source.rank <= 1) {
      locate([&](std::int64_t index) { return index * lookup.source.axes[0].step.from; });
    } else {
      locate([&](std::int64_t index) { return lookup.source.at(index, {}).from; });
    }
  }

  template <class Word, int kTurns>
  __device__ __forceinline__ void load(Word (&words)[kTurns]) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      words[turn] = Word{};
      if ((valid_ >> turn & 1) != 0) words[turn] = element_at<Word>(addresses_[turn]);
    }
  }

 private:
  std::int64_t addresses_[kMostPicks];
  unsigned valid_ = 0;
};

static __global__ void __launch_bounds__(kThreads, 5)
    pick_kernel(const __grid_constant__ Spread spread, const __grid_constant__ Lookup lookup) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  if (seat.turns > 0) carry<kMostPicks>(spread, Picks(seat, lookup), seat.to());
}

inline void pick(const Context& context, const Walk& walk, const Lookup& lookup) {
  const cuda::DeviceGuard guard(context.device());
  std::int64_t steps = 0;
  for (const Axis& axis : lookup.source.all()) steps |= axis.step.from;
  // Only an axis of the source steps there, so a group has one index.
  const int group = move_group(walk, steps);
  const Spreader spreader(walk, group, lesser(move_turns(walk, group), kMostPicks));
  launch_spread<pick_kernel>(context, spreader, walk, lookup);
}

}  // namespace logitkit::arrays::gpu
