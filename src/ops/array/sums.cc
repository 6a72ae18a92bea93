// Element-wise sums and means over a list of arrays.

#include <algorithm>
#include <vector>

#include "logitkit/array.h"
#include "math/convert.h"
#include "ops/array/call.h"

namespace logitkit::arrays {
namespace {

/// Joins axes only where every walk can, so that all keep one shape.
void fold_alike(std::span<Walk> walks) {
  for (int place = walks[0].rank - 1; place > 0; --place) {
    const auto continues = [&](const Walk& walk) {
      return walk.axes[place].continues(walk.axes[place - 1]);
    };
    if (!std::ranges::all_of(walks, continues)) continue;
    for (Walk& walk : walks) walk.axes[place - 1].size *= walk.take(place).size;
  }
}

DType accumulator_for(std::span<const View> arrays, DType result) {
  if (!is_float(result) && std::ranges::none_of(arrays, is_float, &View::dtype)) {
    // What wraps to 32 bits or fewer in the end may as well wrap on the way.
    const auto is_short = [](DType dtype) { return size_of(dtype) <= 4; };
    const bool wraps = result != DType::kBool && is_short(result) &&
                       std::ranges::all_of(arrays, is_short, &View::dtype);
    return wraps ? DType::kInt32 : DType::kInt64;
  }

  return result != DType::kFloat64 && std::ranges::all_of(arrays, widens_to_f32, &View::dtype)
             ? DType::kFloat32
             : DType::kFloat64;
}

void add(const Call& call, std::span<const View> arrays, const Output& output, Sum sum) {
  const DType dtype = call.inputs(arrays, output);
  call.of_one_shape(arrays);
  for (std::size_t place = 0; sum.divides && place < arrays.size(); ++place) {
    call.type(is_float(arrays[place].dtype), "arrays[", place, "] must hold floats, got ",
              name_of(arrays[place].dtype));
  }
  const MutableView out = call.result(output, arrays[0].shape, dtype);
  call.type(!sum.divides || is_float(out.dtype), "dtype and out must be of floats, got ",
            name_of(out.dtype));
  if (is_empty(out)) return;
  std::vector<Walk> terms;
  terms.reserve(arrays.size());
  for (std::size_t place = 0; place < arrays.size(); ++place) {
    const std::string name = item_name("arrays", place);
    if (!is_same_array(out, arrays[place])) call.apart("out", out, name, arrays[place]);
    terms.push_back(unfolded_walk(arrays[place], out));
  }
  fold_alike(terms);
  sum.terms = terms;
  sum.accumulator = accumulator_for(arrays, out.dtype);
  call.engine.add(call.context, sum);
}

}  // namespace
}  // namespace logitkit::arrays

namespace logitkit {

using namespace arrays;

void sum_of(const Context& context, std::span<const View> arrays, const Output& out) {
  add(Call("sum_of", context), arrays, out, {.terms = {}});
}

void mean_of(const Context& context, std::span<const View> arrays, const Output& out) {
  add(Call("mean_of", context), arrays, out, {.terms = {}, .divides = true});
}

void propagate_mean_of(const Context& context, std::span<const MutableView> arrays,
                       const Output& out) {
  const Call call("mean_of", context);
  call.all_written("arrays", arrays, true);
  add(call, std::vector<View>(arrays.begin(), arrays.end()), out,
      {.terms = {}, .divides = true, .propagates = true});
}

}  // namespace logitkit
