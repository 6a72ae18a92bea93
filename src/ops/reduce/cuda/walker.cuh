#pragma once

// A thread's way through a sweep. tiling.h has the terms.

#include "cuda/cluster.cuh"
#include "cuda/patch.cuh"
#include "ops/reduce/cuda/tiling.h"

namespace logitkit::cuda {

struct Seat {
  std::int64_t unit;
  unsigned split;
  int member;  ///< Of the team.
  int column;  ///< In the span.

  /// Neighbouring slots get neighbouring memory.
  template <bool kAcross>
  static __device__ __forceinline__ Seat of_thread(const Tiling& tiling) {
    const int span_bits = kAcross ? tiling.span_bits : 0;
    const int slot_bit = span_bits + tiling.team_bits;
    Seat seat{.unit = std::int64_t{blockIdx.x} << (kSweepThreadBits - slot_bit) | thread_id() >> slot_bit,
              .split = 0,
              .member = thread_id() >> span_bits & ((1 << tiling.team_bits) - 1),
              .column = thread_id() & ((1 << span_bits) - 1)};
    if (tiling.splits == 1) return seat;
    const auto slot = static_cast<unsigned>(seat.unit);  // Where there are splits, it fits.
    const auto units = static_cast<unsigned>(tiling.units);
    seat.split = kAcross ? slot / units : slot % tiling.splits;
    seat.unit = kAcross ? slot % units : slot / tiling.splits;
    if (seat.split >= tiling.splits) seat.unit = tiling.units;
    return seat;
  }
};

/// A patch, and where it lies.
template <int kQuads, bool kAcross>
struct Tile : Patch<kQuads, kAcross> {
  Offsets first;
  Offsets quad_step;
  Offsets element_step;

  __device__ __forceinline__ void load(const Operand& x) {
    Patch<kQuads, kAcross>::load(x.data, x.dtype, {first.x, quad_step.x, element_step.x});
  }

  __device__ __forceinline__ void store(const Operand& y) {
    Patch<kQuads, kAcross>::store(y.data, y.dtype, {first.y, quad_step.y, element_step.y});
  }

  /// What `argmax` reports for the value at `place` in a line.
  [[nodiscard]] __device__ __forceinline__ std::int64_t index_of(int place) const {
    if (kAcross) return first.index + place * quad_step.index;
    return first.index + place / kQuad * quad_step.index + place % kQuad * element_step.index;
  }
};

/// Where quads are not aligned, neighbouring threads take neighbouring elements one by one.
template <int kQuads, bool kAcross>
class Walker {
 public:
  using OwnTile = Tile<kQuads, kAcross>;
  static constexpr int kLines = OwnTile::kLines;

  __device__ __forceinline__ Walker(const Sweep& sweep, const Tiling& tiling, const Seat& seat)
      : sweep_(sweep), tiling_(tiling), seat_(seat) {
    std::int64_t line = seat.unit;
    if (sweep.outer.rank > 0) {
      const std::int64_t outer = seat.unit / tiling.units_in_lines;
      origin_ = sweep.outer.at(outer, {});
      line -= outer * tiling.units_in_lines;
    }
    if constexpr (kAcross) {
      const int width = kQuad << tiling.span_bits;
      line *= width;
      const auto left = static_cast<int>(lesser<std::int64_t>(sweep.lines.size - line, width));
      in_quads_ = tiling.aligned && left % kQuad == 0;
      line += in_quads_ ? kQuad * seat.column : seat.column;
      lines_ = own_count(left, seat.column, tiling.span_bits, in_quads_);
    }
    origin_ = origin_.plus(line, sweep.lines.step);
    if (seat.unit >= tiling.units) lines_ = 0;
  }

  [[nodiscard]] __device__ __forceinline__ const Seat& seat() const { return seat_; }

  /// Calls `visit(line, offsets)` for each of the thread's lines that exists.
  template <class Visit>
  __device__ __forceinline__ void for_each_line(Visit visit) const {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      if (line < lines_) visit(line, origin_.plus(line * line_gap(), sweep_.lines.step));
    }
  }

  /// Calls `visit(tile)` for each tile of the thread's split, loaded.
  template <class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
#pragma unroll 1
    for (std::int64_t number = seat_.split; number < tiling_.tiles; number += tiling_.splits) {
      OwnTile tile;
      locate(number, tile);
      tile.load(sweep_.x);
      visit(tile);
    }
  }

  /// Starts to bring the first tile into L2, which is safe before the prior kernel has ended.
  __device__ __forceinline__ void prefetch_first_tile() const {
    if (seat_.split >= tiling_.tiles || sweep_.segments.rank > 0) return;
    OwnTile tile;
    locate(seat_.split, tile);
    prefetch(tile);
  }

  __device__ __forceinline__ void prefetch(const OwnTile& tile) const {
    if (!tile.in_quads) return;
    const int bytes = sweep_.x.dtype == DType::kFloat32 ? 4 : 2;
    // Eight neighbouring threads share the lines of their eight quads, and take one each.
    const int quad = thread_id() % kQuads;
    if (tile.has(quad, 0)) {
      prefetch_to_l2(static_cast<const std::byte*>(sweep_.x.data) +
                     (tile.first.x + quad * tile.quad_step.x) * bytes);
    }
  }

  /// A tile past the end of the run is empty.
  __device__ __forceinline__ void locate(std::int64_t number, OwnTile& tile) const {
    Offsets origin = origin_;
    if (sweep_.segments.rank > 0) {
      const std::int64_t segment = number / tiling_.tiles_in_run;
      origin = sweep_.segments.at(segment, origin);
      number -= segment * tiling_.tiles_in_run;
    }
    const int team = 1 << tiling_.team_bits;
    const int width = OwnTile::kLength * team;
    const auto left = static_cast<int>(lesser<std::int64_t>(sweep_.run.size - number * width, width));
    const Offsets& step = sweep_.run.step;
    const bool run_in_quads = !kAcross && tiling_.aligned && left % kQuad == 0;
    tile.lines = lines_;
    tile.length = lines_ > 0 ? own_count(left, seat_.member, tiling_.team_bits, run_in_quads) : 0;
    tile.in_quads = kAcross ? in_quads_ : run_in_quads;
    tile.first = origin.plus(number * width + (run_in_quads ? kQuad : 1) * seat_.member, step);
    tile.quad_step = Offsets{}.plus(kAcross ? team : kQuad * team, step);
    tile.element_step = kAcross ? Offsets{}.plus(line_gap(), sweep_.lines.step)
                                : Offsets{}.plus(run_in_quads ? 1 : team, step);
  }

 private:
  /// How many of `count` fall to one of 1 << `bits` threads, who take ones or quads in turn.
  static __device__ __forceinline__ int own_count(int count, int thread, int bits, bool in_quads) {
    const int unit_bits = in_quads ? 2 : 0;
    return (((count >> unit_bits) - thread + (1 << bits) - 1) >> bits) * (1 << unit_bits);
  }

  [[nodiscard]] __device__ __forceinline__ int line_gap() const {
    return in_quads_ ? 1 : 1 << tiling_.span_bits;
  }

  const Sweep& sweep_;
  const Tiling& tiling_;
  Seat seat_;
  Offsets origin_;  // Of the thread's first line.
  int lines_ = 1;
  bool in_quads_ = false;
};

}  // namespace logitkit::cuda
