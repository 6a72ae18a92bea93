#pragma once

// Cuts a sweep into panels. A *unit* is some neighbouring lines, and each of its *chunks*, a
// stretch of their runs, is a panel. The cuts within a line depend on its length alone.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ops/reduce/cpu/panel.h"

namespace logitkit::cpu {

struct Unit {
  Offsets origin;
  int lines;
};

struct Chunk {
  Offsets origin;
  int lines;
  int length;
  std::int64_t to_next;
};

/// What is done with each panel, which sets its size.
enum class Use : std::uint8_t { kMap, kFoldOnce, kFoldAgain };

class Panels {
 public:
  Panels(const Sweep& sweep, Use use);

  [[nodiscard]] Unit unit(std::int64_t number) const;
  [[nodiscard]] Chunk chunk(const Unit& unit, std::int64_t number) const;

  [[nodiscard]] std::int64_t area() const { return std::int64_t{most_lines} * most_length; }
  /// Whether a unit, as f32, stays in a megabyte of cache between two passes.
  [[nodiscard]] bool units_stay_cached() const { return chunks * area() <= 1 << 18; }
  /// Room for a value for each line of a unit.
  [[nodiscard]] std::size_t padded_lines() const {
    return round_up(most_lines + kMostLanes, kMostLanes);
  }
  /// How many things of so many chunks each make a task that is worth handing to a thread.
  [[nodiscard]] std::int64_t task_size(std::int64_t chunks_each) const;

  const Sweep& sweep;
  SweepKernels kernels;
  int most_length;
  int most_lines;
  std::int64_t units;
  std::int64_t chunks;  ///< Of a unit; at least 1.

 private:
  std::int64_t units_in_lines_;
  std::int64_t segments_;
};

/// A thread's way to the arrays of a sweep. It copies those whose panels are not contiguous.
class Stage {
 public:
  /// With `needs_floats`, the kernel's `y` is f32 even if the sweep's is not, or is absent.
  Stage(const Panels& panels, bool needs_floats);

  /// The type that kernels must write.
  static DType written_type(const Sweep& sweep);

  /// Whether they write f32 to the sweep's own `y`.
  static bool writes_floats_in_place(const Sweep& sweep);

  /// Fills `shifts` and `totals` from the sweep's, for ops that read them.
  void read_shifts(const Unit& unit) const;
  void read_totals(const Unit& unit) const;

  [[nodiscard]] Panel open(const Chunk& chunk, bool reads_x = true) const;
  /// After a kernel has written the panel's `y`.
  void close(const Chunk& chunk, const Panel& panel) const;

  float* shifts;
  float* totals;

 private:
  void read_lines(const Operand& operand, std::int64_t Offsets::* member, const Unit& unit,
                  float* to) const;

  const Panels& panels_;
  std::unique_ptr<float[]> memory_;
  void* x_ = nullptr;  // Null unless it is copied.
  float* y_ = nullptr;
};

}  // namespace logitkit::cpu
