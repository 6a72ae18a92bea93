#pragma once

// Array ops on views of every type. Those with NumPy's name give NumPy's result. An op converts, as
// `cast` does, where `out` has another type than its input, and `out` must not overlap an input
// unless the op says so. Negative axes count from the end.
//
// Indices are int32 or int64, and may lie on the host. A bad one there throws. One on a GPU is
// reported in `status`, an int32 or int64 array of one element, which a call sets to `Status::kOk`
// or `Status::kInvalidArgument`.

#include <cstdint>
#include <optional>
#include <span>

#include "logitkit/context.h"
#include "logitkit/export.h"
#include "logitkit/output.h"
#include "logitkit/view.h"

namespace logitkit {

struct AxisOptions {
  std::int64_t axis = 0;
};

/// Joins arrays along an axis that they have.
LOGITKIT_API void concatenate(const Context& context, std::span<const View> arrays,
                              const Output& out, const AxisOptions& options = {});
/// Joins arrays of one shape along a new axis.
LOGITKIT_API void stack(const Context& context, std::span<const View> arrays, const Output& out,
                        const AxisOptions& options = {});
/// Joins along the first axis. A vector counts as one row.
LOGITKIT_API void vstack(const Context& context, std::span<const View> arrays, const Output& out);
/// Joins along the second axis, or vectors end to end.
LOGITKIT_API void hstack(const Context& context, std::span<const View> arrays, const Output& out);

enum class Order : std::uint8_t { kC, kFortran };

struct FlattenOptions {
  Order order = Order::kC;
  /// Where in `out` the first element goes. With one, `out` may be longer than it need be.
  std::optional<std::int64_t> offset = {};
};

/// Reads each array in `order`, whatever its storage, and writes them end to end into a vector.
LOGITKIT_API void flatten(const Context& context, std::span<const View> arrays, const Output& out,
                          const FlattenOptions& options = {});

struct UnstackOptions {
  Dims axes = {0};  ///< The slices come in C order over these, as they are listed.
};

/// Copies each slice to an array of its own.
LOGITKIT_API void unstack(const Context& context, const View& x, std::span<const MutableView> out,
                          const UnstackOptions& options = {});
LOGITKIT_API void unstack(const Context& context, const View& x, const NewArray& out,
                          const UnstackOptions& options = {});

/// Rounds once, to nearest even. A float becomes an integer by truncating and saturating, and NaN
/// becomes 0. Integers wrap. `out` may lie over `x`, element for element.
LOGITKIT_API void cast(const Context& context, const View& x, const Output& out);

LOGITKIT_API void tile(const Context& context, const View& x, const Dims& reps, const Output& out);

struct PickOptions {
  std::optional<std::int64_t> axis = {};  ///< None reads `x` as a vector, in C order.
  std::optional<MutableView> status = {};
};

/// Negative indices count from the end. A bad one on a GPU gives zeros.
LOGITKIT_API void take(const Context& context, const View& x, const View& indices,
                       const Output& out, const PickOptions& options = {});

LOGITKIT_API void repeat(const Context& context, const View& x, std::int64_t repeats,
                         const Output& out, const PickOptions& options = {});
/// With one count a slice, or one for all. Counts on a GPU need an existing `out`, which is all
/// zeros if one is negative or they do not add up to its size.
LOGITKIT_API void repeat(const Context& context, const View& x, const View& repeats,
                         const Output& out, const PickOptions& options = {});

struct IsMaxOptions {
  std::optional<Dims> axes = {};  ///< None is all.
};

/// 1 at the first maximum, counting the axes in C order, and else 0. NaN wins. `out` may be `x`.
LOGITKIT_API void is_max(const Context& context, const View& x, const Output& out,
                         const IsMaxOptions& options = {});

struct OneHotOptions {
  std::int64_t axis = -1;  ///< Of `out`.
};

/// 1 at each index, along a new axis of size `depth`. An index outside it gives only zeros.
LOGITKIT_API void one_hot(const Context& context, const View& indices, std::int64_t depth,
                          const Output& out, const OneHotOptions& options = {});

/// Element-wise, in the list's order: floats in f32 or wider, integers exactly until they wrap.
/// `out` may be one of `arrays`.
LOGITKIT_API void sum_of(const Context& context, std::span<const View> arrays, const Output& out);
/// The same sum of floats, divided by their number.
LOGITKIT_API void mean_of(const Context& context, std::span<const View> arrays, const Output& out);
/// `mean_of`, which also writes the mean to each of `arrays`.
LOGITKIT_API void propagate_mean_of(const Context& context, std::span<const MutableView> arrays,
                                    const Output& out);

struct FillOptions {
  std::int64_t diagonal = 0;
};

/// Writes `value` where column - row >= diagonal, on the last two axes. `value` has rank 0 and any
/// type, and may lie on the host.
LOGITKIT_API void fill_upper(const Context& context, const MutableView& x, const View& value,
                             const FillOptions& options = {});
/// The same where column - row <= diagonal.
LOGITKIT_API void fill_lower(const Context& context, const MutableView& x, const View& value,
                             const FillOptions& options = {});

/// Exchanges the elements, in C order, of two arrays of one type and size.
LOGITKIT_API void swap(const Context& context, const MutableView& a, const MutableView& b);

struct SwapSlicesOptions {
  std::int64_t axis = 0;
  std::optional<MutableView> status = {};
};

/// In each array, for r = 0, 1, ..., exchanges slices r and `swaps[r]`. A negative entry is
/// skipped, as is one on a GPU that is too large.
LOGITKIT_API void swap_slices(const Context& context, std::span<const MutableView> arrays,
                              const View& swaps, const SwapSlicesOptions& options = {});

}  // namespace logitkit
