#pragma once

#include "logitkit/context.h"
#include "ops/reduce/sweep.h"

namespace logitkit {

void reduce_on_cpu(const Context& context, Reduction reduction, const Sweep& sweep);
void reduce_on_cuda(const Context& context, Reduction reduction, const Sweep& sweep);

inline void run_reduction(const Context& context, Reduction reduction, const Sweep& sweep) {
  (context.device().is_cuda() ? reduce_on_cuda : reduce_on_cpu)(context, reduction, sweep);
}

}  // namespace logitkit
