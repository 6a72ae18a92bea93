// torch.utils.cpp_extension defines these.
// NOLINTBEGIN(bugprone-reserved-identifier)
#define __CUDA_NO_HALF_OPERATORS__
#define __CUDA_NO_HALF_CONVERSIONS__
#define __CUDA_NO_BFLOAT16_CONVERSIONS__
#define __CUDA_NO_HALF2_OPERATORS__
// NOLINTEND(bugprone-reserved-identifier)

#include "logitkit/cuda/reduce.cuh"
#include "logitkit/epilogue.h"

namespace lk = logitkit::cuda;

// NOLINTNEXTLINE(misc-use-internal-linkage): nothing launches it.
__global__ void reduce_halves(__half* half, __nv_bfloat16* bfloat) {
  *half = lk::block_all_reduce(*half, lk::Sum{});
  *bfloat = lk::warp_reduce(*bfloat, lk::Max{});
  *half = __float2half(logitkit::epilogue::BiasGelu{}(__half2float(*half), 1));
}
