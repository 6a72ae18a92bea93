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

/// What a survey for `Goal::kKeep` leaves of each row, in a temporary.
class KeptRows {
 public:
  struct alignas(16) Row {
    Softmax softmax;
    Status status;
  };

  static std::size_t bytes_for(const sampling::RowCall& call) {
    return call.rows * (sizeof(Row) + sizeof(std::uint32_t) * words_for(call));
  }

  KeptRows() = default;
  KeptRows(void* memory, const sampling::RowCall& call)
      : rows_(static_cast<Row*>(memory)),
        tiles_(reinterpret_cast<std::uint32_t*>(rows_ + call.rows)),
        words_(words_for(call)) {}

  LOGITKIT_RULE Row& operator[](std::int64_t row) const { return rows_[row]; }
  /// A bit a tile: set if the filters keep any of its tokens that have no entry.
  [[nodiscard]] LOGITKIT_RULE std::uint32_t* tiles(std::int64_t row) const {
    return tiles_ + row * words_;
  }

 private:
  static int words_for(const sampling::RowCall& call) {
    return divide_up(sampling::tile_count(call.vocab_size), 32);
  }

  Row* rows_ = nullptr;
  std::uint32_t* tiles_ = nullptr;
  int words_ = 0;
};

/// `call` is packed.
void launch_survey(const Context& context, const sampling::SurveyCall& call,
                   const PackedArguments& packed, KeptRows kept = {});

}  // namespace logitkit::cuda
