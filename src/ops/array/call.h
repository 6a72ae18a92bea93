#pragma once

// What the fronts of the array ops share: checks on their arguments, and the way to an engine.

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/shapes.h"
#include "logitkit/output.h"
#include "ops/array/engine.h"

namespace logitkit::arrays {

/// Such as "arrays[3]".
std::string item_name(std::string_view list, std::size_t place);

/// `dims` with `count` numbers from `place` on replaced by `values`. The result must fit.
Dims spliced(const Dims& dims, int place, int count, const Dims& values);

inline View with_new_axis(const View& view, int place) {
  return {view.data, view.dtype, spliced(view.shape, place, 0, {1}),
          spliced(view.strides, place, 0, {0}), view.device};
}

/// `size` slices along an axis, from `first` on.
template <class Void>
BasicView<Void> sliced(BasicView<Void> view, int axis, std::int64_t first, std::int64_t size) {
  view.data = pointer_to(address_of(view.data) + first * step_of(view, axis));
  view.shape[axis] = size;
  return view;
}

/// A host number in another type, in the low bits.
std::uint64_t converted_bits(const View& number, DType dtype);

/// The values that an array of indices may hold.
struct IndexRange {
  std::int64_t least;
  std::int64_t most;
};

/// An array on a call's device, and the memory that holds it if it is a copy.
struct Placed {
  View view;
  std::shared_ptr<const void> copy;
};

class Call : public Checker {
 public:
  Call(std::string_view op, const Context& context)
      : Checker(op, context.device()),
        context(context),
        engine(context.device().is_cuda() ? cuda_engine() : cpu_engine()),
        op_(op) {}

  template <class... Parts>
  void type(bool holds, const Parts&... parts) const {
    if (!holds) fail(Error::Kind::kType, op_, parts...);
  }

  // NOLINTBEGIN(modernize-use-nodiscard): most callers want only the checks.

  /// An array of any type. These three return its number of elements.
  std::int64_t input(std::string_view name, const View& view) const;
  /// The same, with each element in a place of its own.
  std::int64_t written(std::string_view name, const View& view) const;
  /// A small array of int32 or int64.
  std::int64_t indices(std::string_view name, const View& view) const;

  // NOLINTEND(modernize-use-nodiscard)

  /// Of the list "arrays".
  void at_least_one(std::size_t count) const;
  /// That list. Returns their type; if they have several, `out` must name its own.
  [[nodiscard]] DType inputs(std::span<const View> arrays, const Output& out) const;
  void of_one_shape(std::span<const View> arrays) const;
  /// Each is `written`, and apart from the others.
  void all_written(std::string_view name, std::span<const MutableView> views,
                   bool may_repeat = false) const;

  /// Where `axis` lies in a result that has one axis more than `shape`.
  [[nodiscard]] int new_axis(std::int64_t axis, const Dims& shape) const;

  /// The array "out". Unless it has a type of its own, it gets the `usual` one.
  [[nodiscard]] MutableView result(const Output& out, const Dims& shape, DType usual) const;

  /// "out" is apart from an input of its shape, or has each element in that one's bytes.
  void apart_or_over(const View& out, std::string_view name, const View& input) const;

  /// Throws for an index on the host that is out of range.
  void within(std::string_view name, const View& indices, IndexRange range) const;
  /// Copies host indices to a GPU's call.
  [[nodiscard]] Placed place(const View& indices) const;

  /// Checks "status", if there is one, and that it is apart from another array.
  void status_apart(const std::optional<MutableView>& status, std::string_view name,
                    const View& other) const;
  void report_ok(const std::optional<MutableView>& status) const;
  /// Sets any status to OK, or for a GPU's indices that are out of range, to invalid.
  void report(const std::optional<MutableView>& status, const View& indices,
              IndexRange range) const;

  void move(const Walk& walk) const { engine.move(context, {&walk, 1}); }
  /// Writes `bits` to every element.
  void fill(const MutableView& view, std::uint64_t bits) const;

  const Context& context;
  const Engine& engine;

 private:
  std::string_view op_;
};

}  // namespace logitkit::arrays
