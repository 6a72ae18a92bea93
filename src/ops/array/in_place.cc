// The ops that change the arrays they are given: fills and swaps.

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "logitkit/array.h"
#include "math/convert.h"
#include "ops/array/call.h"

namespace logitkit::arrays {
namespace {

/// The bits of a host value, which an integer type must have room for.
std::uint64_t fill_bits(const Call& call, const View& value, DType dtype) {
  const std::uint64_t bits = converted_bits(value, dtype);
  if (is_float(dtype) || dtype == DType::kBool) return bits;
  const auto real = [](const View& number) {
    return std::bit_cast<double>(converted_bits(number, DType::kFloat64));
  };
  // As f64, the greatest 64-bit integer equals the number after it.
  const bool is_just_past =
      is_float(value.dtype) && real(value) == (dtype == DType::kInt64 ? 0x1p63 : 0x1p64);
  call.value(std::trunc(real(value)) == real({&bits, dtype, {}}) && !is_just_past,
             "value must fit in ", name_of(dtype), ", got ", real(value));
  return bits;
}

/// Fills where `sign` (column - row - diagonal) >= 0.
void fill_triangle(const Call& call, const MutableView& x, const View& value, std::int64_t diagonal,
                   int sign) {
  call.written("x", x);
  call.value(x.rank() >= 2, "x must have at least two axes, got shape ", x.shape);
  call.small_array("value", value, {value.dtype});
  call.shape("value", value, {});
  Fill fill{.walk = Walk::between(x, x)};
  if (!value.device.is_cuda()) fill.bits = fill_bits(call, value, x.dtype);
  if (is_empty(x)) return;
  std::shared_ptr<void> copy;  // In the type of `x`, and safe from the fill if it lies there.
  if (value.device.is_cuda()) {
    copy = call.engine.scratch(call.context, sizeof(fill.bits));
    call.move(walk_of(value, {copy.get(), x.dtype, {}}));
    fill.value = copy.get();
  }
  const int last = x.rank() - 1;
  fill.walk.origin.index = -sign * std::clamp(diagonal, -x.shape[last - 1], x.shape[last]);
  for (int axis = last; axis >= 0; --axis) {
    Steps step{.to = step_of(x, axis)};
    if (axis >= last - 1) step.index = axis == last ? sign : -sign;
    fill.walk.add({x.shape[axis], step});
  }
  fill.walk.fold();
  call.engine.fill(call.context, fill);
}

/// Pairs the elements of two arrays in C order, if one set of axes can describe both.
std::optional<Walk> paired(const View& a, const View& b) {
  Walk walk = Walk::between(a, b);
  Axes own = in_c_order(a);
  Axes other = in_c_order(b);
  while (own.rank > 0) {
    const std::int64_t size = std::min(own.axes[0].size, other.axes[0].size);
    walk.add({size, {.from = own.axes[0].step.from, .to = other.axes[0].step.from}});
    for (Axes* axes : {&own, &other}) {
      Axis& finest = axes->axes[0];
      if (finest.size % size != 0) return std::nullopt;
      finest = {finest.size / size, Steps{}.plus(size, finest.step)};
      if (finest.size == 1) axes->take(0);
    }
  }
  walk.fold();
  return walk;
}

/// Adds the walks between `size` elements of `array` in C order, from `first` on, and a vector.
void add_range(std::vector<Walk>& walks, const View& array, std::int64_t first, std::int64_t size,
               const View& vector, bool into_array) {
  const Axes axes = in_c_order(array);
  const auto oriented = [&](std::int64_t in_array, std::int64_t in_vector) {
    return into_array ? Steps{.from = in_vector, .to = in_array}
                      : Steps{.from = in_array, .to = in_vector};
  };
  const std::int64_t bytes = size_of(array.dtype);
  for (std::int64_t done = 0; done < size; done += walks.back().count()) {
    Walk& walk = walks.emplace_back(Walk::between(array, vector));
    walk.origin = oriented(axes.at(first + done, {.from = address_of(array.data)}).from,
                           address_of(vector.data) + done * bytes);
    // The largest box from here: some whole axes, and a part of the next.
    for (const Axis& axis : axes.all()) {
      const std::int64_t unit = walk.count();
      const std::int64_t taken =
          std::min(axis.size - (first + done) / unit % axis.size, (size - done) / unit);
      if (taken > 0) walk.add({taken, oriented(axis.step.from, unit * bytes)});
      if (taken < axis.size) break;
    }
  }
}

/// For shapes that do not pair: a piece of each array at a time goes out, and into the other.
void swap_in_pieces(const Call& call, const View& a, const View& b, std::int64_t count) {
  const std::int64_t piece = std::min(count, kScratchBytes / 2 / size_of(a.dtype));
  const auto scratch = call.engine.scratch(call.context, 2 * piece * size_of(a.dtype));
  const View first_half(scratch.get(), a.dtype, {piece});
  const View second_half = sliced(first_half, 0, piece, piece);
  for (std::int64_t first = 0; first < count; first += piece) {
    for (const bool back : {false, true}) {
      std::vector<Walk> walks;
      add_range(walks, back ? b : a, first, std::min(piece, count - first), first_half, back);
      add_range(walks, back ? a : b, first, std::min(piece, count - first), second_half, back);
      call.engine.move(call.context, walks);
    }
  }
}

}  // namespace
}  // namespace logitkit::arrays

