#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/column.h"
#include "cuda/temporary.h"

namespace logitkit::cuda {

/// A kernel's `__grid_constant__` parameter that leads to its host arguments.
struct PackedArguments {
  static constexpr std::size_t kInlineBytes = 1024;

  const std::byte* uploaded;  ///< Null if they fit in `inlined`.
  alignas(16) std::byte inlined[kInlineBytes];

  [[nodiscard]] LOGITKIT_RULE const std::byte* data() const {
    return uploaded != nullptr ? uploaded : inlined;
  }
};

/// Carries host arrays to a kernel inside kernel parameters: its own if they are few, or else those
/// of kernels that copy them to a temporary. Unlike cudaMemcpyAsync, a launch has read its
/// parameters when it returns, never waits for the stream, and freezes them in a captured graph.
class HostArguments {
 public:
  /// It must outlive the launch.
  explicit HostArguments(const Context& context) : context_(context) {}

  /// If `column` is on the host, copies `count` elements and points it to them. Columns of one type
  /// that are packed in a row lie end to end.
  void pack(Column& column, std::int64_t count);

  /// The same for two axes.
  void pack(Grid& grid, std::int64_t rows, std::int64_t width);

  /// Copies bytes, aligned to 16, and returns their offset.
  std::size_t pack(std::span<const std::byte> bytes);

  /// Ends the packing.
  PackedArguments send();

  /// Ends it too, with everything in device memory however little it is.
  const std::byte* upload();

  /// Loads the kernels that `send` may launch, on the current device.
  static void load_kernels();

 private:
  std::byte* extend(std::size_t bytes, std::size_t alignment);

  const Context& context_;
  std::vector<std::byte> bytes_;
  std::optional<Temporary> temporary_;
};

}  // namespace logitkit::cuda
