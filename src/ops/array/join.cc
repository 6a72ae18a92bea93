// The ops that put many arrays into one, or take one apart.

#include <algorithm>
#include <utility>
#include <vector>

#include "core/overlap.h"
#include "logitkit/array.h"
#include "ops/array/call.h"

namespace logitkit::arrays {
namespace {

/// Takes the walk `part(array)` into `out` for each array in turn.
template <class Part>
void move_into(const Call& call, std::span<const View> arrays, const MutableView& out, Part part) {
  std::vector<Walk> walks;
  walks.reserve(arrays.size());
  for (std::size_t place = 0; place < arrays.size(); ++place) {
    if (!are_apart(out, arrays[place])) {
      call.apart("out", out, item_name("arrays", place), arrays[place]);
    }
    if (!is_empty(arrays[place])) walks.push_back(part(arrays[place]));
  }
  if (!walks.empty()) call.engine.move(call.context, walks);
}

/// Concatenates the arrays as `lifted` shows them.
template <class Lift>
void join(const Call& call, std::span<const View> arrays, DType dtype, const Output& output,
          int axis, Lift lifted) {
  Dims shape = lifted(arrays[0]).shape;
  std::int64_t total = 0;
  for (std::size_t place = 0; place < arrays.size(); ++place) {
    const Dims own = lifted(arrays[place]).shape;
    call.value(own.rank() == shape.rank(), "arrays[", place,
               "] must have as many axes as arrays[0], which has shape ", arrays[0].shape, ", got ",
               arrays[place].shape);
    shape[axis] = own[axis];
    call.value(std::ranges::equal(own, shape), "arrays[", place,
               "] must match the shape of arrays[0], ", arrays[0].shape, ", except along axis ",
               axis, ", got ", arrays[place].shape);
    call.value(!__builtin_add_overflow(total, own[axis], &total),
               "arrays must have sizes whose sum fits in 64 bits along axis ", axis);
  }
  shape[axis] = total;
  const MutableView out = call.result(output, shape, dtype);
  std::int64_t first = 0;
  move_into(call, arrays, out, [&](const View& array) {
    const View piece = lifted(array);
    const std::int64_t size = piece.shape[axis];
    return walk_of(piece, sliced(out, axis, std::exchange(first, first + size), size));
  });
}

/// With new axes in front, as it takes to reach a rank.
auto to_rank(int rank) {
  return [rank](View view) {
    while (view.rank() < rank) view = with_new_axis(view, 0);
    return view;
  };
}

/// The slices of an array, in C order over the axes as they are listed.
struct Slices {
  View first;
  Axes steps;
  std::int64_t count = 0;

  Slices(const Call& call, const View& x, const Dims& axes) : first(x) {
    constexpr double kMost = 1 << 24;  // Each is an array to make, and to list.
    call.input("x", x);
    const auto named = axis_set(call, axes, "x", x.shape);
    double product = 1;
    for (int item = axes.rank() - 1; item >= 0; --item) {
      const int axis = axis_place(call, axes[item], "x", x.shape);
      steps.append({x.shape[axis], {.from = step_of(x, axis)}});
      product *= static_cast<double>(x.shape[axis]);
    }
    call.value(product <= kMost, "x must have at most 2^24 slices, got shape ", x.shape);
    count = static_cast<std::int64_t>(product);
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      if (!named[axis]) continue;
      first.shape = spliced(first.shape, axis, 1, {});
      first.strides = spliced(first.strides, axis, 1, {});
    }
  }

  void move_to(const Call& call, std::span<const MutableView> out) const {
    if (out.empty() || is_empty(first)) return;
    std::vector<Walk> walks;
    walks.reserve(out.size());
    for (std::int64_t place = 0; place < count; ++place) {
      Walk& walk = walks.emplace_back(walk_of(first, out[place]));
      walk.origin = steps.at(place, walk.origin);
    }
    call.engine.move(call.context, walks);
  }
};

}  // namespace
}  // namespace logitkit::arrays

