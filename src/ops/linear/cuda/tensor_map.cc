#include "ops/linear/cuda/tensor_map.h"

#include <cudaTypedefs.h>

#include "core/check.h"
#include "cuda/launch.h"
#include "ops/linear/cuda/plan.h"

namespace logitkit::cuda {
namespace {

/// Found through the runtime: linking to the driver would stop the library loading without one.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault),
        "looking for the driver's tensor maps");
  if (function == nullptr) fail(Error::Kind::kRuntime, "CUDA", "the driver has no tensor maps");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

}  // namespace

CUtensorMap tensor_map(const void* data, std::int64_t length, std::int64_t lines, std::int64_t step,
                       int box_lines) {
  static const auto kEncode = find_encoder();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(length), static_cast<cuuint64_t>(lines)};
  const cuuint64_t line_bytes = step * sizeof(std::uint16_t);
  const cuuint32_t box[] = {kBoxDepth, static_cast<cuuint32_t>(box_lines)};
  const cuuint32_t dense[] = {1, 1};
  CUtensorMap map;
  const CUresult result =
      kEncode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, const_cast<void*>(data), sizes, &line_bytes,
              box, dense, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    fail(Error::Kind::kRuntime, "CUDA", "failed while describing a matrix: error ",
         static_cast<int>(result));
  }
  return map;
}

}  // namespace logitkit::cuda
