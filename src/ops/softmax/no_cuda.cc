// Stands in for the CUDA back end in a build without a toolkit.

#include "cuda/runtime.h"
#include "ops/softmax/backend.h"

namespace logitkit {

void map_on_cuda(const Context& /*context*/, Map /*map*/, const Sweep& /*sweep*/) {
  cuda::fail_not_built();
}

void softmax_on_cuda(const Context& /*context*/, bool /*takes_log*/, const Sweep& /*sweep*/) {
  cuda::fail_not_built();
}

}  // namespace logitkit
