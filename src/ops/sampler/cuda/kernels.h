#pragma once

// What the sampler's CUDA files offer each other. The device is current for all of these.

#include <cstddef>

#include "cuda/host_arguments.h"
#include "ops/sampler/write.h"

namespace logitkit::cuda {

void load_draw_kernels(Device device);
void load_survey_kernels(Device device);
void load_keep_kernels(Device device);
void load_verify_kernel(Device device);
void load_beam_kernel(Device device);
void load_write_kernels(Device device);
void load_edit_kernels();
void load_copy_kernels(Device device);

void pack(HostArguments& arguments, sampling::NestedCall& call);
void pack(HostArguments& arguments, sampling::SurveyCall& call);
void pack(HostArguments& arguments, const sampling::Table& table, sampling::Nesting& nesting);

/// What the filters keep of a row.
struct KeptRow {
  Softmax softmax;
  Status status;
  int listed;     ///< How many keys it has; -1 unless they include all that are kept.
  bool is_blank;  ///< Whether every token has been dropped from its output.
};

/// In a temporary.
struct KeptRows {
  KeptRow* rows = nullptr;
  Key* keys = nullptr;  ///< Some may be under their row's floor.
  int most_keys = 0;    ///< Of one row.

  [[nodiscard]] LOGITKIT_RULE Key* keys_of(std::int64_t row) const {
    return keys + row * most_keys;
  }
};

// The calls are packed.
void launch_survey(const Context& context, const sampling::SurveyCall& call,
                   const PackedArguments& packed);
void launch_keep(const Context& context, const sampling::WriteCall& call,
                 const PackedArguments& packed, KeptRows kept);

}  // namespace logitkit::cuda
