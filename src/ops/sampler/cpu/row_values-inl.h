// Reads the values of a row after stage 6: a tile at a time, or the tokens that have entries.
#if defined(LOGITKIT_SAMPLER_ROW_VALUES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITKIT_SAMPLER_ROW_VALUES_INL_H_
#undef LOGITKIT_SAMPLER_ROW_VALUES_INL_H_
#else
#define LOGITKIT_SAMPLER_ROW_VALUES_INL_H_
#endif

#include <algorithm>
#include <cstring>

#include "core/dispatch.h"
#include "cpu/math-inl.h"
#include "cpu/vector-inl.h"
#include "ops/sampler/cpu/workspace.h"
#include "ops/sampler/row.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {

/// Widens `count` elements of a line, from token `first` on.
template <class T>
HWY_INLINE void read_run(const sampling::Line& line, int first, int count, float* HWY_RESTRICT to) {
  const T* from = static_cast<const T*>(line.data) + first * line.stride;
  int index = 0;
  for (; line.stride == 1 && index + kLanes <= count; index += kLanes) {
    hn::StoreU(load(from + index), kFloats, to + index);
  }
  for (; index < count; ++index) to[index] = widen(from[index * line.stride]);
}

/// Widens the elements of a line at `ids`.
template <class T>
HWY_INLINE void read_scattered(const sampling::Line& line, const int* HWY_RESTRICT ids, int count,
                               float* HWY_RESTRICT to) {
  const T* from = static_cast<const T*>(line.data);
  const std::int64_t stride = line.stride;
  for (int index = 0; index < count; ++index) to[index] = widen(from[ids[index] * stride]);
}

/// The vectors of one tile, by offset.
template <class T, bool kHides>
struct TileVectors {
  const T* from;
  const std::uint32_t* hidden;  ///< A bit a token.
  const T* ahead;               ///< Another tile, which is asked for as this one is read; or null.

  HWY_INLINE Floats operator[](int offset) const {
    if (ahead != nullptr) prefetch_line(ahead, offset);
    const Floats x = load(from + offset);
    if constexpr (!kHides) return x;
    return hn::IfThenElse(lanes_from_bits(hidden, offset), splat(-kInfinity), x);
  }
};

/// A tile's values hide, as -inf, its padding and the tokens that are masked or have an entry.
class RowValues {
 public:
  explicit RowValues(const sampling::Row& row)
      : row_(row),
        hides_(row.entry_count > 0 || row.mask.data != nullptr),
        direct_tiles_(row.logits.stride == 1 && row.softcap == 0 && row.bias.data == nullptr
                          ? row.vocab_size / kTileSize
                          : 0) {}

  /// Calls `visit(tile, vectors)` on the tiles from `begin` to `end`. `T` is the logits' type.
  template <class T, class Visit>
  HWY_INLINE void stream(int begin, int end, Visit visit) {
    const T* const logits = static_cast<const T*>(row_.logits.data);
    const int direct_end = lesser(end, direct_tiles_);
    // The hardware's own prefetcher stops at every page.
    const auto ahead_of = [logits, last = direct_tiles_ - 1](int tile) {
      constexpr int kAhead = 4096 / (kTileSize * sizeof(T));
      const T* const ahead = logits + lesser(tile + kAhead, last) * kTileSize;
      HWY_ASSUME(ahead != nullptr);
      return ahead;
    };
    int tile = begin;
    if (hides_) {
      for (std::uint32_t merged[kTileWords]; tile < direct_end; ++tile) {
        visit(tile, TileVectors<T, true>{logits + tile * kTileSize, hidden_words(tile, merged),
                                         ahead_of(tile)});
      }
    }
    for (; tile < direct_end; ++tile) {
      visit(tile, TileVectors<T, false>{logits + tile * kTileSize, nullptr, ahead_of(tile)});
    }
    for (; tile < end; ++tile) visit(tile, TileVectors<float, false>{open(tile), nullptr, nullptr});
  }

