#pragma once

// Checks the arrays of a reduction or of the softmax family, and makes a sweep of them.

#include <array>
#include <bitset>
#include <memory>
#include <optional>
#include <string_view>

#include "core/check.h"
#include "logitkit/context.h"
#include "logitkit/per_row.h"
#include "ops/reduce/sweep.h"

namespace logitkit {

/// It refers to the views that it is given, and owns any copies that the sweep reads.
class SweepBuilder {
 public:
  SweepBuilder(std::string_view op, const Context& context, std::string_view x_name, const View& x);

  [[nodiscard]] const Checker& check() const { return check_; }

  /// Says which axes lie within a line; none means all. This comes before any array by line.
  void lines_along(const std::optional<Dims>& axes);
  /// The same for the last axis, which `x` must have.
  void rows();

  void write_elements(std::string_view name, const MutableView& y);
  void write_lines(std::string_view name, const MutableView& total,
                   std::initializer_list<DType> dtypes, bool keeps_axes);
  void read_shift(std::string_view name, const PerRow<float>& values);
  void read_total(std::string_view name, const PerRow<float>& values);

  /// The sweep, or none if it would write nothing.
  [[nodiscard]] std::optional<Sweep> reduction(bool needs_elements, bool counts_places) const;
  /// The same for an element-wise op, whose lines may be joined or cut.
  [[nodiscard]] std::optional<Sweep> map() const;

 private:
  /// An array with a stride for each axis of `x`.
  struct Placed {
    std::string_view name;
    std::optional<View> view;  ///< The caller's, if the sweep touches it.
    Operand operand;
    std::array<std::int64_t, kMaxRank> strides{};
    std::shared_ptr<const void> copy;
  };

  [[nodiscard]] Dims line_shape(bool keeps_axes) const;
  void place_by_line(Placed& placed, const View& view) const;
  void read_lines(Placed& placed, std::string_view name, const PerRow<float>& values) const;
  void check_overlaps() const;
  [[nodiscard]] Axis axis_of(int axis) const;
  [[nodiscard]] Sweep operands() const;

  const Context& context_;
  Checker check_;
  std::string_view x_name_;
  const View& x_;
  std::bitset<kMaxRank> within_;
  Placed y_, shift_, total_;
  bool writes_total_ = false;
};

}  // namespace logitkit
