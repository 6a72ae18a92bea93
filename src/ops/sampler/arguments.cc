#include "ops/sampler/arguments.h"

#include <algorithm>

#include "ops/sampler/parameters.h"

namespace logitkit::sampling {
namespace {

std::int64_t width_of(const View& table) { return table.shape[table.rank() - 1]; }

/// `view` has rank 1 to 3.
void read_table(const View& view, Table& table, Nesting& nesting) {
  const int rank = view.rank();
  const auto stride = [&](int axis) { return view.strides[axis] * size_of(view.dtype); };
  table = {.first = {.data = view.data, .stride = view.strides[rank - 1], .dtype = view.dtype},
           .rows = rank == 1 ? 1 : view.shape[0],
           .row_stride = rank == 1 ? 0 : stride(rank - 2)};
  nesting.group_stride = rank == 1 ? 0 : stride(0);
  if (rank < 3) return;
  nesting.group_size = greater<std::int64_t>(view.shape[1], 1);
  // A broadcast table can be that long, and no row number reaches its end.
  if (__builtin_mul_overflow(view.shape[0], view.shape[1], &table.rows)) table.rows = INT64_MAX;
}

}  // namespace

void CallBuilder::nest(std::string_view name, const View& view, int more, int widest) {
  check_.value(view.rank() == 2, name, " must have rank 2, got shape ", view.shape);
  check_.value(view.shape[1] >= 1 - more && view.shape[1] <= widest, name, " must be from ",
               1 - more, " to ", widest, " wide, got shape ", view.shape);
  call_.positions = static_cast<int>(view.shape[1]) + more;
  check_.value(view.shape[0] <= kMaxRows / call_.positions, "the batch must have at most ",
               kMaxRows, " rows, got ", name, " of shape ", view.shape);
  requests_ = view.shape[0];
}

void CallBuilder::add_drafts(const View& drafts) {
  nest("drafts", drafts, 1, kMaxDrafts);
  call_.drafts = add_small("drafts", drafts, kIndexTypes, drafts.shape);
}

std::int64_t CallBuilder::add_table(std::string_view name, const View& view, Table& table,
                                    Nesting& nesting) {
  check_.array(name, view, kFloatTypes);
  check_rank(name, view);
  read_table(view, table, nesting);
  note_input(name, view);
  if (&table == &call_.logits) logits_ = &view;
  return width_of(view);
}

std::int64_t CallBuilder::add_table(std::string_view name, const RowPointers& rows, Table& table,
                                    Nesting& nesting) {
  const View& addresses = rows.addresses;
  check_.value(addresses.rank() == 1, name, " must have addresses of rank 1, got shape ",
               addresses.shape);
  check_.value(rows.rows_each >= 1 && rows.rows_each <= kMaxRows && rows.width >= 0 &&
                   rows.width <= kMaxRows,
               name, " must have rows_each and width from 1 to ", kMaxRows, ", got ",
               rows.rows_each, " and ", rows.width);
  check_.value(std::ranges::find(kFloatTypes, rows.dtype) != kFloatTypes.end(), name,
               " must be float32, float16 or bfloat16, got ", name_of(rows.dtype));
  nesting = {
      .group_size = rows.rows_each,
      .addresses =
          add_small(name, addresses, {DType::kUInt64, DType::kInt64}, addresses.shape).outer};
  check_.value(addresses.shape[0] <= kMaxRows, name, " must have at most ", kMaxRows,
               " addresses, got ", addresses.shape[0]);
  table = {.first = {.data = nullptr, .stride = 1, .dtype = rows.dtype},
           .rows = addresses.shape[0] * rows.rows_each,
           .row_stride = rows.width * size_of(rows.dtype)};
  return rows.width;
}

void CallBuilder::add_row_options(std::int64_t width, std::optional<std::int64_t> vocab_size,
                                  const RowOptions& options) {
  call_.vocab_size = checked_vocab_size(check_, vocab_size.value_or(width));
  check_.value(width >= call_.vocab_size, "logits must be at least ", call_.vocab_size,
               " wide, got shape ", logits_ != nullptr ? logits_->shape : Dims{width});
  call_.rows = requests_ ? *requests_ * call_.positions : call_.logits.rows;
  if (options.logit_rows && !requests_) {
    check_.value(options.logit_rows->rank() == 1, "logit_rows must have rank 1, got shape ",
                 options.logit_rows->shape);
    call_.rows = options.logit_rows->shape[0];
  }
  check_.value(call_.rows <= kMaxRows, "the batch must have at most ", kMaxRows, " rows, got ",
               call_.rows);
  if (options.logit_rows) {
    // One row of logits for all of a request's positions is surely a mistake.
    if (options.logit_rows->rank() != 2) {
      check_.shape("logit_rows", *options.logit_rows, {call_.rows});
    }
    add(kLogitRows, "logit_rows", *options.logit_rows, kIndexTypes);
  } else if (logits_ != nullptr) {
    check_row_count("logits", call_.logits, *logits_);
  } else {
    check_.value(call_.logits.rows == call_.rows, "logits must have ", call_.rows, " rows, got ",
                 call_.logits.rows);
  }

  check_.value(options.mask || !options.mask_rows, "mask_rows needs a mask, got none");
  check_.value(options.bias || !options.bias_rows, "bias_rows needs a bias, got none");
  if (const auto& mask = options.mask) {
    check_.array("mask", *mask, {DType::kInt32, DType::kUInt32});
    check_rank("mask", *mask);
    read_table(*mask, call_.mask, call_.mask_nesting);
    const int words = divide_up(call_.vocab_size, 32);
    check_.value(width_of(*mask) >= words, "mask must be at least ", words,
                 " words wide, got shape ", mask->shape);
    if (!options.mask_rows) check_row_count("mask", call_.mask, *mask);
    note_input("mask", *mask);
  }
  if (options.bias) add_bias(*options.bias, options.bias_rows.has_value());
  if (options.mask_rows) add(kMaskRows, "mask_rows", *options.mask_rows, kIndexTypes);
  if (options.bias_rows) add(kBiasRows, "bias_rows", *options.bias_rows, kIndexTypes);
}

void CallBuilder::add_bias(const View& bias, bool has_rows) {
  check_.value(add_table("bias", bias, call_.bias, call_.bias_nesting) >= call_.vocab_size,
               "bias must be at least ", call_.vocab_size, " wide, got shape ", bias.shape);
  if (has_rows) return;
  if (bias.rank() == 2 && bias.shape[0] == requests_) {
    call_.bias_nesting.group_size = call_.positions;
    call_.bias.row_stride = 0;
  } else if (bias.rank() != 1) {
    check_row_count("bias", call_.bias, bias);
  }
  call_.bias.rows = call_.rows;
}

const Column& CallBuilder::add(Input input, std::string_view name, const View& view,
                               std::initializer_list<DType> dtypes, bool may_be_single) {
  check_.small_array(name, view, dtypes);
  note_input(name, view);
  Grid grid = Grid::of(view);
  const bool is_single = view.rank() == 0 && may_be_single;
  const bool is_by_request = view.rank() == 1 && view.shape[0] == requests_;
  if (view.rank() == 1 && view.shape[0] == call_.rows) {
    grid.middle_stride = grid.outer.stride;
    grid.outer.stride *= call_.positions;
  } else if (!is_single && !is_by_request) {
    check_.shape(name, view, row_shape({}));
  }
  call_.position_strides[input] = grid.middle_stride;
  return call_.inputs[input] = grid.outer;
}

void CallBuilder::add_slots(const std::optional<View>& slots) {
  if (!slots) return;
  call_.inputs[kSlots] = add_small("slots", *slots, kIndexTypes, {call_.requests()}).outer;
}

Grid CallBuilder::add_small(std::string_view name, const View& view,
                            std::initializer_list<DType> dtypes, const Dims& shape) {
  check_.small_array(name, view, dtypes);
  check_.shape(name, view, shape);
  note_input(name, view);
  return Grid::of(view);
}

Grid CallBuilder::add_output(std::string_view name, const MutableView& view,
                             std::initializer_list<DType> dtypes, const Dims& shape) {
  const View readable = view;
  check_.output(name, readable, dtypes, shape);
  outputs_.at(output_count_++) = {name, &view};
  return Grid::of(readable);
}

Grid CallBuilder::add_row_output(std::string_view name, const MutableView& view,
                                 std::initializer_list<DType> dtypes,
                                 std::optional<std::int64_t> items) {
  const Grid grid = add_output(name, view, dtypes, row_shape(items));
  return items && !requests_ ? Grid::of(view, false) : grid;
}

void CallBuilder::add_table_output(const MutableView& view, std::initializer_list<DType> dtypes,
                                   std::int64_t width, bool may_be_logits, Table& table,
                                   Nesting& nesting) {
  const bool has_logit_rows = call_.inputs[kLogitRows].present();
  const bool mirrors_logits = may_be_logits && logits_ != nullptr && !has_logit_rows;
  add_output("out", view, dtypes, mirrors_logits ? logits_->shape : row_shape(width));
  read_table(view, table, nesting);
  if (mirrors_logits && is_same_array(view, *logits_)) in_place_ = &view;
}

bool CallBuilder::finish() const {
  for (std::size_t index = 0; index < output_count_; ++index) {
    const auto& [name, written] = outputs_[index];
    const View output = *written;
    for (std::size_t later = index + 1; later < output_count_; ++later) {
      check_.apart(name, output, outputs_[later].name, *outputs_[later].view);
    }
    for (const auto& [input_name, input] : std::span(inputs_).first(input_count_)) {
      if (written != in_place_ || input != logits_) check_.apart(name, output, input_name, *input);
    }
  }
  // Drafts that the host cannot see may end before a position that names no logits.
  const bool may_be_ragged = call_.drafts.present() && !call_.drafts.outer.on_host();
  check_rows(kLogitRows, "logit_rows", call_.logits, may_be_ragged ? -1 : 0);
  check_rows(kMaskRows, "mask_rows", call_.mask, -1);
  check_rows(kBiasRows, "bias_rows", call_.bias, -1);
  for (std::int64_t request = 0; call_.drafts.outer.on_host() && request < call_.requests();
       ++request) {
    const int count = is_skipped(call_.place_of(request, 0)) ? 0 : call_.draft_count(request);
    for (int index = 0; index < count; ++index) {
      check_token_or_padding(check_, "drafts", call_.drafts.line(request).integer(index),
                             call_.vocab_size);
    }
  }
  return call_.rows > 0;
}

bool CallBuilder::is_skipped(Place place) const {
  if (call_.inputs[kSlots].on_host() && RowReader(call_, nullptr, place).slot() == -1) return true;
  return call_.drafts.outer.on_host() && place.position > call_.draft_count(place.request);
}

void CallBuilder::check_rank(std::string_view name, const View& table) const {
  check_.value(table.rank() >= 1 && table.rank() <= (requests_ ? 3 : 2), name,
               requests_ ? " must have rank 1 to 3" : " must have rank 1 or 2", ", got shape ",
               table.shape);
}

void CallBuilder::check_row_count(std::string_view name, const Table& table,
                                  const View& view) const {
  if (view.rank() == 3) check_.shape(name, view, row_shape(width_of(view)));
  check_.value(table.rows == call_.rows, name, " must have ", call_.rows,
               name == "bias" ? " rows, be 1-D, or come with " : " rows, or come with ",
               name == "logits" ? "logit" : name, "_rows, got shape ", view.shape);
}

void CallBuilder::check_rows(Input input, std::string_view name, const Table& table,
                             int lowest) const {
  const Grid numbers{call_.inputs[input], call_.position_strides[input]};
  for (std::int64_t row = 0; numbers.outer.on_host() && row < call_.rows; ++row) {
    const Place place = call_.place_of(row);
    const std::int64_t named = numbers.line(place.request).integer(place.position);
    check_.index((named >= lowest && named < table.rows) || is_skipped(place), name,
                 " must be from ", lowest, " to ", table.rows - 1, ", got ", named, " in row ",
                 row);
  }
}

void CallBuilder::note_input(std::string_view name, const View& view) {
  inputs_.at(input_count_++) = {name, &view};
}

Dims CallBuilder::row_shape(std::optional<std::int64_t> items) const {
  if (!requests_) return items ? Dims{call_.rows, *items} : Dims{call_.rows};
  return items ? Dims{*requests_, call_.positions, *items} : Dims{*requests_, call_.positions};
}

}  // namespace logitkit::sampling
