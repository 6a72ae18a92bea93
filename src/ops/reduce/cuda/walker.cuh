#pragma once

// A thread's way through a sweep. tiling.h has the terms.

#include "cuda/cluster.cuh"
#include "cuda/patch.cuh"
#include "ops/reduce/cuda/team.cuh"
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
    Seat seat{
        .unit = std::int64_t{blockIdx.x} << (kSweepThreadBits - slot_bit) | thread_id() >> slot_bit,
        .split = 0,
        .member = thread_id() >> span_bits & ((1 << tiling.team_bits) - 1),
        .column = thread_id() & ((1 << span_bits) - 1)};
    if (tiling.splits == 1) return seat;
    const auto slot = static_cast<unsigned>(seat.unit);  // Where there are splits, it fits.
    const auto units = static_cast<unsigned>(tiling.units);
    if (units == 1) return {slot < tiling.splits ? 0 : 1, slot, seat.member, seat.column};
    seat.split = kAcross ? slot / units : slot % tiling.splits;
    seat.unit = kAcross ? slot % units : slot / tiling.splits;
    if (seat.split >= tiling.splits) seat.unit = tiling.units;
    return seat;
  }
};

/// A patch, and where it begins.
template <int kQuads, bool kAcross, bool kPlain, bool kInLoop>
struct Tile : Patch<kQuads, kAcross, kInLoop> {
  /// Whether each of a thread's tiles comes after the one before, in `index`.
  static constexpr bool kAscends = kPlain;

  Offsets first;
  bool is_first;  ///< Of the thread's.
};

template <int kQuads, bool kAcross, bool kPlain = false>
class Walker {
 public:
  static constexpr int kLines = Patch<kQuads, kAcross, false>::kLines;

  __device__ __forceinline__ Walker(const Sweep& sweep, const Tiling& tiling, const Seat& seat,
                                    int team_bits)
      : sweep_(sweep), tiling_(tiling), seat_(seat), team_bits_(team_bits) {
    std::int64_t line = seat.unit;
    std::int64_t outer = 0;
    if (!kPlain && sweep.outer.rank > 0) [[unlikely]] {
      outer = seat.unit / tiling.units_in_lines;
      origin_ = sweep.outer.at(outer, {});
      line -= outer * tiling.units_in_lines;
    }
    if constexpr (kAcross) {
      const int width = kQuad << tiling.span_bits;
      line *= width;
      const auto left = static_cast<int>(lesser<std::int64_t>(sweep.lines.size - line, width));
      in_quads_ = kPlain || (tiling.aligned && left % kQuad == 0);
      line += in_quads_ ? kQuad * seat.column : seat.column;
      lines_ = own_count(left, seat.column, tiling.span_bits, in_quads_);
    }
    line_number_ = static_cast<unsigned>(outer * sweep.lines.size + line);
    origin_ = origin_.plus(line, sweep.lines.step);
    if (seat.unit >= tiling.units) lines_ = 0;
  }

  __device__ __forceinline__ Walker(const Sweep& sweep, const Tiling& tiling)
      : Walker(sweep, tiling, Seat::of_thread<kAcross>(tiling), tiling.team_bits) {}

  [[nodiscard]] __device__ __forceinline__ const Seat& seat() const { return seat_; }

  [[nodiscard]] __device__ __forceinline__ Team team() const {
    return {{kAcross ? tiling_.span_bits : 0, team_bits_}};
  }

  /// How many of the thread's `kLines` exist.
  [[nodiscard]] __device__ __forceinline__ int lines() const { return lines_; }

  [[nodiscard]] __device__ __forceinline__ Offsets origin_of(int line) const {
    return origin_.plus(std::int64_t{line} * line_gap(), sweep_.lines.step);
  }

  /// A line's place among all, where units are split.
  [[nodiscard]] __device__ __forceinline__ unsigned number_of(int line) const {
    return line_number_ + line * line_gap();
  }

  /// Calls `visit(line)` for each that exists.
  template <class Visit>
  __device__ __forceinline__ void for_each_line(Visit visit) const {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      if (line < lines_) visit(line);
    }
  }

  /// Returns when the prior kernel has ended, and lets the next begin.
  __device__ __forceinline__ void start() const {
    if (blockIdx.x < tiling_.early_blocks) prefetch(locate(seat_.split));
    wait_for_prior_kernel();
    admit_next_kernel();
  }

  /// Calls `visit(tile)` for each tile of the thread's split, loaded.
  template <class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
#pragma unroll 1
    for (unsigned number = seat_.split; number < tiling_.tiles; number += tiling_.splits) {
      auto tile = locate<true>(number);
      tile.load(sweep_.x.data, sweep_.x.dtype, in_x(tile));
      visit(tile);
    }
  }

  /// The tile that many elements on. This is safe before the prior kernel has ended.
  template <class AnyTile>
  __device__ __forceinline__ void prefetch(const AnyTile& tile, std::int64_t further = 0) const {
    Placement place = in_x(tile);
    place.first += further;
    tile.prefetch(sweep_.x.data, sweep_.x.dtype, place);
  }

  template <class AnyTile>
  [[nodiscard]] __device__ __forceinline__ Placement in_x(const AnyTile& tile) const {
    return {tile.first.x, sweep_.run.step.x, sweep_.lines.step.x};
  }

  template <class AnyTile>
  __device__ __forceinline__ void store(AnyTile& tile) const {
    tile.store(sweep_.y.data, sweep_.y.dtype,
               {tile.first.y, sweep_.run.step.y, sweep_.lines.step.y});
  }

  /// A tile past the end of the run is empty. Only a loop over the tiles goes beyond the first run.
  template <bool kInLoop = false>
  [[nodiscard]] __device__ __forceinline__ auto locate(unsigned number) const {
    const bool is_first = number == seat_.split;
    Offsets origin = origin_;
    if (kInLoop && !kPlain && sweep_.segments.rank > 0) [[unlikely]] {
      origin = sweep_.segments.at(number % tiling_.segments, origin);
      number /= tiling_.segments;
    }
    Tile<kQuads, kAcross, kPlain, kInLoop> tile;
    tile.team = 1 << team_bits_;
    tile.span = 1 << tiling_.span_bits;
    const int width = tile.kLength * tile.team;
    int left = number < tiling_.tiles_in_run ? tiling_.last_width : 0;
    if (number + 1 < tiling_.tiles_in_run) left = width;
    const bool run_in_quads = !kAcross && (kPlain || (tiling_.aligned && left % kQuad == 0));
    tile.is_first = is_first;
    tile.lines = lines_;
    tile.length = lines_ > 0 ? own_count(left, seat_.member, team_bits_, run_in_quads) : 0;
    tile.in_quads = kAcross ? in_quads_ : run_in_quads;
    const int place = (run_in_quads ? kQuad : 1) * seat_.member;
    tile.first = origin.plus(std::int64_t{number} * width + place, sweep_.run.step);
    return tile;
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
  int team_bits_;
  Offsets origin_;        // Of the thread's first line.
  unsigned line_number_;  // Its place among all lines. It fits where units are split.
  int lines_ = 1;
  bool in_quads_ = false;
};

template <Form kForm>
using WalkerOf = Walker<traits_of(kForm).quads, traits_of(kForm).across, traits_of(kForm).plain>;

}  // namespace logitkit::cuda
