#include "ops/array/cuda/spread.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace logitkit::arrays::gpu {
namespace {

constexpr int kWarp = 32;

/// Moves one item of an order forward.
void promote(std::array<int, kMostAxes>& order, int from, int to) {
  std::rotate(order.begin() + to, order.begin() + from, order.begin() + from + 1);
}

}  // namespace

int group_of(const Walk& walk, int most, Source source, std::int64_t also) {
  if (walk.rank == 0) return 1;
  const auto allowed = [&](std::int64_t Steps::* side, DType dtype, std::int64_t bits) {
    if (walk.axes[0].step.*side != size_of(dtype)) return 1;
    bits |= walk.origin.*side;
    for (const Axis& axis : walk.all().subspan(1)) bits |= axis.step.*side;
    if (bits % kWidestWord == 0) return most;
    return std::min(most, static_cast<int>(bits & -bits) / size_of(dtype));
  };
  const int group = source == Source::kRead ? std::min(allowed(&Steps::from, walk.from_type, also),
                                                       allowed(&Steps::to, walk.to_type, 0))
                                            : allowed(&Steps::to, walk.to_type, also);
  return static_cast<int>(std::gcd(group, walk.axes[0].size));
}

Walk grouped(Walk walk, int group) {
  Axis& run = walk.axes[0];
  run = {run.size / group, Steps{}.plus(group, run.step)};
  if (run.size == 1) walk.take(0);
  return walk;
}

Spreader::Spreader(const Walk& walk, int group, int turns, int loop)
    : group_(group), turns_(turns) {
  const Walk groups = grouped(walk, group);
  rank_ = std::max(groups.rank, 1);
  std::ranges::iota(lane_order_, 0);
  std::ranges::iota(block_order_, 0);
  if (const int crossing = groups.crossing(); crossing != 0) {
    // A warp covers sectors of both arrays, and what is left of a sector stays in L1 for another.
    promote(lane_order_, crossing, 1);
    const int sector = std::max(kSectorBytes / (group * size_of(walk.to_type)), 4);
    const auto spare = static_cast<unsigned>(kThreads / groups.axes[crossing].size);
    first_lanes_ = std::max(groups.axes[0].size <= kWarp ? kWarp : sector,
                            static_cast<int>(std::bit_floor(spare)));
  }
  // Blocks that read the same bytes run together, and find them in L2.
  for (int axis = 1, early = 0; axis < rank_; ++axis) {
    const Steps& step = groups.axes[axis].step;
    if (step.from == 0 && step.index == 0) promote(block_order_, axis, early++);
  }
  if (loop != kAnyAxis) {
    best_ = with_loop(groups, std::max(loop - (walk.rank - groups.rank), 0), true);
    return;
  }
  for (int place = 0; place < rank_; ++place) {
    const Choice choice = with_loop(groups, lane_order_[place], place == rank_ - 1);
    if (choice.blocks < best_.blocks - best_.blocks / 16) best_ = choice;
  }
}

Spreader::Choice Spreader::with_loop(const Walk& groups, int loop, bool is_forced) const {
  Choice choice{.loop = loop, .blocks = 1};
  int threads = 1;
  for (const int axis : std::span(lane_order_).first(rank_)) {
    const std::int64_t size = groups.axes[axis].size;
    const std::int64_t wanted = axis == loop ? divide_up<std::int64_t>(size, turns_) : size;
    const std::int64_t most = axis == 0 ? first_lanes_ : kThreads / threads;
    const std::int64_t tiles = divide_up(wanted, most);
    std::int64_t lanes = divide_up(wanted, tiles);
    if (axis == 0 &&
        (tiles > 1 || (axis == loop && lanes > kWarp))) {  // Keeps each warp's bytes aligned.
      lanes = std::min(round_up<std::int64_t>(lanes, kWarp), most);
    }
    threads *= static_cast<int>(lanes);
    if (axis == loop && threads < kWarp && !is_forced) return {};
    choice.lanes[axis] = static_cast<int>(lanes);
    choice.blocks *= divide_up(wanted, lanes);
  }
  return choice;
}

Spread Spreader::spread(const Walk& walk) const {
  const Walk groups = grouped(walk, group_);
  std::array<int, kMostAxes> between{};
  int threads = 1;
  for (const int axis : std::span(lane_order_).first(rank_)) {
    between[axis] = std::exchange(threads, threads * best_.lanes[axis]);
  }
  Spread spread{.origin = walk.origin,
                .realigned_bytes = 0,
                .threads = static_cast<std::uint16_t>(threads),
                .rank = static_cast<std::uint8_t>(rank_),
                .loop = 0,
                .turns = static_cast<std::uint8_t>(turns_),
                .group = static_cast<std::uint8_t>(group_),
                .from_type = walk.converts() ? walk.from_type : walk.to_type,
                .to_type = walk.to_type,
                .axes = {}};
  for (int place = 0; place < rank_; ++place) {
    const int axis = block_order_[place];
    const int lanes = best_.lanes[axis];
    const std::int64_t size = groups.axes[axis].size;
    const std::int64_t tile = axis == best_.loop ? lanes * turns_ : lanes;
    if (axis == best_.loop) spread.loop = static_cast<std::uint8_t>(place);
    spread.axes[place] = {
        .step = groups.axes[axis].step,
        .tiles = static_cast<std::uint32_t>(divide_up(size, tile)),
        .lanes = static_cast<std::uint16_t>(lanes),
        .last_size = static_cast<std::uint16_t>((size - 1) % tile + 1),
        .per_lane = static_cast<std::uint16_t>(UINT16_MAX / between[axis]),
        .per_span = static_cast<std::uint16_t>(UINT16_MAX / (between[axis] * lanes))};
  }
  return spread;
}

}  // namespace logitkit::arrays::gpu
