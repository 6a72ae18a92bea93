#pragma once

// A square tile of a transposition, in shared memory. Its *rows* are contiguous in the
// source, and its columns in the target.

#include "ops/array/cuda/values.cuh"

namespace logitkit::arrays::gpu {

struct Transposition {
  Axis down;    ///< From row to row.
  Axis across;  ///< Along a row.
  Walk outer;
  bool is_mirror = false;

  /// From target to source, with each block on the same elements.
  [[nodiscard]] Transposition mirror() const {
    Transposition back{across, down, outer, true};
    back.outer.origin = outer.origin.backward();
    for (Axis* axis : {&back.down, &back.across}) axis->step = axis->step.backward();
    for (Axis& axis : back.outer.axes) axis.step = axis.step.backward();
    return back;
  }
};

LOGITKIT_RULE constexpr int tile_side(int element_bytes) {
  if (element_bytes == 1) return 128;
  return element_bytes == 8 ? 32 : 64;
}

/// With a `kSkew`, the tile also holds so many rows before its own, and each column is written from
/// the start of a sector: memory is slow to join the parts that two blocks write.
template <class Bits, int kGroup, int kSkew = 0>
class Tile {
 public:
  static constexpr int kSide = tile_side(sizeof(Bits));
  static constexpr int kLanes = kSide / kGroup;     // Threads along a line.
  static constexpr int kLines = kThreads / kLanes;  // That a block takes at once.
  static constexpr int kTurns = kSide / kLines;
  static constexpr int kPerBank = greater<int>(4 / sizeof(Bits), 1);
  using Word = std::conditional_t<kGroup == 1, Bits, uint4>;

  __device__ __forceinline__ explicit Tile(const Transposition& job) : job_(job) {
    unsigned block = blockIdx.x;
    const auto place = [&](const Axis& axis, int& size, int skew) {
      const auto tiles = static_cast<unsigned>(divide_up<std::uint64_t>(axis.size + skew, kSide));
      const std::int64_t first = std::int64_t{block % tiles} * kSide;
      block /= tiles;
      size = static_cast<int>(lesser<std::int64_t>(axis.size - first, kSide));
      corner_ = corner_.plus(first, axis.step);
      if (skew > 0) has_rows_before_ = first > 0;
    };
    if (!job.is_mirror) place(job.down, rows_, kSkew);
    place(job.across, columns_, 0);
    if (job.is_mirror) place(job.down, rows_, kSkew);
    corner_ = job.outer.at(block, corner_.plus(1, job.outer.origin));
  }

  __device__ __forceinline__ void fill(void* shared) const {
    constexpr int kAtOnce = lesser(kTurns, 16);
    const Track track =
        track_of(corner_.from, job_.across.step.from, job_.down.step.from, columns_, rows_);
    follow_prior_kernel();
    constexpr int kEarlyTurns = divide_up(kSkew, kLines);
    Word early[greater(kEarlyTurns, 1)];  // NOLINT(misc-const-correctness): if skewed.
    if constexpr (kSkew > 0) {
      track_of(corner_.from - kSkew * job_.down.step.from, job_.across.step.from,
               job_.down.step.from, has_rows_before_ ? columns_ : 0, kSkew + lesser(rows_, 0))
          .load(early);
    }
#pragma unroll 1
    for (int first = 0; first < kTurns; first += kAtOnce) {
      Word words[kAtOnce];
      track.after(first).load(words);
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        reinterpret_cast<Word&>(at(shared, line(first + turn), lane())) = words[turn];
      }
    }
#pragma unroll
    for (int turn = 0; turn < kEarlyTurns; ++turn) {
      reinterpret_cast<Word&>(at(shared, kSide + line(turn), lane())) = early[turn];
    }
  }

  /// After a barrier.
  __device__ __forceinline__ void drain(void* shared) const {
    const Track track = target();
#pragma unroll 4
    for (int turn = 0; turn < track.turns; ++turn) {
      const std::int64_t to = track.after(turn).first;
      if constexpr (kSkew == 0) {
        element_at<Word>(to) = word(shared, turn);
      } else {
        const auto back = static_cast<int>(
            ((to - lane() * job_.down.step.to) & (kSectorBytes - 1)) / sizeof(Bits));
        const int row = lane() - back;
        if (row >= rows_ || (row < 0 && !has_rows_before_)) continue;
        element_at<Bits>(to - back * job_.down.step.to) =
            at(shared, row < 0 ? row + kSide + kSkew : row, line(turn));
      }
    }
  }

  /// Where the thread's words go.
  [[nodiscard]] __device__ __forceinline__ Track target() const {
    return track_of(corner_.to, job_.down.step.to, job_.across.step.to, kSkew > 0 ? kSide : rows_,
                    columns_);
  }

  static __device__ __forceinline__ Word word(void* shared, int turn) {
    // Items are packed by shifts: an array of bytes would go to local memory.
    using Part = std::conditional_t<kGroup == 1, Bits, decltype(Bits{} + 0U)>;
    constexpr int kEach = kGroup == 1 ? 1 : kPerBank;
    Group<Part, kGroup / kEach> parts{};
#pragma unroll
    for (int item = 0; item < kGroup; ++item) {
      parts.items[item / kEach] |= Part{at(shared, lane() + item, line(turn))}
                                   << sizeof(Bits) * 8 * (item % kEach);
    }
    return reinterpret<Word>(parts);
  }

 private:
  static __device__ __forceinline__ int lane() { return threadIdx.x % kLanes * kGroup; }
  static __device__ __forceinline__ int line(int turn) {
    return threadIdx.x / kLanes + turn * kLines;
  }

  static __device__ __forceinline__ Track track_of(std::int64_t corner, std::int64_t along,
                                                   std::int64_t between, int length, int lines) {
    return {corner + lane() * along + line(0) * between, kLines * between,
            lane() < length ? (lines - line(0) + kLines - 1) / kLines : 0};
  }

  /// Rows are swizzled by whole words, which puts a column's readers in different banks.
  static __device__ __forceinline__ Bits& at(void* shared, unsigned row, unsigned column) {
    constexpr unsigned kUnit = greater(kGroup, kPerBank);
    return static_cast<Bits*>(shared)[row * kSide + (column ^ row / kGroup * kUnit % kSide)];
  }

  const Transposition& job_;
  Steps corner_;
  int rows_ = 0;
  int columns_ = 0;
  bool has_rows_before_ = false;
};

}  // namespace logitkit::arrays::gpu
