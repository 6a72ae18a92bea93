// Logits to token on the GPU: a row to a cluster, and one launch for any mix of settings.

#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/draw.cuh"
#include "ops/sampler/cuda/kernels.h"
#include "ops/sampler/cuda/row_kernels.cuh"

namespace logitkit::cuda {
namespace {

using sampling::DrawCall;

template <class Reader, class Team>
__global__ void __launch_bounds__(kDrawThreads, kBlocksPerMultiprocessor<Team>)
    draw_kernel(const __grid_constant__ DrawCall call,
                const __grid_constant__ PackedArguments packed) {
  draw_row<Reader, Team>(call, packed, [&](Status status, int token) {
    sampling::write_result(call, Team::index(), status, token);
  });
}

struct DrawFamily {
  template <class Reader, class Team>
  static auto kernel() {
    return draw_kernel<Reader, Team>;
  }
};

}  // namespace

void load_draw_kernels(Device device) { RowKernels<DrawFamily>::load(device); }

}  // namespace logitkit::cuda

void logitkit::sampling::run_on_cuda(const Context& context, const DrawCall& call) {
  const cuda::DeviceGuard guard(context.device());
  DrawCall packed_call = call;
  cuda::HostArguments arguments(context);
  for (Column& input : packed_call.inputs) arguments.pack(input, call.rows);
  cuda::RowKernels<cuda::DrawFamily>::launch(context, packed_call, arguments.send());
}
