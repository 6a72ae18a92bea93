#include "ops/reduce/arguments.h"

#include <algorithm>
#include <span>
#include <vector>

#include "core/shapes.h"
#include "cuda/runtime.h"

namespace logitkit {
namespace {

constexpr std::initializer_list<DType> kHostNumberTypes = {DType::kFloat32,  DType::kFloat16,
                                                           DType::kBFloat16, DType::kFloat64,
                                                           DType::kInt32,    DType::kInt64};

Operand operand_of(const View& view) { return {const_cast<void*>(view.data), view.dtype}; }

/// A host array's elements in C order.
std::vector<float> floats_of(const View& view) {
  Axes axes;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    axes.append({view.shape[axis], {.x = view.strides[axis]}});
  }
  Column column = Column::of(view);
  column.stride = size_of(view.dtype);
  std::vector<float> values(axes.count());
  for (std::int64_t index = 0; index < std::ssize(values); ++index) {
    values[index] = column.real(axes.at(index, {}).x);
  }
  return values;
}

/// The finest of `axes`, unless it is `short_size` or shorter and another is much longer: a stride
/// then costs less than beginning afresh every few elements.
Axis take_finest(Axes& axes, std::int64_t short_size) {
  const std::int64_t finest = axes.axes[0].size;
  const bool is_better = finest <= short_size && axes.axes[axes.longest()].size >= 8 * finest;
  return axes.take(is_better ? axes.longest() : 0);
}

/// Takes one of the axes `between` lines, and picks the direction of the vectors.
void settle_lines(Sweep& sweep, const Axes& between, Device device) {
  constexpr int kFew = 4;  // Too few to fill a vector.
  // A CPU begins afresh for each place on the outer axes, where a GPU's threads simply go on.
  constexpr int kLeastPanel = 64;
  sweep.outer = between;
  sweep.lines = take_finest(
      sweep.outer, device.is_cuda() ? 0 : kLeastPanel / greater<std::int64_t>(sweep.run.size, 1));
  const bool are_closer = coarseness(sweep.lines) < coarseness(sweep.run);
  sweep.across =
      sweep.run.size > 0 && (sweep.run.size <= kFew || (sweep.lines.size >= kFew && are_closer));
}

}  // namespace

SweepBuilder::SweepBuilder(std::string_view op, const Context& context, std::string_view x_name,
                           const View& x)
    : context_(context), check_(op, context.device()), x_name_(x_name), x_(x) {
  check_.array(x_name, x, kFloatTypes);
  check_count(check_, x_name, x.shape);
}

void SweepBuilder::lines_along(const std::optional<Dims>& axes) {
  within_ = axis_set(check_, axes, x_name_, x_.shape);
}

void SweepBuilder::rows() {
  check_.value(x_.rank() > 0, x_name_, " must have at least one axis, got shape []");
  within_.set(x_.rank() - 1);
}

void SweepBuilder::write_elements(std::string_view name, const MutableView& y) {
  check_.output(name, y, kFloatTypes, x_.shape);
  y_.name = name;
  y_.view = y;
  y_.operand = operand_of(y);
  std::ranges::copy(y.strides, y_.strides.begin());
}

void SweepBuilder::write_lines(std::string_view name, const MutableView& total,
                               std::initializer_list<DType> dtypes, bool keeps_axes) {
  check_.output(name, total, dtypes, line_shape(keeps_axes));
  total_.name = name;
  total_.view = total;
  place_by_line(total_, total);
  writes_total_ = true;
}

void SweepBuilder::read_shift(std::string_view name, const PerRow<float>& values) {
  read_lines(shift_, name, values);
}

void SweepBuilder::read_total(std::string_view name, const PerRow<float>& values) {
  read_lines(total_, name, values);
}

Dims SweepBuilder::line_shape(bool keeps_axes) const {
  std::array<std::int64_t, kMaxRank> sizes{};
  std::size_t rank = 0;
  for (int axis = 0; axis < x_.rank(); ++axis) {
    if (keeps_axes || !within_[axis]) sizes[rank++] = within_[axis] ? 1 : x_.shape[axis];
  }
  return Dims(std::span(sizes).first(rank));
}

void SweepBuilder::place_by_line(Placed& placed, const View& view) const {
  placed.operand = operand_of(view);
  for (int axis = 0, own = 0; own < view.rank(); ++axis) {
    if (!within_[axis]) placed.strides[axis] = view.strides[own];
    if (!within_[axis] || view.rank() == x_.rank()) ++own;
  }
}

