#pragma once

// The vector code of `linear`, for the instruction set in use.

#include <cstddef>
#include <cstdint>

#include "ops/linear/product.h"

namespace logitkit::cpu {

inline constexpr int kPanelOutputs = 64;  ///< So many rows of the weights are multiplied together.

/// Or so many, by the kernel that runs across them. A power of two would alias in the caches.
inline constexpr int kStripOutputs = 17 * kPanelOutputs;

/// An odd number of cache lines, so that rows do not compete for the same sets.
inline std::int64_t padded_row_bytes(std::int64_t bytes) {
  return (divide_up<std::int64_t>(bytes, 64) | 1) * 64;
}

/// Some of a product's tokens, copied into aligned rows that end in zeros.
struct TokenBlock {
  std::int64_t first = 0;
  int count = 0;
  std::byte* rows = nullptr;
  std::int64_t row_bytes = 0;
};

/// A thread's own memory.
struct PanelSpace {
  double* sums = nullptr;        ///< `most_outputs` for each token.
  std::byte* weights = nullptr;  ///< For a span of a panel, if the weights are to be copied.
};

struct LinearKernels {
  int most_outputs;  ///< In one `run`.
  int packed_size;   ///< Bytes an element, once copied.
  int span_depth;    ///< The most that is summed in f32.

  /// Fills the block's rows from `begin` to `end`.
  void (*pack_tokens)(const Product&, const TokenBlock&, int begin, int end);
  /// Writes the block's results for `count` outputs.
  void (*run)(const Product&, const TokenBlock&, std::int64_t output, int count, const PanelSpace&);
};

/// The kernels that run `across` the outputs take weights that are contiguous that way, and add in
/// another order.
LinearKernels linear_kernels(DType dtype, bool across);

}  // namespace logitkit::cpu
