#pragma once

// Sums of mass over a summarised row. No order of the list or of the threads changes them.

#include "ops/sampler/cuda/shortlist.cuh"

namespace logitkit::cuda {

/// The weights of a group's tokens that `floor` keeps, summed in one fixed order.
template <class Group>
__device__ __forceinline__ Mass group_mass(Weights weights, const Group& values,
                                           const float (&each)[kGroupSize], int first,
                                           Floor floor) {
  // One bound serves a whole group, but for the one in which the ties are cut.
  const float least =
      first + kGroupSize - 1 <= floor.last_tied ? floor.value : just_above(floor.value);
  float sum = 0;
#pragma unroll
  for (int index = 0; index < kGroupSize; ++index) {
    if (values[index] >= least) sum += each[index];
  }
  Mass mass = mass_of(sum);
  if (first <= floor.last_tied && least != floor.value) {
    const unsigned tied = values.bits_from(floor.value) & ~values.bits_from(least);
    mass += __popc(tied & ((2U << (floor.last_tied - first)) - 1)) *
            mass_of(weights.weight(floor.value));
  }
  return mass;
}

/// This thread's share of the mass before `key` and, if `kTotal`, of all that top-k kept.
template <class Reader, bool kTotal>
__device__ __forceinline__ Weighing weigh(Weights weights, Key key, Key top_k_floor) {
  const Floor before(key + 1);
  const Floor kept(top_k_floor);
  const Key lowest = kTotal ? top_k_floor : key + 1;
  Weighing weighing;
  open_tiles<Reader>(queue_tiles_from(lowest), [&](auto& batch) {
    batch.loads.hide();
#pragma unroll
    for (int item = 0; item < Reader::kOpenBatch; ++item) {
      const auto& values = batch.loads.groups[item];
      float each[kGroupSize];
#pragma unroll
      for (int index = 0; index < kGroupSize; ++index) {
        each[index] = weights.weight(values[index]);
      }
      weighing.before += group_mass(weights, values, each, batch.firsts[item], before);
      if (kTotal) weighing.total += group_mass(weights, values, each, batch.firsts[item], kept);
    }
  });
  for_each_entry<Reader>(value_of(lowest), [&](float x, int token) {
    const Mass mass = mass_of(weights.weight(x));
    if (before.keeps(x, token)) weighing.before += mass;
    if (kTotal && kept.keeps(x, token)) weighing.total += mass;
  });
  return weighing;
}

/// This thread's share of the mass of the tokens that have entries.
template <class Reader>
__device__ __forceinline__ Mass entries_mass(Weights weights) {
  Mass mass = 0;
  for_each_entry<Reader>(-kMaxFloat, [&](float x, int) { mass += mass_of(weights.weight(x)); });
  return mass;
}

/// The tiles have their sums, still relative to their own greatest values.
template <class Reader>
__device__ __forceinline__ Mass whole_row_mass(Weights weights) {
  Mass mass = entries_mass<Reader>(weights);
  for_each_tile([&](int tile) {
    mass += mass_of(shared().tiles[tile].sum * weights.weight(shared().tiles[tile].max));
  });
  return block_sum(mass);
}

}  // namespace logitkit::cuda
