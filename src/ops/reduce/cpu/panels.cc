#include "ops/reduce/cpu/panels.h"

#include <algorithm>
#include <bit>

#include "core/dispatch.h"

namespace logitkit::cpu {
namespace {

/// The axis along a panel's rows.
const Axis& along_rows(const Sweep& sweep) { return sweep.across ? sweep.lines : sweep.run; }
/// The axis from row to row.
const Axis& between_rows(const Sweep& sweep) { return sweep.across ? sweep.run : sweep.lines; }

bool is_contiguous(const Sweep& sweep, std::int64_t Offsets::* member) {
  return along_rows(sweep).size <= 1 || along_rows(sweep).step.*member == 1;
}

bool has_strided_y(const Sweep& sweep) {
  return sweep.y.data != nullptr && !is_contiguous(sweep, &Offsets::y);
}

template <class Bits>
void gather(const Panel& panel, std::int64_t stride, void* to) {
  for (std::int64_t row = 0; row < panel.rows; ++row) {
    const Bits* const from = static_cast<const Bits*>(panel.x) + row * panel.x_step;
    Bits* const copy = static_cast<Bits*>(to) + row * panel.width;
    for (int at = 0; at < panel.width; ++at) copy[at] = from[at * stride];
  }
}

}  // namespace

Panels::Panels(const Sweep& sweep, Use use) : sweep(sweep), kernels(sweep_kernels()) {
  // Rows that are read twice, or copied, stay in L1. Other panels stream better if they are large.
  constexpr std::int64_t kMostVectors = 512;  // A fold of more would stray from pairwise.
  constexpr std::int64_t kMostRows = 64;
  const bool is_reread =
      use == Use::kFoldAgain || !is_contiguous(sweep, &Offsets::x) || has_strided_y(sweep);
  const std::int64_t area = is_reread && !sweep.across ? 4096 : 65536;
  const std::int64_t widest = use == Use::kMap ? area : kMostVectors * kernels.lanes;
  const std::int64_t longest = sweep.across ? kMostRows : widest;
  most_length = static_cast<int>(std::clamp<std::int64_t>(sweep.run.size, 1, longest));
  const std::uint64_t fit = std::clamp<std::int64_t>(area / most_length, 1, 2048);
  most_lines = static_cast<int>(std::min<std::uint64_t>(std::bit_floor(fit), sweep.lines.size));
  units_in_lines_ = divide_up<std::int64_t>(sweep.lines.size, most_lines);
  units = units_in_lines_ * sweep.outer.count();
  segments_ = sweep.segments.count();
  chunks =
      segments_ * greater<std::int64_t>(divide_up<std::int64_t>(sweep.run.size, most_length), 1);
}

Unit Panels::unit(std::int64_t number) const {
  const std::int64_t outer = sweep.outer.rank > 0 ? number / units_in_lines_ : 0;
  const std::int64_t first = (number - outer * units_in_lines_) * most_lines;
  return {sweep.outer.at(outer, {}).plus(first, sweep.lines.step),
          static_cast<int>(lesser<std::int64_t>(sweep.lines.size - first, most_lines))};
}

Chunk Panels::chunk(const Unit& unit, std::int64_t number) const {
  const std::int64_t stretch = sweep.segments.rank > 0 ? number / segments_ : number;
  const std::int64_t segment = number - stretch * segments_;
  const std::int64_t first = stretch * most_length;
  const auto length = static_cast<int>(lesser<std::int64_t>(sweep.run.size - first, most_length));
  const bool ends_run = first + length == sweep.run.size;
  return {.origin = sweep.segments.at(segment, unit.origin).plus(first, sweep.run.step),
          .lines = unit.lines,
          .length = length,
          .to_next = ends_run ? unit.lines * sweep.lines.step.x - first * sweep.run.step.x
                              : length * sweep.run.step.x};
}

std::int64_t Panels::task_size(std::int64_t chunks_each) const {
  constexpr std::int64_t kTaskElements = 65536;
  return divide_up(kTaskElements, chunks_each * area());
}

Stage::Stage(const Panels& panels, bool needs_floats) : panels_(panels) {
  const Sweep& sweep = panels.sweep;
  const bool copies_x = !is_contiguous(sweep, &Offsets::x);
  const bool copies_y = needs_floats ? !writes_floats_in_place(sweep) : has_strided_y(sweep);
  const std::size_t lines = panels.padded_lines();
  const std::size_t area = panels.area();
  memory_ = std::make_unique_for_overwrite<float[]>(2 * lines + (copies_x ? area : 0) +
                                                    (copies_y ? area : 0));
  shifts = memory_.get();
  totals = shifts + lines;
  std::fill_n(shifts, lines, sweep.shift.constant);
  std::fill_n(totals, lines, sweep.total.constant);
  if (copies_x) x_ = totals + lines;
  if (copies_y) y_ = totals + lines + (copies_x ? area : 0);
}

DType Stage::written_type(const Sweep& sweep) {
  return has_strided_y(sweep) ? DType::kFloat32 : sweep.y.dtype;
}

bool Stage::writes_floats_in_place(const Sweep& sweep) {
  return sweep.y.data != nullptr && sweep.y.dtype == DType::kFloat32 && !has_strided_y(sweep);
}

void Stage::read_lines(const Operand& operand, std::int64_t Offsets::* member, const Unit& unit,
                       float* to) const {
  if (operand.data == nullptr) return;
  const std::int64_t stride = panels_.sweep.lines.step.*member;
  dispatch_float(operand.dtype, [&]<class T>(std::type_identity<T>) {
    const T* const from = static_cast<const T*>(operand.data) + unit.origin.*member;
    for (int line = 0; line < unit.lines; ++line) to[line] = widen(from[line * stride]);
  });
}

void Stage::read_shifts(const Unit& unit) const {
  read_lines(panels_.sweep.shift, &Offsets::shift, unit, shifts);
}

void Stage::read_totals(const Unit& unit) const {
  read_lines(panels_.sweep.total, &Offsets::total, unit, totals);
}

Panel Stage::open(const Chunk& chunk, bool reads_x) const {
  const Sweep& sweep = panels_.sweep;
  const Offsets& step = between_rows(sweep).step;
  const bool fetches_y = sweep.y.data != nullptr && y_ == nullptr && panels_.units_stay_cached();
  Panel panel{.x = sweep.x.at(chunk.origin.x),
              .x_step = step.x,
              .y = sweep.y.at(chunk.origin.y),
              .y_step = step.y,
              .rows = sweep.across ? chunk.length : chunk.lines,
              .width = sweep.across ? chunk.lines : chunk.length,
              .to_next = chunk.to_next,
              .y_bytes = fetches_y ? size_of(sweep.y.dtype) : 0};
  if (x_ != nullptr && reads_x) {
    dispatch_float(sweep.x.dtype, [&]<class T>(std::type_identity<T>) {
      gather<T>(panel, along_rows(sweep).step.x, x_);
    });
    panel.x = x_;
    panel.x_step = panel.width;
    panel.to_next = 0;
  }
  if (y_ != nullptr) {
    panel.y = y_;
    panel.y_step = panel.width;
  }
  return panel;
}

void Stage::close(const Chunk& chunk, const Panel& panel) const {
  const Sweep& sweep = panels_.sweep;
  if (y_ == nullptr || sweep.y.data == nullptr) return;
  for (int row = 0; row < panel.rows; ++row) {
    panels_.kernels.write(y_ + row * panel.y_step, panel.width,
                          sweep.y.at(chunk.origin.y + row * between_rows(sweep).step.y),
                          sweep.y.dtype, along_rows(sweep).step.y);
  }
}

}  // namespace logitkit::cpu
