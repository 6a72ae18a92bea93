#pragma once

#include "math/order.h"
#include "math/weights.h"
#include "ops/sampler/slot.h"

namespace logitkit::sampling {

/// The tokens from `floor` up, and their mass.
struct Kept {
  Key floor;
  Mass mass;
};

/// Stages 9 to 11. `floor` is top-k's, or any higher one that keeps the whole nucleus. Returns the
/// winner's key.
///
/// Top-p needs no threshold. The winner of a race among more tokens, if it lies in the nucleus, is
/// also the winner within it. If it does not, neither does any token after it, so the race runs
/// again above it, on the same noise. That takes 1 + ln(1 / p) races on average.
///
/// `Candidates` has, on each back end:
///   Key race(Key floor)      the winner from `floor` up
///   bool in_nucleus(Key key) whether the mass before `key` is under `nucleus_limit`
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Candidates>
LOGITKIT_RULE Key draw_from_nucleus(Candidates& candidates, const Filters& filters, float max,
                                    Key floor) {
  floor = greater(floor, min_p_floor(max, filters.temperature, filters.min_p));
  while (true) {
    const Key winner = candidates.race(floor);
    if (filters.top_p == 1 || candidates.in_nucleus(winner)) return winner;
    floor = winner + 1;
  }
}

}  // namespace logitkit::sampling
