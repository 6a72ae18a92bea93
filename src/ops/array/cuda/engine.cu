// The array ops' engine on a GPU. Its kernels are small, and compile faster as one file.

#include "ops/array/cuda/batch.cuh"
#include "ops/array/cuda/repeat.cuh"
#include "ops/array/cuda/scan.cuh"
#include "ops/array/cuda/sum.cuh"
#include "ops/array/cuda/swap.cuh"
#include "ops/array/cuda/swap_slices.cuh"
#include "ops/array/cuda/write.cuh"

namespace logitkit::arrays {
namespace {

std::shared_ptr<void> scratch(const Context& context, std::size_t bytes) {
  const cuda::DeviceGuard guard(context.device());
  const auto temporary = std::make_shared<cuda::Temporary>(context, bytes);
  return {temporary, temporary->data()};
}

}  // namespace

const Engine& cuda_engine() {
  static constexpr Engine kEngine{.move = gpu::move,
                                  .pick = gpu::pick,
                                  .repeat = gpu::repeat,
                                  .fill = gpu::fill,
                                  .mark = gpu::mark,
                                  .find_max = gpu::find_max,
                                  .add = gpu::add,
                                  .swap = gpu::swap,
                                  .swap_slices = gpu::swap_slices,
                                  .scratch = scratch,
                                  .check_indices = gpu::check_indices};
  return kEngine;
}

}  // namespace logitkit::arrays
