// The ops that write a single 1 in each line.

#include <algorithm>
#include <bitset>

#include "logitkit/array.h"
#include "logitkit/reduce.h"
#include "math/convert.h"
#include "ops/array/call.h"

namespace logitkit::arrays {
namespace {

using AxisSet = std::bitset<kMaxRank>;

/// `places` has the rank of `out`. Along the axes `within` a line, its sizes are not read.
void mark(const Call& call, const View& places, const MutableView& out, AxisSet within) {
  constexpr bool kTrue = true;
  Marks marks{.lines = Walk::between(places, out),
              .line = {},
              .one = converted_bits(view(&kTrue, {}), out.dtype)};
  for (int axis = out.rank() - 1; axis >= 0; --axis) {
    if (within[axis]) {
      marks.line.append({out.shape[axis], {.to = step_of(out, axis)}});
    } else {
      marks.lines.add({out.shape[axis], {.from = step_of(places, axis), .to = step_of(out, axis)}});
    }
  }
  marks.lines.fold();
  marks.line.fold();
  call.engine.mark(call.context, marks);
}

/// Takes a few lines at a time, so that their places need little memory however short they are.
class MaxMarker {
 public:
  MaxMarker(const Call& call, const View& x, const IsMaxOptions& options, AxisSet within)
      : call_(call),
        options_(options),
        within_(within),
        has_argmax_(widens_to_f32(x.dtype)),
        line_bytes_(has_argmax_ ? sizeof(std::int64_t) : sizeof(Best)),
        most_lines_(std::min(count_of(shape_of_places(x)), kScratchBytes / line_bytes_)),
        scratch_(call.engine.scratch(call.context, most_lines_ * line_bytes_)) {}

  // NOLINTNEXTLINE(misc-no-recursion): once an axis at most.
  void run(const View& x, const MutableView& out) const {
    const Dims shape = shape_of_places(x);
    const std::int64_t lines = count_of(shape);
    if (lines <= most_lines_) {
      mark(call_, has_argmax_ ? by_argmax(x, shape) : by_keys(x, shape), out, within_);
      return;
    }
    const auto reach = [&](int axis) { return shape[axis] > 1 ? std::abs(x.strides[axis]) : -1; };
    const int axis = std::ranges::max(std::views::iota(0, x.rank()), {}, reach);
    const std::int64_t step = std::max<std::int64_t>(most_lines_ / (lines / shape[axis]), 1);
    for (std::int64_t first = 0; first < shape[axis]; first += step) {
      const std::int64_t size = std::min(step, shape[axis] - first);
      run(sliced(x, axis, first, size), sliced(out, axis, first, size));
    }
  }

 private:
  [[nodiscard]] std::int64_t count_of(const Dims& shape) const {
    return check_count(call_, "x", shape);
  }

  [[nodiscard]] Dims shape_of_places(const View& x) const {
    Dims shape = x.shape;
    for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = within_[axis] ? 1 : shape[axis];
    return shape;
  }

  [[nodiscard]] View by_argmax(const View& x, const Dims& shape) const {
    const MutableView places(scratch_.get(), DType::kInt64, shape, x.device);
    argmax(call_.context, x, places, {.axes = options_.axes, .keep_dims = true});
    return places;
  }

  [[nodiscard]] View by_keys(const View& x, const Dims& shape) const {
    call_.fill({scratch_.get(), DType::kUInt64, {2 * count_of(shape)}, x.device}, UINT64_MAX);
    View places(&static_cast<Best*>(scratch_.get())->place, DType::kInt64, shape, x.device);
    Walk walk = Walk::between(x, x);
    walk.origin.from = address_of(scratch_.get());
    std::int64_t line_size = 1;
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      walk.add({x.shape[axis],
                {.from = within_[axis] ? 0 : places.strides[axis] * line_bytes_,
                 .to = step_of(x, axis),
                 .index = within_[axis] ? line_size : 0}});
      if (within_[axis]) line_size *= x.shape[axis];
    }
    walk.fold();
    places.dtype = call_.engine.find_max(call_.context, walk, line_size);
    for (int axis = 0; axis < x.rank(); ++axis) {
      places.strides[axis] *= line_bytes_ / size_of(places.dtype);
    }
    return places;
  }

  const Call& call_;
  const IsMaxOptions& options_;
  AxisSet within_;
  bool has_argmax_;
  std::int64_t line_bytes_;
  std::int64_t most_lines_;
  std::shared_ptr<void> scratch_;
};

}  // namespace
}  // namespace logitkit::arrays

namespace logitkit {

using namespace arrays;

void is_max(const Context& context, const View& x, const Output& out, const IsMaxOptions& options) {
  const Call call("is_max", context);
  call.input("x", x);
  const AxisSet within = axis_set(call, options.axes, "x", x.shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    call.value(x.shape[axis] > 0 || !within[axis], "x must not be empty along axis ", axis,
               ", got shape ", x.shape);
  }
  const MutableView result = call.result(out, x.shape, x.dtype);
  call.apart_or_over(result, "x", x);
  if (!is_empty(x)) MaxMarker(call, x, options, within).run(x, result);
}

void one_hot(const Context& context, const View& indices, std::int64_t depth, const Output& out,
             const OneHotOptions& options) {
  const Call call("one_hot", context);
  call.indices("indices", indices);
  call.value(depth >= 0, "depth must not be negative, got ", depth);
  const int axis = call.new_axis(options.axis, indices.shape);
  const MutableView result =
      call.result(out, spliced(indices.shape, axis, 0, {depth}), DType::kFloat32);
  call.apart("out", result, "indices", indices);
  if (is_empty(result)) return;
  const Placed placed = call.place(indices);
  mark(call, with_new_axis(placed.view, axis), result, AxisSet().set(axis));
}

}  // namespace logitkit
