#pragma once

// What the sampler's CUDA files offer each other. The device is current for all of these.

#include <cstddef>

#include "cuda/host_arguments.h"
#include "ops/sampler/survey.h"

namespace logitkit::cuda {

void load_draw_kernels(Device device);
void load_survey_kernels(Device device);
void load_verify_kernel(Device device);
void load_beam_kernel(Device device);
void load_write_kernels(Device device);
void load_edit_kernels();
void load_copy_kernels(Device device);

void pack(HostArguments& arguments, sampling::NestedCall& call);
void pack(HostArguments& arguments, sampling::SurveyCall& call);
void pack(HostArguments& arguments, const sampling::Table& table, sampling::Nesting& nesting);

/// What a survey for `Goal::kKeep` leaves of a row, in a temporary.
struct alignas(16) KeptRow {
  static constexpr int kMostListed = 256;

  Softmax softmax;
  Status status;
  int listed;             ///< -1 unless `keys` has every token that is kept.
  Key keys[kMostListed];  ///< Some may be under the softmax's floor.
};

/// `call` is packed.
void launch_survey(const Context& context, const sampling::SurveyCall& call,
                   const PackedArguments& packed, KeptRow* kept = nullptr);

}  // namespace logitkit::cuda