  /// A tile's values, until the next call.
  const float* open(int tile) {
    if (tile >= direct_tiles_) {
      stage(tile);
      return visible(opened_, tile);
    }
    return dispatch_float(row_.logits.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
      return visible(static_cast<const T*>(row_.logits.data) + tile * kTileSize, tile);
    });
  }

  /// Fills `list` with the tokens that have entries. `spare` has room for as many floats.
  void read_entries(TokenArray list, float* spare) const {
    float* HWY_RESTRICT values = list.values;
    int* HWY_RESTRICT ids = list.ids;
    const Entry* HWY_RESTRICT entries = row_.slot.entries;
    for (int index = 0; index < list.size; ++index) ids[index] = entries[index].token();
    const auto gather = [&](const sampling::Line& line, float* to) HWY_ATTR {
      dispatch_float(line.dtype, [&]<class T>(std::type_identity<T>)
                                     HWY_ATTR { read_scattered<T>(line, ids, list.size, to); });
    };
    gather(row_.logits, values);
    if (row_.bias.data != nullptr) gather(row_.bias, spare);
    transform(values, spare, list.size);

    const float* HWY_RESTRICT biases = row_.slot.biases;
    if (row_.settings.has_bias) {
      for (int index = 0; index < list.size; ++index) {
        values[index] = add_bias(values[index], biases[index]);
      }
    }
    const Penalties penalties = row_.settings.penalties;
    const bool bans_stops = row_.bans_stops();
    const bool windowed = row_.settings.window > 0;
    const int counted = windowed ? lesser(list.size, kMaxPenaltyWindow) : 0;
    for (int index = 0; index < counted; ++index) {
      const Entry entry = entries[index].within_window(row_.slot.recent->counts[index]);
      values[index] = penalize(values[index], entry, penalties, bans_stops);
    }
    const Penalties rest = windowed ? Penalties{} : penalties;
    for (int index = counted; index < list.size; ++index) {
      values[index] = penalize(values[index], entries[index], rest, bans_stops);
    }
    if (row_.mask.data == nullptr) return;
    // In two loops, since one compiles to a branch that cannot be predicted.
    for (int index = 0; index < list.size; ++index) {
      spare[index] = reinterpret<float>(row_.mask.word(ids[index] >> 5));
    }
    for (int index = 0; index < list.size; ++index) {
      const bool allowed =
          (reinterpret<std::uint32_t>(spare[index]) >> (ids[index] & 31) & 1U) != 0;
      const float value = values[index];
      values[index] = allowed ? value : -kInfinity;
    }
  }

 private:
  static constexpr int kTileWords = kTileSize / 32;

  /// `from` may be `opened_`.
  template <class T>
  HWY_INLINE const float* visible(const T* from, int tile) {
    const auto copy = [&](auto vectors) LOGITKIT_INLINE_LAMBDA {
      HWY_UNROLL(16)
      for (int offset = 0; offset < kTileSize; offset += kLanes) {
        store(vectors[offset], opened_ + offset);
      }
    };
    if (hides_) {
      std::uint32_t merged[kTileWords];
      copy(TileVectors<T, true>{from, hidden_words(tile, merged), nullptr});
    } else if constexpr (std::is_same_v<T, float>) {
      return from;
    } else {
      copy(TileVectors<T, false>{from, nullptr, nullptr});
    }
    return opened_;
  }

  HWY_INLINE const std::uint32_t* hidden_words(int tile, std::uint32_t* HWY_RESTRICT merged) const {
    const int first = tile * kTileWords;
    if (row_.mask.data == nullptr) return row_.slot.marks + first;
    if (HWY_LIKELY(row_.mask.stride == 1 && (tile + 1) * kTileSize <= row_.vocab_size)) {
      const std::uint32_t* const allowed =
          static_cast<const std::uint32_t*>(row_.mask.data) + first;
      __builtin_prefetch(allowed + lesser(8 * kTileWords, row_.vocab_size / 32 - first));
      for (int word = 0; word < kTileWords; ++word) merged[word] = ~allowed[word];
    } else {
      gather_banned(first, merged);
    }
    if (row_.entry_count > 0) {
      for (int word = 0; word < kTileWords; ++word) merged[word] |= row_.slot.marks[first + word];
    }
    return merged;
  }

  HWY_NOINLINE void gather_banned(int first_word, std::uint32_t* banned) const {
    const int last = (row_.vocab_size - 1) / 32;  // Tokens past it are padding, and -inf already.
    for (int word = 0; word < kTileWords; ++word) {
      banned[word] = ~row_.mask.word(lesser(first_word + word, last));
    }
  }

  /// Puts a tile that is strided, partial or transformed into `opened_`.
  HWY_NOINLINE void stage(int tile) {
    const int first = tile * kTileSize;
    const int count = lesser(kTileSize, row_.vocab_size - first);
    const auto read = [&](const sampling::Line& line, float* to) HWY_ATTR {
      dispatch_float(line.dtype, [&]<class T>(std::type_identity<T>)
                                     HWY_ATTR { read_run<T>(line, first, count, to); });
    };
    HWY_ALIGN float bias[kTileSize];
    read(row_.logits, opened_);
    if (row_.bias.data != nullptr) read(row_.bias, bias);
    transform(opened_, bias, count);
    std::fill(opened_ + count, opened_ + kTileSize, -kInfinity);
  }

  /// Stage 2, and the dense bias. `values` has room for a whole last vector.
  HWY_INLINE void transform(float* HWY_RESTRICT values, const float* HWY_RESTRICT bias,
                            int count) const {
    if (row_.softcap != 0) {
      constexpr int kEach = 4;
      const Softcap softcap(row_.softcap);
      int first = 0;
      for (; first + kEach * kLanes <= count; first += kEach * kLanes) {
        Floats x[kEach];
        for (std::size_t item = 0; item < kEach; ++item) {
          x[item] = load(values + first + item * kLanes);
        }
        softcap.apply<Infinities::kStay>(x);
        for (std::size_t item = 0; item < kEach; ++item) {
          store(x[item], values + first + item * kLanes);
        }
      }
      for (; first < count; first += kLanes) {
        Floats x[] = {load_padded(values, first, count)};
        softcap.apply<Infinities::kStay>(x);
        store(x[0], values + first);
      }
    }
    if (row_.bias.data != nullptr) {
      for (int index = 0; index < count; ++index) {
        values[index] = add_bias(values[index], bias[index]);
      }
    }
  }

  const sampling::Row& row_;
  bool hides_;
  int direct_tiles_;  // The tiles before this one are read where they lie.
  HWY_ALIGN float opened_[kTileSize];
};

/// Calls `visit(offset)` for each of a tile's values that is at least `least`, in order.
template <class Visit>
HWY_INLINE void for_each_from(const float* values, float least, Visit&& visit) {
  // All comparisons come first, so that the branches follow the few hits and not the vectors.
  std::uint64_t hits[kTileSize / 64] = {};
  HWY_UNROLL(16)
  for (int offset = 0; offset < kTileSize; offset += kLanes) {
    hits[offset / 64] |= bits_from_lanes(hn::Ge(load(values + offset), splat(least)))
                         << (offset % 64);
  }
  unsigned words = 0;
  for (int word = 0; word < kTileSize / 64; ++word) words |= unsigned{hits[word] != 0} << word;
  while (words != 0) {
    const int word = __builtin_ctz(words);
    visit(word * 64 + __builtin_ctzll(hits[word]));
    hits[word] &= hits[word] - 1;
    words ^= unsigned{hits[word] == 0} << word;
  }
}

}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
