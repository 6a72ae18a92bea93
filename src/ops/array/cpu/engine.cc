// The array ops' engine on the CPU. Its jobs are small, and compile faster as one file.

#include "ops/array/cpu/move.h"
#include "ops/array/cpu/pick.h"
#include "ops/array/cpu/sum.h"
#include "ops/array/cpu/swap.h"
#include "ops/array/cpu/write.h"

namespace logitkit::arrays::host {
namespace {

DType find_max(const Context& /*context*/, const Walk& walk, std::int64_t /*line_size*/) {
  const Panels panels(walk, kPanelBytes / size_of(walk.to_type));
  const Kernels kernel = kernels();
  for (std::int64_t index = 0; index < panels.count(); ++index) {
    kernel.find_max(panels.at(walk, index), walk.to_type);
  }
  return DType::kInt64;
}

std::shared_ptr<void> scratch(const Context& /*context*/, std::size_t bytes) {
  return std::make_shared_for_overwrite<std::uint64_t[]>(divide_up(bytes, sizeof(std::uint64_t)));
}

}  // namespace
}  // namespace logitkit::arrays::host

const logitkit::arrays::Engine& logitkit::arrays::cpu_engine() {
  static constexpr Engine kEngine{.move = host::move,
                                  .pick = host::pick,
                                  .repeat = host::repeat,
                                  .fill = host::fill,
                                  .mark = host::mark,
                                  .find_max = host::find_max,
                                  .add = host::add,
                                  .swap = host::swap,
                                  .swap_slices = host::swap_slices,
                                  .scratch = host::scratch,
                                  .check_indices = nullptr};
  return kEngine;
}
