// Stands in for the CUDA back end in a build without a toolkit.

#include "cuda/runtime.h"
#include "ops/linear/product.h"

namespace logitkit {

void linear_on_cuda(const Context& /*context*/, const Product& /*product*/) {
  cuda::fail_not_built();
}

}  // namespace logitkit
