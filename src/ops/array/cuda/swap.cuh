#pragma once

// The exchange of two arrays.

#include "ops/array/cuda/transpose.cuh"

namespace logitkit::arrays::gpu {

LOGITKIT_RULE constexpr int swap_turns(int word_bytes) {
  return lesser(kWidestWord / word_bytes, 8);
}

static __global__ void __launch_bounds__(kThreads)
    swap_kernel(const __grid_constant__ Spread spread) {
  const Seat seat(spread, blockIdx.x);
  follow_prior_kernel();
  dispatch_word(spread.group * bytes_of(spread.to_type), [&]<class Word>(std::type_identity<Word>) {
    Word first[swap_turns(sizeof(Word))];
    Word second[swap_turns(sizeof(Word))];
    seat.from().load(first);
    seat.to().load(second);
    seat.from().store(second);
    seat.to().store(first);
  });
}

inline void swap(const Context& context, const Walk& walk) {
  const cuda::DeviceGuard guard(context.device());
  if (transpose(context, walk, true)) return;
  const int size = size_of(walk.to_type);
  const int group = group_of(walk, kWidestWord / size);
  launch_spread<swap_kernel>(context, Spreader(walk, group, swap_turns(group * size)), walk);
}

}  // namespace logitkit::arrays::gpu
