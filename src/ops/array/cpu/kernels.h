#pragma once

// The vector code of the array ops, for the instruction set in use. `size` is an element's bytes.

#include <span>

#include "ops/array/cpu/panels.h"

namespace logitkit::arrays::host {

/// The least that a row must have for stores that bypass the cache.
inline constexpr std::int64_t kStreamedRowBytes = 256;

/// Elements that lie end to end.
struct Dense {
  std::int64_t address;
  DType dtype;
};

/// The result may be one of the terms.
struct Addition {
  static constexpr std::size_t kMostTerms = 16;  // About as many streams as the hardware follows.

  std::span<const Dense> terms;
  Dense result;
  std::int64_t count = 0;
  DType accumulator = DType::kFloat32;
  std::int64_t divisor = 1;
  bool streams = false;
};

struct Kernels {
  /// With `streams`, wide rows bypass the cache, and `fence` must follow on the same thread.
  void (*copy)(Panel panel, int size, bool streams);
  /// As `Fill` says.
  void (*fill)(Panel panel, int size, std::uint64_t bits, bool streams);

  void (*fence)();
  void (*swap)(const Steps& at, const Axis& run, int size);
  /// `to` may lie over `from` if their sizes are equal.
  void (*convert)(Dense from, Dense to, std::int64_t count, bool streams);
  void (*add)(const Addition& job);
  /// As `Engine::find_max` says.
  void (*find_max)(Panel panel, DType dtype);
};

Kernels kernels();

}  // namespace logitkit::arrays::host
