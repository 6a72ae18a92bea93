// Stands in for the CUDA runtime in a build without a toolkit.

#include "core/check.h"
#include "cuda/runtime.h"
#include "logitkit/runtime.h"

namespace logitkit {

bool built_with_cuda() { return false; }
std::vector<std::string> cuda_devices() { return {}; }

void cuda::fail_not_built() {
  fail(Error::Kind::kRuntime, "CUDA",
       "this logitkit was built without it; rebuild with nvcc on PATH");
}

bool cuda::is_capturing(const Context& /*context*/) { fail_not_built(); }

std::shared_ptr<void> cuda::allocate(Device /*device*/, std::size_t /*bytes*/,
                                     std::size_t /*zeroed*/) {
  fail_not_built();
}

std::shared_ptr<const void> cuda::upload(const Context& /*context*/,
                                         std::span<const std::byte> /*bytes*/) {
  fail_not_built();
}

}  // namespace logitkit