namespace logitkit {

using namespace arrays;

void concatenate(const Context& context, std::span<const View> arrays, const Output& out,
                 const AxisOptions& options) {
  const Call call("concatenate", context);
  const DType dtype = call.inputs(arrays, out);
  call.value(arrays[0].rank() > 0, "arrays must have at least one axis, got shape []: stack them");
  join(call, arrays, dtype, out, axis_place(call, options.axis, "arrays[0]", arrays[0].shape),
       std::identity());
}

void stack(const Context& context, std::span<const View> arrays, const Output& out,
           const AxisOptions& options) {
  const Call call("stack", context);
  const DType dtype = call.inputs(arrays, out);
  call.of_one_shape(arrays);
  const int axis = call.new_axis(options.axis, arrays[0].shape);
  join(call, arrays, dtype, out, axis, [&](const View& view) { return with_new_axis(view, axis); });
}

void vstack(const Context& context, std::span<const View> arrays, const Output& out) {
  const Call call("vstack", context);
  join(call, arrays, call.inputs(arrays, out), out, 0, to_rank(2));
}

void hstack(const Context& context, std::span<const View> arrays, const Output& out) {
  const Call call("hstack", context);
  const DType dtype = call.inputs(arrays, out);
  join(call, arrays, dtype, out, arrays[0].rank() > 1 ? 1 : 0, to_rank(1));
}

void flatten(const Context& context, std::span<const View> arrays, const Output& out,
             const FlattenOptions& options) {
  const Call call("flatten", context);
  const DType dtype = call.inputs(arrays, out);
  std::int64_t total = 0;
  for (const View& array : arrays) {
    total += check_count(call, "arrays", array.shape);
    check_count(call, "out", {total});
  }
  std::int64_t size = total;
  if (options.offset) {
    const auto* given = std::get_if<MutableView>(&out);
    call.value(given != nullptr, "offset must come with out, got none");
    call.value(given->rank() == 1, "out must be a vector, got shape ", given->shape);
    size = given->shape[0];
    call.value(*options.offset >= 0 && *options.offset <= size - total,
               "offset must leave room for ", total, " elements in out, which has ", size, ", got ",
               *options.offset);
  }
  const MutableView whole = call.result(out, {size}, dtype);
  const MutableView vector = sliced(whole, 0, options.offset.value_or(0), total);
  std::int64_t first = 0;
  move_into(call, arrays, vector, [&](const View& array) {
    Walk walk = Walk::between(array, sliced(vector, 0, first, 1));
    for (int turn = 0; turn < array.rank(); ++turn) {
      const int axis = options.order == Order::kC ? array.rank() - 1 - turn : turn;
      walk.append({array.shape[axis],
                   {.from = step_of(array, axis), .to = walk.count() * step_of(vector, 0)}});
    }
    first += walk.count();
    walk.fold();
    return walk;
  });
}

void unstack(const Context& context, const View& x, std::span<const MutableView> out,
             const UnstackOptions& options) {
  const Call call("unstack", context);
  const Slices slices(call, x, options.axes);
  call.value(std::ssize(out) == slices.count, "out must hold ", slices.count,
             " arrays, one a slice, got ", out.size());
  call.all_written("out", out);
  for (std::size_t place = 0; place < out.size(); ++place) {
    const std::string name = item_name("out", place);
    call.shape(name, out[place], slices.first.shape);
    call.apart(name, out[place], "x", x);
  }
  slices.move_to(call, out);
}

void unstack(const Context& context, const View& x, const NewArray& out,
             const UnstackOptions& options) {
  const Call call("unstack", context);
  const Slices slices(call, x, options.axes);
  const Output output = out;
  std::vector<MutableView> made;
  made.reserve(slices.count);
  while (std::ssize(made) < slices.count) {
    made.push_back(call.result(output, slices.first.shape, x.dtype));
  }
  slices.move_to(call, made);
}

}  // namespace logitkit
