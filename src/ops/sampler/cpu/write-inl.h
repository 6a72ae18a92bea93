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
  RowWriter(const sampling::WriteCall& call, const sampling::Row& row, const sampling::Line& line)
      : call_(call),
        to_(static_cast<T*>(const_cast<void*>(line.data))),
        stride_(line.stride),
        in_place_(line.data == row.logits.data) {}

  [[nodiscard]] T* data() const { return to_; }
  [[nodiscard]] bool is_in_place() const { return in_place_; }
  [[nodiscard]] bool is_contiguous() const { return stride_ == 1; }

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

  /// Writes the tiles from `begin` to `end`. `finish(x, ids)` gives the results of a vector. Unless
  /// in place, they go out by memcpy, which unlike stores need not read the lines that it writes.
  template <class Logit, class Finish>
  HWY_NOINLINE void write_tiles(RowValues& values, int begin, int end, Finish finish) const {
    constexpr int kStaged = 8192 / sizeof(T);
    HWY_ALIGN T staged[kStaged];
    for (int first = begin * kTileSize; first < end * kTileSize; first += kStaged) {
      const int last = lesser(first + kStaged, end * kTileSize);
      const bool direct = in_place_ && stride_ == 1 && last <= call_.vocab_size;
      T* const to = direct ? to_ + first : staged;
      values.stream<Logit>(
          tile_of(first), tile_of(last), [&](int tile, auto vectors) LOGITKIT_INLINE_LAMBDA {
            HWY_UNROLL(4)
            for (int offset = 0; offset < kTileSize; offset += kLanes) {
              const int token = tile * kTileSize + offset;
              store(finish(vectors[offset], hn::Iota(kInts, token)), to + (token - first));
            }
          });
      if (!direct) put(staged, first, lesser(last, call_.vocab_size));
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
  HWY_NOINLINE void put(const T* from, int begin, int end) const {
    if (stride_ == 1) {
      std::memcpy(to_ + begin, from, (end - begin) * sizeof(T));
      return;
    }
    for (int token = begin; token < end; ++token) to_[token * stride_] = from[token - begin];
  }

  const sampling::WriteCall& call_;
  T* to_;
  std::int64_t stride_;
  bool in_place_;
};

/// Writes the tiles for which `is_open(tile)`, and drops the others. The output may be the logits.
/// What it writes for tokens that have entries is yet to be written over.
template <class T, class IsOpen, class Finish>
HWY_INLINE void write_all(const sampling::Row& row, const RowWriter<T>& writer, IsOpen is_open,
                          Finish finish) {
  sampling::Row unmarked = row;
  unmarked.entry_count = 0;
  RowValues values(unmarked);
  const int tiles = sampling::tile_count(row.vocab_size);
  for (int begin = 0, end = 0; begin < tiles; begin = end) {
    const bool open = is_open(begin);
    while (end < tiles && is_open(end) == open) ++end;
    if (!open) {
      writer.fill(begin * kTileSize, lesser(end * kTileSize, row.vocab_size));
      continue;
    }
    dispatch_float(row.logits.dtype, [&]<class Logit>(std::type_identity<Logit>) HWY_ATTR {
      writer.template write_tiles<Logit>(values, begin, end, finish);
    });
  }
}

/// Gives values over the row's temperature. Finite ones stay finite in a `T`.
template <class T>
auto quotients_of(const sampling::WriteCall& call, const sampling::Row& row) {
  return [divider = sampling::Divider::by(call.divisor(row)),
          largest = sampling::largest_of(dtype_of<T>())](Floats x,
                                                         Ints /*ids*/) LOGITKIT_INLINE_LAMBDA {
    const Floats quotient = hn::Mul(hn::Mul(x, splat(divider.factor)), splat(divider.extra_factor));
    return hn::IfThenElse(hn::IsFinite(x), hn::Clamp(quotient, splat(-largest), splat(largest)), x);
  };
}

/// Gives probabilities, and 0 for any that would be subnormal.
inline auto probabilities_of(const Softmax& softmax) {
  const float share = 1 / softmax.total;
  return [share, least = log2_of(2 * kMinNormalFloat / share), weights = softmax.weights,
          floor = Floor(softmax.floor)](Floats x, Ints ids) LOGITKIT_INLINE_LAMBDA {
    const Floats log_weight = log_weights(x, weights);
    const Floats weight = exp2_in_range(at_least(log_weight, least)).value();
    return hn::IfThenElseZero(hn::And(kept_by(floor, x, ids), hn::Gt(log_weight, splat(least))),
                              hn::Mul(weight, splat(share)));
  };
}

/// `probs` for a row with no filter, into a contiguous output, which never overlaps its logits. The
/// one pass leaves each tile's weights there, so that no exponential is taken twice.
inline Status write_softmax(const sampling::Row& row, const RowWriter<float>& writer,
                            const Workspace& workspace) {
  RowValues values(row);
  const TokenArray tiles = workspace.tiles();
  const float scale = row.filters().scale;
  const bool clean = dispatch_float(row.logits.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    return sum_tiles<T, Sums::kStoredWeights>(values, scale, workspace, 0, tiles.size,
                                              std::span(writer.data(), row.vocab_size));
  });
  const float max = summarise_entries(row, values, workspace, clean);
  if (const Status status = sampling::status_from_max(max); status != Status::kOk) return status;
  const Survivors all{.tiles = tiles, .list = workspace.list(row.entry_count)};
  Weigher weigher(values, workspace, Weights::below(max, scale));
  const auto finish =
      probabilities_of({weigher.weights(), kLowestFiniteKey, weight_of(weigher.total(all))});
  float* const shares = workspace.spare();
  for (int tile = 0; tile < tiles.size; tile += kLanes) {
    store(finish(load_padded(tiles.values, tile, tiles.size), hn::LoadU(kInts, tiles.ids + tile)),
          shares + tile);
  }
  const int whole = row.vocab_size / kTileSize;
  for (int tile = 0; tile < whole; ++tile) {
    const float share = shares[tile];
    const Floats least = splat(greater(kLeastWeight, kMinNormalFloat / share));
    float* const weights = writer.data() + std::ptrdiff_t{tile} * kTileSize;
    HWY_UNROLL(16)
    for (int offset = 0; offset < kTileSize; offset += kLanes) {
      const Floats weight = load(weights + offset);
      store(hn::IfThenElseZero(hn::Gt(weight, least), hn::Mul(weight, splat(share))),
            weights + offset);
    }
  }
  writer.write_tiles<float>(values, whole, tiles.size, finish);  // A partial tile is widened first.
  writer.write_list(all.list, finish);
  return Status::kOk;
}

