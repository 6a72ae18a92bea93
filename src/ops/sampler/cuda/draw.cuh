#pragma once

// A kernel's whole work when a row needs a token and nothing more.

#include "cuda/host_arguments.h"
#include "ops/sampler/cuda/choose.cuh"
#include "ops/sampler/cuda/prologue.cuh"
#include "ops/sampler/cuda/record.cuh"
#include "ops/sampler/cuda/summarise.cuh"

namespace logitkit::cuda {

/// Stages 7 to 11, given what `Summariser::join` found. Returns the winner's key.
template <class Reader>
__device__ __forceinline__ Key choose_token(Key best) {
  const sampling::Method& filters = shared().row.filters();
  const float max = value_of(best);
  if (filters.greedy) return first_key<Reader>(best);
  // A row with no top-k has a copy of the race to itself, which is shorter.
  if (filters.top_k == 0) {
    return inline_if<Reader::kIsRoomy>(
        [max] { return draw_from_row<Reader>(max, kLowestFiniteKey); });
  }
  return draw_from_top_k<Reader, true>(max, find_top_k<Reader>(filters.top_k, max));
}

/// One thread calls `write(status, token)`. A nested call's tokens are recorded by a later kernel.
template <class Reader, class Team, class Call, class Write>
__device__ __forceinline__ void draw_row(const Call& call, const PackedArguments& packed,
                                         Write write) {
  if constexpr (!kHasCode<Team>) return;
  const sampling::Place place = call.place_of(Team::index());
  const auto records = [&] { return !Call::kNested && call.records; };
  prefetch_parameter(call);
  clear_counts();
  prefetch_slot(call, packed.data(), place, Team::rank(), Team::size());
  wait_for_prior_kernel();
  admit_next_kernel();  // Only now: see `see_all_but_prior_kernel`.

  // Loads return in order, so the short ones go before the logits'.
  const bool bad = read_row(call, packed.data(), place, records(), [](sampling::Row&) {});
  Summariser<Reader, Team> summariser(sampling::RowReader(call, packed.data(), place).logits(),
                                      call.vocab_size);
  Status status = settle_row<Call>(bad);
  Key winner = 0;
  if (status == Status::kOk) {
    if (Team::rank() == 0 && races_over_row()) bound_tile_times();
    summariser.run();
    if (!summariser.meet()) return;
    if (!Call::kNested) prefetch_for_record();
    const Key best = summariser.join();
    status = sampling::status_from_max(value_of(best));
    if (status == Status::kOk) winner = choose_token<Reader>(best);
  }
  if (Team::rank() == 0 && thread_id() == kDrawThreads - 1) write(status, token_of(winner));
  if (status == Status::kOk && records()) record(winner);
}

}  // namespace logitkit::cuda
