#pragma once

// The inputs of a call over rows of logits, as the front hands them to a back end.

#include <cstddef>
#include <cstdint>

#include "core/column.h"
#include "math/noise.h"
#include "ops/sampler/slot.h"

namespace logitkit::sampling {

/// One row of a table.
struct Line {
  const void* data = nullptr;  ///< Null if the row has none.
  std::int64_t stride = 0;     ///< In elements.
  DType dtype = DType::kFloat32;

  [[nodiscard]] LOGITKIT_RULE float real(int token) const {
    return read_float(data, dtype, token * stride);
  }
  [[nodiscard]] LOGITKIT_RULE std::uint32_t word(int index) const {
    return static_cast<const std::uint32_t*>(data)[index * stride];
  }
};

/// Logits, masks or biases.
struct Table {
  Line first;
  std::int64_t rows = 0;
  std::int64_t row_stride = 0;  ///< In bytes.

  [[nodiscard]] LOGITKIT_RULE bool contains(std::int64_t row) const {
    return row >= 0 && row < rows;
  }
  LOGITKIT_RULE Line operator[](std::int64_t row) const {
    Line line = first;
    line.data =
        contains(row) ? static_cast<const std::byte*>(first.data) + row * row_stride : nullptr;
    return line;
  }
};

/// Makes a table's rows come in groups, each at a stride or at an address of its own.
struct Nesting {
  std::int64_t group_size = 1;
  std::int64_t group_stride = 0;  ///< In bytes.
  Column addresses;

  /// Has no data if the table lacks the row, or its address is null or misaligned.
  [[nodiscard]] LOGITKIT_RULE Line line(const Table& table, std::int64_t row,
                                        const void* packed) const {
    Line line = table.first;
    line.data = nullptr;
    if (!table.contains(row)) return line;
    const std::int64_t group = group_size == 1 ? row : row / group_size;
    const auto* first = static_cast<const std::byte*>(table.first.data);
    if (addresses.present()) {
      first = *addresses.unpacked(packed).at<const std::byte* const>(group);
      if (!is_row_address(reinterpret_cast<std::int64_t>(first), line.dtype)) return line;
    }
    line.data = first + group * group_stride + (row - group * group_size) * table.row_stride;
    return line;
  }

  static LOGITKIT_RULE bool is_row_address(std::int64_t address, DType dtype) {
    return address != 0 && (address & (dtype == DType::kFloat32 ? 3 : 1)) == 0;
  }
};

/// The arguments that may come as one value a row.
enum Input : std::uint8_t {
  kSlots,
  kLogitRows,
  kMaskRows,
  kBiasRows,
  kTemperature,
  kTopK,
  kTopP,
  kMinP,
  kSeed,
  kPosition,
  kInputCount,
};

/// A row of a call, which is one of a request's positions or beams.
struct Place {
  std::int64_t row;
  std::int64_t request;
  int position;
};

/// One row a request.
struct RowCall {
  static constexpr bool kNested = false;

  std::int64_t rows = 0;
  int vocab_size = 0;
  float softcap = 0;  ///< 0 is none.
  Table logits, mask, bias;
  SlotTable table;  ///< Empty in a call with no state.
  bool records = false;
  bool derives_seeds = false;  ///< Whether the seed is one for all rows.
  Filters filters;             ///< With no state: what a row gets where `inputs` has nothing.
  Noise noise{};               ///< Likewise.
  Column inputs[kInputCount];  ///< By request.

  [[nodiscard]] static LOGITKIT_RULE Place place_of(std::int64_t row) { return {row, row, 0}; }
  /// Whether stages 2 and 3 may change tokens that have no entry.
  [[nodiscard]] bool transforms() const { return softcap != 0 || bias.rows > 0; }
};

/// Draws a token a row, and nothing more.
struct DrawCall : RowCall {
  Column tokens, status;
};

/// Any number of rows a request. Its tables are read through their nestings.
struct NestedCall : RowCall {
  static constexpr bool kNested = true;

  int positions = 1;
  std::int64_t position_strides[kInputCount] = {};  ///< Of `inputs`, in bytes.
  Nesting logit_nesting, mask_nesting, bias_nesting;
  Grid drafts;  ///< Without them, the positions are beams.

  [[nodiscard]] LOGITKIT_RULE std::int64_t requests() const { return rows / positions; }
  [[nodiscard]] LOGITKIT_RULE Place place_of(std::int64_t row) const {
    const unsigned request = static_cast<unsigned>(row) / static_cast<unsigned>(positions);
    return {row, request, static_cast<int>(row - std::int64_t{request} * positions)};
  }
  [[nodiscard]] LOGITKIT_RULE Place place_of(std::int64_t request, int position) const {
    return {request * positions + position, request, position};
  }
  /// How many drafts a row counts as history.
  [[nodiscard]] LOGITKIT_RULE int drafts_before(Place place) const {
    return drafts.present() ? place.position : 0;
  }

  /// How many drafts a request has before its first -1, if the host can see them.
  [[nodiscard]] int draft_count(std::int64_t request) const {
    int count = 0;
    while (count < positions - 1 && drafts.line(request).integer(count) != -1) ++count;
    return count;
  }
};

}  // namespace logitkit::sampling
