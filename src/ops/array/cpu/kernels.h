#pragma once

// The vector code of the array ops, for the instruction set in use. `size` is an element's bytes.

#include "ops/array/cpu/panels.h"

namespace logitkit::arrays::host {

/// The least that a row must have for stores that bypass the cache.
inline constexpr std::int64_t kStreamedRowBytes = 256;

struct Kernels {
  /// With `streams`, wide rows bypass the cache, and `fence` must follow on the same thread.
  void (*copy)(Panel panel, int size, bool streams);
  /// As `Fill` says.
  void (*fill)(Panel panel, int size, std::uint64_t bits, bool streams);
  void (*fence)();
  void (*swap)(const Steps& at, const Axis& run, int size);
  /// These three take elements that lie end to end. `to` may be `from` if their sizes are equal.
  void (*convert)(const void* from, DType from_type, void* to, DType to_type, std::int64_t count);
  void (*add)(const void* terms, DType term_type, void* totals, DType total_type,
              std::int64_t count, bool is_first);
  void (*divide)(void* totals, DType total_type, std::int64_t count, std::int64_t divisor);
  /// As `Engine::find_max` says.
  void (*find_max)(Panel panel, DType dtype);
};

Kernels kernels();

}  // namespace logitkit::arrays::host
