// Writes out one row of `process` or `probs`.
#if defined(LOGITKIT_SAMPLER_WRITE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_WRITE_INL_H_
#undef LOGITKIT_SAMPLER_WRITE_INL_H_
#else
#define LOGITKIT_SAMPLER_WRITE_INL_H_
#endif

#include <algorithm>
#include "ops/sampler/cpu/kept-inl.h"
#include "ops/sampler/write.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

/// Turns values after stage 6 into a row of type `T`.
template <class T>
class RowWriter {
 public:
  RowWriter(const sampling::WriteCall& call, const sampling::Line& line)
      : call_(call), to_(static_cast<T*>(const_cast<void*>(line.data))), stride_(line.stride) {}

  /// Drops the tokens from `begin` to `end`.
  void fill(std::int64_t begin, std::int64_t end) const {
    HWY_ALIGN T nothing[kLanes];
    store(splat(call_.nothing()), nothing);
    if (stride_ == 1 && call_.writes_probs) {
      std::memset(to_ + begin, 0, (end - begin) * sizeof(T));
    } else if (stride_ == 1) {
      std::fill(to_ + begin, to_ + end, nothing[0]);
    } else {
      for (std::int64_t token = begin; token < end; ++token) to_[token * stride_] = nothing[0];
    }
  }

  /// `finish(x, ids)` gives the results of a vector.
  template <class Finish>
  HWY_INLINE void write_tile(int tile, const float* values, Finish finish) const {
    const int first = tile * kTileSize;
    const int count = lesser(kTileSize, call_.vocab_size - first);
    const bool direct = stride_ == 1 && count == kTileSize;
    HWY_ALIGN T staged[kTileSize];
    T* const to = direct ? to_ + first : staged;
    HWY_UNROLL(4)
    for (int offset = 0; offset < kTileSize; offset += kLanes) {
      store(finish(load(values + offset), hn::Iota(kInts, first + offset)), to + offset);
    }
    for (int offset = 0; !direct && offset < count; ++offset) {
      to_[(first + offset) * stride_] = staged[offset];
    }
  }

  template <class Finish>
  HWY_INLINE void write_list(TokenArray list, Finish finish) const {
    for (int index = 0; index < list.size; index += kLanes) {
      HWY_ALIGN T staged[kLanes];
      store(finish(load_padded(list.values, index, list.size), hn::LoadU(kInts, list.ids + index)),
            staged);
      for (int lane = 0; lane < lesser(kLanes, list.size - index); ++lane) {
        to_[list.ids[index + lane] * stride_] = staged[lane];
      }
    }
  }

 private:
  const sampling::WriteCall& call_;
  T* to_;
  std::int64_t stride_;
};

/// Writes the tiles for which `is_open(tile)`, drops the others, and then writes `list` over them.
/// The list already has its values, so the output may be the logits.
template <class T, class IsOpen, class Finish>
HWY_INLINE void write_all(const sampling::Row& row, const RowWriter<T>& writer, IsOpen is_open,
                          TokenArray list, Finish finish) {
  sampling::Row unmarked = row;
  unmarked.entry_count = 0;
  RowValues values(unmarked);
  int written = 0;
  for (int tile = 0; tile < sampling::tile_count(row.vocab_size); ++tile) {
    if (!is_open(tile)) continue;
    if (written < tile * kTileSize) writer.fill(written, tile * kTileSize);
    writer.write_tile(tile, values.open(tile), finish);
    written = (tile + 1) * kTileSize;
  }
  if (written < row.vocab_size) writer.fill(written, row.vocab_size);
  writer.write_list(list, finish);
}

/// Finite values stay finite, up to `largest`.
HWY_INLINE Floats divided(Floats x, float divisor, float largest) {
  const Floats quotient = divisor == 1 ? x : hn::Div(x, splat(divisor));
  return hn::IfThenElse(hn::IsFinite(x), hn::Clamp(quotient, splat(-largest), splat(largest)), x);
}

template <class T>
Status write_filtered(const sampling::WriteCall& call, const sampling::Row& row,
                      const RowWriter<T>& writer, const SurveySpace& space) {
  RowValues values(row);
  const float max = summarise(row, values, space.main);
  if (const Status status = sampling::status_from_max(max); status != Status::kOk) return status;
  const Survivors survivors = find_survivors(row, values, space.main, max);
  Weigher weigher(values, space.main, Weights::below(max, row.filters().scale));
  const sampling::Kept kept =
      find_kept(row.filters(), max, values, survivors, weigher, space.aside);
  const Floor floor(kept.floor);
  const auto is_open = [floor, tiles = survivors.tiles](int tile) HWY_ATTR {
    return tile < tiles.size && floor.keeps(tiles.values[tile], tile * kTileSize);
  };
  if (call.writes_probs) {
    const Weights weights = weigher.weights();
    const float share = 1 / weight_of(kept.mass);
    const float least = log2_of(kMinNormalFloat / share);
    write_all(row, writer, is_open, survivors.list, [=](Floats x, Ints ids) HWY_ATTR {
      const Floats log_weight = log_weights(x, weights);
      const Lanes positive = hn::And(kept_by(floor, x, ids), hn::Gt(log_weight, splat(least)));
      const Floats weight = exp2_in_range(hn::IfThenElseZero(positive, log_weight));
      return hn::IfThenElseZero(positive, hn::Mul(weight, splat(share)));
    });
  } else {
    const float divisor = call.divisor(row);
    const float largest = sampling::largest_of(dtype_of<T>());
    write_all(row, writer, is_open, survivors.list, [=](Floats x, Ints ids) HWY_ATTR {
      return hn::IfThenElse(kept_by(floor, x, ids), divided(x, divisor, largest),
                            splat(-kInfinity));
    });
  }
  return Status::kOk;
}

template <class T>
Status write_row_as(const sampling::WriteCall& call, const sampling::Row& row,
                    const sampling::Line& line, const SurveySpace& space) {
  const RowWriter<T> writer(call, line);
  Status status = row.status;
  if (status == Status::kOk && call.is_filtered()) {
    status = write_filtered(call, row, writer, space);
  } else if (status == Status::kOk) {
    const TokenArray list = space.main.list(row.entry_count);
    RowValues(row).read_entries(list, space.main.spare());
    const float divisor = call.divisor(row);
    const float largest = sampling::largest_of(dtype_of<T>());
    const auto finish = [=](Floats x, Ints) HWY_ATTR { return divided(x, divisor, largest); };
    if (call.needs_only_entries(row, line)) {
      writer.write_list(list, finish);
    } else {
      write_all(row, writer, [](int) { return true; }, list, finish);
    }
  }
  if (status == Status::kOk) writer.fill(call.vocab_size, call.width);
  if (status != Status::kOk && call.fills(status) && line.data != nullptr)
    writer.fill(0, call.width);
  return status;
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