template <class T>
Status write_filtered(const sampling::WriteCall& call, const sampling::Row& row,
                      const RowWriter<T>& writer, const SurveySpace& space) {
  if constexpr (std::is_same_v<T, float>) {
    const sampling::Method& filters = row.filters();
    const bool keeps_all = filters.needs_row_mass && filters.top_p == 1 && filters.min_p == 0;
    if (call.writes_probs && keeps_all && writer.is_contiguous()) {
      return write_softmax(row, writer, space.main);
    }
  }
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
  const auto write = [&](auto finish) HWY_ATTR {
    write_all(row, writer, is_open, finish);
    writer.write_list(survivors.list, finish);
  };
  if constexpr (std::is_same_v<T, float>) {
    if (call.writes_probs) {
      write(probabilities_of({weigher.weights(), kept.floor, weight_of(kept.mass)}));
      return Status::kOk;
    }
  }
  write([floor, quotients = quotients_of<T>(call, row)](Floats x, Ints ids) LOGITKIT_INLINE_LAMBDA {
    return hn::IfThenElse(kept_by(floor, x, ids), quotients(x, ids), splat(-kInfinity));
  });
  return Status::kOk;
}

template <class T>
void write_unfiltered(const sampling::WriteCall& call, const sampling::Row& row,
                      const RowWriter<T>& writer, const sampling::Line& line,
                      const Workspace& workspace) {
  const auto finish = quotients_of<T>(call, row);
  const TokenArray list = workspace.list(row.entry_count);
  // The entries' logits are read last, from the cache, unless they are to be written over.
  const bool in_place = writer.is_in_place();
  if (in_place) RowValues(row).read_entries(list, workspace.spare());
  if (!call.needs_only_entries(row, line)) {
    write_all(row, writer, [](int) { return true; }, finish);
  }
  if (!in_place) RowValues(row).read_entries(list, workspace.spare());
  writer.write_list(list, finish);
}

template <class T>
Status write_row_as(const sampling::WriteCall& call, const sampling::Row& row,
                    const sampling::Line& line, const SurveySpace& space) {
  const RowWriter<T> writer(call, row, line);
  Status status = row.status;
  if (status == Status::kOk && call.is_filtered()) {
    status = write_filtered(call, row, writer, space);
  } else if (status == Status::kOk) {
    write_unfiltered(call, row, writer, line, space.main);
  }
  if (status == Status::kOk) writer.fill(call.vocab_size, call.width);
  if (status != Status::kOk && call.fills(status) && line.data != nullptr) {
    writer.fill(0, call.width);
  }
  return status;
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
