#include "ops/array/call.h"

#include <algorithm>
#include <vector>

#include "core/overlap.h"
#include "cuda/runtime.h"
#include "logitkit/status.h"

namespace logitkit::arrays {
namespace {

/// Over each element once, however it is broadcast.
Walk over_stored(const View& view) {
  Walk walk = walk_of(view, view);
  while (walk.rank > 0 && walk.axes[walk.rank - 1].step.to == 0) walk.take(walk.rank - 1);
  return walk;
}

/// Copies host arrays of one shape.
void copy_on_host(const View& from, const View& to) {
  const Walk walk = walk_of(from, to);
  cpu_engine().move(Context::cpu(), {&walk, 1});
}

}  // namespace

std::string item_name(std::string_view list, std::size_t place) {
  return std::string(list).append("[").append(std::to_string(place)).append("]");
}

Dims spliced(const Dims& dims, int place, int count, const Dims& values) {
  std::array<std::int64_t, kMaxRank> all{};
  std::int64_t* end = std::copy_n(dims.begin(), place, all.data());
  end = std::ranges::copy(values, end).out;
  return Dims(std::span(all.data(), std::copy(dims.begin() + place + count, dims.end(), end)));
}

std::uint64_t converted_bits(const View& number, DType dtype) {
  std::uint64_t bits = 0;
  copy_on_host(number, {&bits, dtype, {}});
  return bits;
}

std::int64_t Call::input(std::string_view name, const View& view) const {
  array(name, view, {view.dtype});
  return check_count(*this, name, view.shape);
}

std::int64_t Call::written(std::string_view name, const View& view) const {
  output(name, view, {view.dtype}, view.shape);
  return check_count(*this, name, view.shape);
}

void Call::at_least_one(std::size_t count) const {
  value(count > 0, "arrays must hold at least one array, got none");
}

DType Call::inputs(std::span<const View> arrays, const Output& out) const {
  at_least_one(arrays.size());
  const auto* const made = std::get_if<NewArray>(&out);
  for (std::size_t place = 0; place < arrays.size(); ++place) {
    input(item_name("arrays", place), arrays[place]);
    type(arrays[place].dtype == arrays[0].dtype || made == nullptr || made->dtype,
         "arrays must have one type unless dtype or out is given, got ", name_of(arrays[0].dtype),
         " in arrays[0] and ", name_of(arrays[place].dtype), " in arrays[", place, "]");
  }
  return arrays[0].dtype;
}

void Call::of_one_shape(std::span<const View> arrays) const {
  for (std::size_t place = 1; place < arrays.size(); ++place) {
    value(std::ranges::equal(arrays[place].shape, arrays[0].shape), "arrays[", place,
          "] must have the shape of arrays[0], ", arrays[0].shape, ", got ", arrays[place].shape);
  }
}

void Call::all_written(std::string_view name, std::span<const MutableView> views,
                       bool may_repeat) const {
  for (std::size_t place = 0; place < views.size(); ++place) {
    written(item_name(name, place), views[place]);
  }
  if (const auto pair = find_overlap(views, may_repeat)) {
    value(false, item_name(name, pair->first), " must not overlap ", item_name(name, pair->second));
  }
}

int Call::new_axis(std::int64_t axis, const Dims& shape) const {
  const int rank = shape.rank() + 1;
  value(rank <= kMaxRank, "out must have rank at most 8, got one axis more than ", shape);
  index(axis >= -rank && axis < rank, "axis must be from ", -rank, " to ", rank - 1,
        ", since the result has rank ", rank, ", got ", axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

MutableView Call::result(const Output& out, const Dims& shape, DType usual) const {
  check_count(*this, "out", shape);
  const auto* const made = std::get_if<NewArray>(&out);
  const MutableView view =
      made != nullptr ? made->make(made->dtype.value_or(usual), shape) : std::get<MutableView>(out);
  output("out", view, {view.dtype}, shape);
  return view;
}

void Call::apart_or_over(const View& out, std::string_view name, const View& input) const {
  View retyped = input;
  if (size_of(input.dtype) == size_of(out.dtype)) retyped.dtype = out.dtype;
  if (!is_same_array(out, retyped)) apart("out", out, name, input);
}

std::int64_t Call::indices(std::string_view name, const View& view) const {
  small_array(name, view, kIndexTypes);
  return check_count(*this, name, view.shape);
}

void Call::within(std::string_view name, const View& indices, IndexRange range) const {
  if (indices.device.is_cuda() || is_empty(indices)) return;
  Walk runs = over_stored(indices);
  const Axis run = runs.take(0);
  IndexRange found{.least = INT64_MAX, .most = INT64_MIN};
  const auto scan = [&]<class Index>(const Index* first) {
    const std::int64_t step = run.step.to / std::int64_t{sizeof(Index)};
    IndexRange own = found;
    for (std::int64_t item = 0; item < run.size; ++item) {
      if (item % 8 == 0) __builtin_prefetch(first + (item + 512) * step);
      own = {lesser<std::int64_t>(own.least, first[item * step]),
             greater<std::int64_t>(own.most, first[item * step])};
    }
    found = own;
  };
  for (std::int64_t count = runs.count(), place = 0; place < count; ++place) {
    const std::int64_t first = runs.at(place, runs.origin).to;
    indices.dtype == DType::kInt32 ? scan(pointer_to<std::int32_t>(first))
                                   : scan(pointer_to<std::int64_t>(first));
  }
  index(range.least <= range.most && (found.most <= range.most || range.most >= 0), name,
        " must name no slice, since the axis is empty, got ", found.most);
  index(found.least >= range.least, name, " must be at least ", range.least, ", got ", found.least);
  index(found.most <= range.most, name, " must be at most ", range.most, ", got ", found.most);
}

Placed Call::place(const View& indices) const {
  if (indices.device == context.device()) return {.view = indices, .copy = {}};
  std::vector<std::byte> bytes(check_count(*this, "indices", indices.shape) *
                               size_of(indices.dtype));
  copy_on_host(indices, {bytes.data(), indices.dtype, indices.shape});
  const std::shared_ptr<const void> copy = cuda::upload(context, bytes);
  return {.view = {copy.get(), indices.dtype, indices.shape, context.device()}, .copy = copy};
}

void Call::status_apart(const std::optional<MutableView>& status, std::string_view name,
                        const View& other) const {
  if (!status) return;
  output("status", *status, kIndexTypes, status->rank() == 0 ? Dims{} : Dims{1});
  apart("status", *status, name, other);
}

void Call::report_ok(const std::optional<MutableView>& status) const {
  if (status) fill(*status, static_cast<std::uint64_t>(Status::kOk));
}

void Call::report(const std::optional<MutableView>& status, const View& indices,
                  IndexRange range) const {
  report_ok(status);
  if (!status || !indices.device.is_cuda() || is_empty(indices)) return;
  engine.check_indices(context, over_stored(indices), range.least, range.most, Column::of(*status));
}

void Call::fill(const MutableView& view, std::uint64_t bits) const {
  if (!is_empty(view)) engine.fill(context, {.walk = walk_of(view, view), .bits = bits});
}

}  // namespace logitkit::arrays
