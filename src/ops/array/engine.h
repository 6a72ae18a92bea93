#pragma once

// What a back end does for the array ops. Every array in a job lies on the context's device.

#include <memory>
#include <span>

#include "core/column.h"
#include "logitkit/context.h"
#include "ops/array/walk.h"

namespace logitkit::arrays {

/// The most scratch memory that an op takes for its data: well within a GPU's L2 cache.
inline constexpr std::int64_t kScratchBytes = 4 << 20;

/// Moves a walk's source by the index that lies at `Steps::index`. The CPU's are in range.
struct Lookup {
  DType dtype = DType::kInt64;
  std::int64_t size = 0;  ///< Indices run from -size to size - 1.
  Axes source;            ///< What an index counts through.
};

/// Writes a value at `to` wherever `index` is not negative. It steps by -1, 0 or 1.
struct Fill {
  Walk walk;
  std::uint64_t bits = 0;
  const void* value = nullptr;  ///< If not null, it holds the bits, as 8 bytes on a GPU.
};

/// Writes a line for each index at `from`: `one` at that place, and zeros.
struct Marks {
  Walk lines;
  Axes line;  ///< What an index counts through, by `to`.
  std::uint64_t one = 0;

  /// Whether the ones are too many to be written after the zeros, in a pass of their own.
  [[nodiscard]] bool has_short_lines() const {
    return line.count() * size_of(lines.to_type) <= 1024;
  }

  [[nodiscard]] Fill zeros() const {
    Fill all;
    all.walk.origin.to = lines.origin.to;
    all.walk.to_type = lines.to_type;
    for (const auto axes : {line.all(), lines.all()}) {
      for (const Axis& axis : axes) all.walk.add({axis.size, {.to = axis.step.to}});
    }
    all.walk.fold();
    return all;
  }
};

/// What `find_max` keeps for a line.
struct Best {
  std::uint64_t key;
  std::uint64_t place;
};

struct Sum {
  std::span<const Walk> terms;  ///< They differ only in their sources.
  DType accumulator = DType::kFloat32;
  bool divides = false;
  bool propagates = false;
};

/// A `Lookup` along `axis` that names each of `lookup.size` slices as often as its count says.
struct Repetition {
  Walk slice;  ///< Over the other axes, not yet folded. On a GPU it may be empty.
  Axis axis;   ///< Of the result.
  Lookup lookup;
  Column counts;
  Column status;

  /// For `size` slices of the result from `first` on, whose int64 indices lie end to end.
  [[nodiscard]] Walk part(std::int64_t first, std::int64_t size, const void* indices) const {
    Walk walk = slice;
    walk.origin = walk.origin.plus(first, axis.step);
    walk.origin.index = address_of(indices);
    walk.add({size, {.to = axis.step.to, .index = sizeof(std::int64_t)}});
    walk.fold();
    return walk;
  }
};

struct SliceSwaps {
  struct Array {
    Walk slice;         ///< The first, as both source and target.
    std::int64_t step;  ///< From slice to slice.
  };

  std::span<const Array> arrays;
  std::int64_t slices = 0;
  Column swaps;
  std::int64_t count = 0;
};

struct Engine {
  /// Copies and converts. No walk writes what another reads or writes.
  void (*move)(const Context&, std::span<const Walk>);
  void (*pick)(const Context&, const Walk&, const Lookup&);
  void (*repeat)(const Context&, const Repetition&);
  void (*fill)(const Context&, const Fill&);
  void (*mark)(const Context&, const Marks&);
  /// For types that `argmax` does not take. The elements lie at `to`, their places are `index`, and
  /// their line's `Best`, all ones at first, is at `from`. Returns the type to read its place as.
  DType (*find_max)(const Context&, const Walk&, std::int64_t line_size);
  void (*add)(const Context&, const Sum&);
  void (*swap)(const Context&, const Walk&);
  void (*swap_slices)(const Context&, const SliceSwaps&);
  /// Memory for the jobs that are given while it is held.
  std::shared_ptr<void> (*scratch)(const Context&, std::size_t bytes);
  /// On a GPU alone: marks `status` as invalid if an index at `to` is not from `least` to `most`.
  void (*check_indices)(const Context&, const Walk&, std::int64_t least, std::int64_t most,
                        const Column& status);
};

const Engine& cpu_engine();
const Engine& cuda_engine();

}  // namespace logitkit::arrays
