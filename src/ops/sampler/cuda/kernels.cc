#include "ops/sampler/cuda/kernels.h"

#include "cuda/launch.h"
#include "ops/sampler/backend.h"

namespace logitkit {

void cuda::pack(HostArguments& arguments, const sampling::Table& table,
                sampling::Nesting& nesting) {
  arguments.pack(nesting.addresses, table.rows / nesting.group_size);
}

void cuda::pack(HostArguments& arguments, sampling::NestedCall& call) {
  for (int input = 0; input < sampling::kInputCount; ++input) {
    Grid grid{call.inputs[input], call.position_strides[input]};
    arguments.pack(grid, call.requests(), call.positions);
    call.inputs[input] = grid.outer;
    call.position_strides[input] = grid.middle_stride;
  }
  arguments.pack(call.drafts, call.requests(), call.positions - 1);
  pack(arguments, call.logits, call.logit_nesting);
}

void cuda::pack(HostArguments& arguments, sampling::SurveyCall& call) {
  pack(arguments, static_cast<sampling::NestedCall&>(call));
  arguments.pack(call.targets.outer, call.rows);
  arguments.pack(call.scores, call.requests(), call.positions);
}

void sampling::load_kernels(Device device) {
  const cuda::DeviceGuard guard(device);
  cuda::load_draw_kernels(device);
  cuda::load_survey_kernels(device);
  cuda::load_keep_kernels(device);
  cuda::load_verify_kernel(device);
  cuda::load_beam_kernel(device);
  cuda::load_write_kernels(device);
  cuda::load_edit_kernels();
  cuda::load_copy_kernels(device);
}

}  // namespace logitkit
