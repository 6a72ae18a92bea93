#pragma once

// Checks the arrays of a call over rows of logits, and gathers them for the back ends.

#include <array>
#include <optional>
#include <string_view>

#include "core/check.h"
#include "logitkit/sampler.h"
#include "ops/sampler/row.h"

namespace logitkit::sampling {

inline constexpr std::int64_t kMaxRows = (std::int64_t{1} << 31) - 1;

/// Every view that it is given must outlive it.
class CallBuilder {
 public:
  CallBuilder(const Checker& check, NestedCall& call) : check_(check), call_(call) {}

  /// Gives each request several rows: an array [B, P - `more`] says how many, and is at most
  /// `widest` wide. It comes first.
  void nest(std::string_view name, const View& view, int more, int widest);
  void add_drafts(const View& drafts);

  /// This fixes the number of rows, so it comes before all below. `vocab_size` defaults to the
  /// width of the logits, which it returns.
  template <class Logits>
  std::int64_t add_logits(const Logits& logits, std::optional<std::int64_t> vocab_size,
                          const RowOptions& options) {
    const std::int64_t width = add_table("logits", logits, call_.logits, call_.logit_nesting);
    add_row_options(width, vocab_size, options);
    return width;
  }

  /// An array with one value a row or request or, if `may_be_single`, with rank 0.
  const Column& add(Input input, std::string_view name, const View& view,
                    std::initializer_list<DType> dtypes, bool may_be_single = false);
  /// The slots of a call whose rows are not beams.
  void add_slots(const std::optional<View>& slots);

  /// An array of exactly this shape, on the host or the device.
  Grid add_small(std::string_view name, const View& view, std::initializer_list<DType> dtypes,
                 const Dims& shape);
  /// Rows of floats, and how wide they are.
  std::int64_t add_table(std::string_view name, const View& view, Table& table, Nesting& nesting);
  std::int64_t add_table(std::string_view name, const RowPointers& rows, Table& table,
                         Nesting& nesting);

  /// An output of exactly this shape.
  Grid add_output(std::string_view name, const MutableView& view,
                  std::initializer_list<DType> dtypes, const Dims& shape);
  /// An output with one value a row, or with `items` of them.
  Grid add_row_output(std::string_view name, const MutableView& view,
                      std::initializer_list<DType> dtypes, std::optional<std::int64_t> items = {});
  /// An output with `width` floats a row, which may be the logits themselves if `may_be_logits`.
  void add_table_output(const MutableView& view, std::initializer_list<DType> dtypes,
                        std::int64_t width, bool may_be_logits, Table& table, Nesting& nesting);

  /// Checks overlap, and the row numbers that the host can see of rows that are not skipped.
  /// Returns whether the call has any row.
  [[nodiscard]] bool finish() const;

  [[nodiscard]] const Checker& check() const { return check_; }
  /// Whether the host can see that a row is skipped.
  [[nodiscard]] bool is_skipped(Place place) const;

 private:
  template <class ViewType>
  struct Named {
    std::string_view name;
    const ViewType* view;
  };

  void add_row_options(std::int64_t width, std::optional<std::int64_t> vocab_size,
                       const RowOptions& options);
  void add_bias(const View& bias, bool has_rows);
  void check_rank(std::string_view name, const View& table) const;
  void check_row_count(std::string_view name, const Table& table, const View& view) const;
  void check_rows(Input input, std::string_view name, const Table& table, int lowest) const;
  void note_input(std::string_view name, const View& view);
  [[nodiscard]] Dims row_shape(std::optional<std::int64_t> items) const;

  const Checker& check_;
  NestedCall& call_;
  std::optional<std::int64_t> requests_;  // If rows are nested.
  const View* logits_ = nullptr;
  const MutableView* in_place_ = nullptr;
  std::array<Named<View>, 16> inputs_;
  std::array<Named<MutableView>, 8> outputs_;
  std::size_t input_count_ = 0;
  std::size_t output_count_ = 0;
};

}  // namespace logitkit::sampling