void SweepBuilder::read_lines(Placed& placed, std::string_view name,
                              const PerRow<float>& values) const {
  placed.name = name;
  placed.operand.constant = values.scalar;
  if (!values.array) return;
  const View& view = *values.array;
  check_.small_array(name, view, view.device.is_cuda() ? kFloatTypes : kHostNumberTypes);
  check_.value(
      view.rank() == 0 || std::ranges::equal(view.shape, line_shape(view.rank() == x_.rank())),
      name, " must be a scalar or one value a row, of shape ", line_shape(false), " or ",
      line_shape(true), ", got ", view.shape);
  const bool is_float = std::ranges::find(kFloatTypes, view.dtype) != kFloatTypes.end();
  if (view.device == context_.device() && is_float) {
    placed.view = view;
    place_by_line(placed, view);
    return;
  }
  if (is_empty(view)) return;
  const auto floats = std::make_shared<std::vector<float>>(floats_of(view));
  placed.operand.constant = floats->front();
  if (floats->size() == 1) return;
  placed.copy = context_.device().is_cuda()
                    ? cuda::upload(context_, std::as_bytes(std::span(*floats)))
                    : std::shared_ptr<const void>(floats, floats->data());
  place_by_line(placed, {placed.copy.get(), DType::kFloat32, view.shape});
}

void SweepBuilder::check_overlaps() const {
  const auto apart = [&](const Placed& output, const Placed& other) {
    if (output.view && other.view) check_.apart(output.name, *output.view, other.name, *other.view);
  };
  if (y_.view && !is_same_array(*y_.view, x_)) check_.apart(y_.name, *y_.view, x_name_, x_);
  apart(y_, shift_);
  apart(y_, total_);
  if (!writes_total_ || !total_.view) return;
  check_.apart(total_.name, *total_.view, x_name_, x_);
  apart(total_, shift_);
}

Axis SweepBuilder::axis_of(int axis) const {
  return {x_.shape[axis],
          {x_.strides[axis], y_.strides[axis], shift_.strides[axis], total_.strides[axis]}};
}

Sweep SweepBuilder::operands() const {
  check_overlaps();
  Sweep sweep;
  sweep.x = operand_of(x_);
  sweep.y = y_.operand;
  sweep.shift = shift_.operand;
  sweep.total = total_.operand;
  return sweep;
}

std::optional<Sweep> SweepBuilder::reduction(bool needs_elements, bool counts_places) const {
  Sweep sweep = operands();
  Axes between;
  std::int64_t length = 1;
  for (int axis = x_.rank() - 1; axis >= 0; --axis) {
    Axis own = axis_of(axis);
    if (!within_[axis]) {
      between.add(own);
      continue;
    }
    check_.value(own.size > 0 || !needs_elements, x_name_,
                 " must not be empty along a reduced axis, got shape ", x_.shape);
    if (is_empty(x_)) {
      length *= lesser<std::int64_t>(own.size, 1);
      continue;
    }
    own.step.index = counts_places ? length : 0;
    length *= own.size;
    sweep.segments.add(own);
  }
  if (is_empty(writes_total_ ? total_.view.value_or(x_) : x_)) return std::nullopt;
  // A GPU pays for a whole sector with each strided element.
  const int short_run = context_.device().is_cuda() ? 4 : 24;
  between.fold();
  sweep.segments.fold();
  sweep.run = length > 0 ? take_finest(sweep.segments, short_run)
                         : Axis{.size = 0, .step = {.x = 1, .y = 1}};
  settle_lines(sweep, between, context_.device());
  return sweep;
}

std::optional<Sweep> SweepBuilder::map() const {
  Sweep sweep = operands();
  if (is_empty(x_)) return std::nullopt;
  Axes axes;
  for (int axis = x_.rank() - 1; axis >= 0; --axis) axes.add(axis_of(axis));
  axes.fold();
  const auto is_within = [](const Axis& axis) {
    return axis.step.shift == 0 && axis.step.total == 0;
  };
  // The places past the rank pass too, and give an axis of size 1.
  sweep.run = axes.take(static_cast<int>(std::ranges::find_if(axes.axes, is_within) - axes.axes));
  settle_lines(sweep, axes, context_.device());
  return sweep;
}

}  // namespace logitkit
