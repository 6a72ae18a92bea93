#pragma once

#include <cstdint>
#include <functional>

#include "logitkit/context.h"
#include "ops/reduce/cpu/panels.h"
#include "ops/reduce/cpu/terms.h"

namespace logitkit::cpu {

/// A unit whose lines are reduced, and the chunks of it that fall to this thread.
struct Reduced {
  const Stage& stage;
  Unit unit;
  States states;
  std::int64_t first_chunk;
  std::int64_t end_chunk;
  const Terms* terms;  ///< If they were kept.
};

/// Reduces every unit, and calls `finish` for its chunks, or for each of several slices of them if
/// there are too few units for the threads. Chunks are merged as one binary tree either way. Only
/// `logsumexp` can keep its terms.
void reduce_units(const Context& context, const Panels& panels, Reduction reduction,
                  bool keeps_terms, const std::function<void(const Reduced&)>& finish);

}  // namespace logitkit::cpu
