// Stands in for the CUDA back end in a build without a toolkit.

#include "cuda/runtime.h"
#include "ops/sampler/backend.h"

namespace logitkit::sampling {

void run_on_cuda(const Context& /*context*/, const DrawCall& /*call*/) { cuda::fail_not_built(); }
void run_on_cuda(const Context& /*context*/, const SurveyCall& /*call*/) { cuda::fail_not_built(); }
void run_on_cuda(const Context& /*context*/, const VerifyCall& /*call*/) { cuda::fail_not_built(); }
void run_on_cuda(const Context& /*context*/, const BeamCall& /*call*/) { cuda::fail_not_built(); }
void run_on_cuda(const Context& /*context*/, const WriteCall& /*call*/) { cuda::fail_not_built(); }
void run_on_cuda(const Context& /*context*/, const EditCall& /*call*/) { cuda::fail_not_built(); }
void run_on_cuda(const Context& /*context*/, const AppendCall& /*call*/) { cuda::fail_not_built(); }
void run_on_cuda(const Context& /*context*/, const CopyCall& /*call*/) { cuda::fail_not_built(); }
void load_kernels(Device /*device*/) { cuda::fail_not_built(); }

}  // namespace logitkit::sampling