namespace logitkit {

using namespace arrays;

void fill_upper(const Context& context, const MutableView& x, const View& value,
                const FillOptions& options) {
  fill_triangle(Call("fill_upper", context), x, value, options.diagonal, 1);
}

void fill_lower(const Context& context, const MutableView& x, const View& value,
                const FillOptions& options) {
  fill_triangle(Call("fill_lower", context), x, value, options.diagonal, -1);
}

// NOLINTNEXTLINE(bugprone-exception-escape): it is not the standard library's kind of swap.
void swap(const Context& context, const MutableView& a, const MutableView& b) {
  const Call call("swap", context);
  const std::int64_t count = call.written("a", a);
  call.array("b", b, {a.dtype});
  call.value(call.written("b", b) == count, "b must have as many elements as a, ", count,
             ", got shape ", b.shape);
  if (count == 0 || is_same_array(a, b)) return;
  call.apart("a", a, "b", b);
  if (const std::optional<Walk> walk = paired(a, b)) {
    call.engine.swap(context, *walk);
  } else {
    swap_in_pieces(call, a, b, count);
  }
}

void swap_slices(const Context& context, std::span<const MutableView> arrays, const View& swaps,
                 const SwapSlicesOptions& options) {
  const Call call("swap_slices", context);
  call.at_least_one(arrays.size());
  call.all_written("arrays", arrays);
  const std::int64_t count = call.indices("swaps", swaps);
  call.status_apart(options.status, "swaps", swaps);
  const Dims& model = arrays[0].shape;
  const std::int64_t size = model[axis_place(call, options.axis, "arrays[0]", model)];
  for (std::size_t place = 0; place < arrays.size(); ++place) {
    const MutableView& array = arrays[place];
    const std::string name = item_name("arrays", place);
    call.value(array.shape[axis_place(call, options.axis, name, array.shape)] == size, name,
               " must have ", size, " slices, as arrays[0] has, got shape ", array.shape);
    call.apart(name, array, "swaps", swaps);
    call.status_apart(options.status, name, array);
  }
  call.value(swaps.rank() == 1 && count <= size, "swaps must be a vector of at most ", size,
             " entries, one a slice, got shape ", swaps.shape);
  const IndexRange range{.least = INT64_MIN, .most = size - 1};
  call.within("swaps", swaps, range);
  std::vector<SliceSwaps::Array> sliced_arrays;
  for (const MutableView& array : arrays) {
    if (is_empty(array)) continue;
    const int axis = axis_place(call, options.axis, "arrays", array.shape);
    const View first = sliced(array, axis, 0, 1);
    sliced_arrays.push_back({walk_of(first, first), step_of(array, axis)});
  }
  if (count > 0) {
    const Placed placed = call.place(swaps);
    call.engine.swap_slices(context, {sliced_arrays, size, Column::of(placed.view), count});
  }
  call.report(options.status, swaps, range);
}

}  // namespace logitkit
