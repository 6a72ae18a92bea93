// Stands in for the CUDA back end in a build without a toolkit.

#include "cuda/runtime.h"
#include "ops/reduce/backend.h"

void logitkit::reduce_on_cuda(const Context& /*context*/, Reduction /*reduction*/,
                              const Sweep& /*sweep*/) {
  cuda::fail_not_built();
}
