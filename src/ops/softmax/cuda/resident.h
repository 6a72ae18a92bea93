#pragma once

#include "logitkit/context.h"
#include "ops/reduce/sweep.h"

namespace logitkit::cuda {

/// Launches a softmax that reads each row once, unless no warp, block or cluster can hold one.
bool launch_resident_softmax(const Context& context, bool takes_log, const Sweep& sweep);

}  // namespace logitkit::cuda
