// The ops that copy one array: as it is, again and again, or by indices.

#include <algorithm>
#include <utility>

#include "logitkit/array.h"
#include "ops/array/call.h"

namespace logitkit::arrays {
namespace {

std::int64_t product(const Call& call, std::string_view name, std::int64_t size,
                     std::int64_t times) {
  call.value(times >= 0, name, " must not be negative, got ", times);
  std::int64_t result = 0;
  call.value(!__builtin_mul_overflow(size, times, &result), name,
             " must give a size that fits in 64 bits, got ", times, " times ", size);
  return result;
}

/// An array as a series of slices: along one axis, or element by element in C order.
class Series {
 public:
  Series(const Call& call, const View& x, const PickOptions& options)
      : call_(call), x_(x), status_(options.status) {
    lookup.size = call.input("x", x);
    call.status_apart(status_, "x", x);
    // As in NumPy, a scalar passes for a vector.
    if (!options.axis || x.rank() == 0) {
      if (options.axis) axis_place(call, *options.axis, "x", {1});
      width_ = x.rank();
      lookup.source = in_c_order(x);
      return;
    }
    axis = axis_place(call, *options.axis, "x", x.shape);
    lookup.size = x.shape[axis];
    lookup.source.append({lookup.size, {.from = step_of(x, axis)}});
  }

  /// The array "out", which has the axes `picked` in place of the series.
  [[nodiscard]] MutableView result(const Output& output, const Dims& picked) const {
    call_.value(x_.rank() - width_ + picked.rank() <= kMaxRank,
                "out must have rank at most 8, got x of shape ", x_.shape, " and indices of shape ",
                picked);
    const MutableView out = call_.result(output, spliced(x_.shape, axis, width_, picked), x_.dtype);
    call_.apart("out", out, "x", x_);
    call_.status_apart(status_, "out", out);
    return out;
  }

  /// From the first slice of `x` to the first of `out`.
  [[nodiscard]] Walk slice(const View& out) const {
    Walk walk = Walk::between(x_, out);
    for (int own = x_.rank() - 1; own >= 0; --own) {
      if (own >= axis && own < axis + width_) continue;
      const int theirs = own < axis ? own : own + out.rank() - x_.rank();
      walk.add({x_.shape[own], {.from = step_of(x_, own), .to = step_of(out, theirs)}});
    }
    return walk;
  }

  Lookup lookup;
  int axis = 0;

 private:
  const Call& call_;
  const View& x_;
  const std::optional<MutableView>& status_;
  int width_ = 1;  ///< How many axes of `x` it runs through.
};

/// The sum of host counts.
std::int64_t total_of(const Call& call, const Column& counts, std::int64_t size) {
  std::int64_t total = 0;
  for (std::int64_t place = 0; place < size; ++place) {
    const std::int64_t count = counts.integer(place);
    call.value(count >= 0, "repeats must not be negative, got ", count);
    call.value(!__builtin_add_overflow(total, count, &total),
               "repeats must have a sum that fits in 64 bits");
  }
  return total;
}

}  // namespace
}  // namespace logitkit::arrays

namespace logitkit {

using namespace arrays;

void cast(const Context& context, const View& x, const Output& out) {
  const Call call("cast", context);
  call.input("x", x);
  const MutableView result = call.result(out, x.shape, x.dtype);
  call.apart_or_over(result, "x", x);
  if (!is_empty(x) && !is_same_array(result, x)) call.move(walk_of(x, result));
}

void tile(const Context& context, const View& x, const Dims& reps, const Output& out) {
  const Call call("tile", context);
  call.input("x", x);
  View source = x;
  Dims times = reps;
  while (times.rank() < x.rank()) times = spliced(times, 0, 0, {1});
  while (source.rank() < times.rank()) source = with_new_axis(source, 0);
  Dims shape = source.shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    shape[axis] = product(call, "reps", shape[axis], times[axis]);
  }
  const MutableView result = call.result(out, shape, x.dtype);
  call.apart("out", result, "x", x);
  if (is_empty(result)) return;
  Walk walk = unfolded_walk(source, result);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    walk.add({times[axis], {.to = source.shape[axis] * step_of(result, axis)}});
  }
  walk.fold();
  call.move(walk);
}

void take(const Context& context, const View& x, const View& indices, const Output& out,
          const PickOptions& options) {
  const Call call("take", context);
  Series series(call, x, options);
  call.indices("indices", indices);
  call.status_apart(options.status, "indices", indices);
  const IndexRange range{.least = -series.lookup.size, .most = series.lookup.size - 1};
  call.within("indices", indices, range);
  const MutableView result = series.result(out, indices.shape);
  call.apart("out", result, "indices", indices);
  if (!is_empty(result)) {
    const Placed placed = call.place(indices);
    Walk walk = series.slice(result);
    walk.origin.index = address_of(placed.view.data);
    for (int axis = indices.rank() - 1; axis >= 0; --axis) {
      walk.add({indices.shape[axis],
                {.to = step_of(result, series.axis + axis), .index = step_of(placed.view, axis)}});
    }
    walk.fold();
    series.lookup.dtype = indices.dtype;
    call.engine.pick(context, walk, series.lookup);
  }
  call.report(options.status, indices, range);
}

void repeat(const Context& context, const View& x, std::int64_t repeats, const Output& out,
            const PickOptions& options) {
  const Call call("repeat", context);
  const Series series(call, x, options);
  const MutableView result =
      series.result(out, {product(call, "repeats", series.lookup.size, repeats)});
  if (!is_empty(result)) {
    Walk walk = series.slice(result);
    std::int64_t step = step_of(result, series.axis);
    walk.add({repeats, {.to = step}});
    step *= repeats;
    for (const arrays::Axis& own : series.lookup.source.all()) {
      walk.add({own.size, {.from = own.step.from, .to = std::exchange(step, step * own.size)}});
    }
    walk.fold();
    call.move(walk);
  }
  call.report_ok(options.status);
}

void repeat(const Context& context, const View& x, const View& repeats, const Output& out,
            const PickOptions& options) {
  const Call call("repeat", context);
  const Series series(call, x, options);
  const std::int64_t size = series.lookup.size;
  const std::int64_t given = call.indices("repeats", repeats);
  call.value(repeats.rank() <= 1 && (given == 1 || given == size),
             "repeats must be one count, or one for each of ", size, " slices, got shape ",
             repeats.shape);
  call.status_apart(options.status, "repeats", repeats);
  const bool on_host = !repeats.device.is_cuda();
  if (on_host && given == 1) {
    repeat(context, x, Column::of(repeats).integer(0), out, options);
    return;
  }
  const auto* existing = std::get_if<MutableView>(&out);
  call.value(on_host || existing != nullptr,
             "repeats on a GPU must come with out, whose size the host cannot know; got none");
  const std::int64_t total =
      on_host ? total_of(call, Column::of(repeats), size) : existing->shape[series.axis];
  const MutableView result = series.result(out, {total});
  call.apart("out", result, "repeats", repeats);
  call.report_ok(options.status);
  if (on_host && is_empty(result)) return;

  const Placed placed = call.place(repeats);
  Repetition job{.slice = series.slice(result),
                 .axis = {total, {.to = step_of(result, series.axis)}},
                 .lookup = series.lookup,
                 .counts = Column::of(placed.view),
                 .status = options.status ? Column::of(*options.status) : Column{}};
  if (given == 1) job.counts.stride = 0;

  call.engine.repeat(context, job);
}

}  // namespace logitkit
