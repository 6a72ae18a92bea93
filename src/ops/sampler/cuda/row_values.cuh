#pragma once

// Reads the values of the block's row after stage 6: a tile to a warp, which gives each lane one
// group, or the tokens that have entries.

#include "cuda/cluster.cuh"
#include "ops/sampler/cuda/drafts.cuh"
#include "ops/sampler/cuda/readers.cuh"

namespace logitkit::cuda {

static_assert(kGroupSize == Octet<float>::kSize && kGroupsPerTile == kWarpSize);

__device__ __forceinline__ int first_token_of_lane(int tile) {
  return tile * kTileSize + lane_id() * kGroupSize;
}

/// One thread asks for `count` tiles of a row's logits.
__device__ __forceinline__ void prefetch_tiles(const sampling::Line& logits, int vocab_size,
                                               int tile, int count) {
  const int first = tile * kTileSize;
  if (first >= vocab_size || logits.stride != 1 || logits.data == nullptr) return;
  const int element_bytes = logits.dtype == DType::kFloat32 ? 4 : 2;
  prefetch_span(static_cast<const std::byte*>(logits.data) + std::ptrdiff_t{first} * element_bytes,
                lesser(count * kTileSize, vocab_size - first) * element_bytes);
}

/// A lane's loads for `kCount` tiles. Loading computes nothing, so that all can be in flight.
template <class Reader, int kCount>
struct TileLoads {
  typename Reader::Group groups[kCount];
  std::uint32_t marks[kCount];
  std::uint32_t allowed[kCount];

  /// `first_of(i)` is the lane's first token in the i-th tile.
  template <class FirstOf>
  __device__ __forceinline__ void load_logits(const sampling::Line& logits, int vocab_size,
                                              FirstOf first_of) {
    Reader::load(logits, vocab_size, first_of, groups);
  }

  template <class FirstOf>
  __device__ __forceinline__ void load_hiding(FirstOf first_of, bool with_marks = true) {
    const sampling::Row& row = shared().row;
    const auto word = [&](int item) { return lesser(first_of(item), row.vocab_size - 1) >> 5; };
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      marks[item] = 0;
      allowed[item] = ~0U;
    }
    if (!hides()) return;
    if (with_marks && row.entry_count > 0) {
#pragma unroll
      for (int item = 0; item < kCount; ++item) marks[item] = global(row.slot.marks)[word(item)];
      if constexpr (Reader::kIsNested) mark_drafts(word, marks);
    }
    if (row.mask.data == nullptr) return;
#pragma unroll
    for (int item = 0; item < kCount; ++item) allowed[item] = row.mask.word(word(item));
  }

  static __device__ __forceinline__ bool hides() {
    return shared().row.entry_count > 0 || shared().row.mask.data != nullptr;
  }

  /// The low eight bits are set for the lane's tokens that are masked or have an entry.
  [[nodiscard]] __device__ __forceinline__ unsigned hidden(int item) const {
    return (marks[item] | ~allowed[item]) >> (lane_id() % 4 * kGroupSize);
  }

  /// The same for those that have an entry.
  [[nodiscard]] __device__ __forceinline__ unsigned marked(int item) const {
    return marks[item] >> (lane_id() % 4 * kGroupSize);
  }

  /// Turns the groups' logits into values.
  template <class FirstOf>
  __device__ __forceinline__ void transform(FirstOf first_of) {
    Reader::transform(first_of, groups, [] {});
  }

  /// Turns the hidden values into -inf.
  __device__ __forceinline__ void hide() {
    if (!hides()) return;
#pragma unroll
    for (int item = 0; item < kCount; ++item) groups[item].hide(hidden(item));
  }

  /// Bit 8 * i + j is set if the lane's j-th token in the i-th tile is not hidden, and its value is
  /// at least `least_in(i)`.
  template <class LeastIn>
  [[nodiscard]] __device__ __forceinline__ unsigned bits_from(LeastIn least_in) const {
    unsigned bits = 0;
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      bits += (groups[item].bits_from(least_in(item)) & ~hidden(item)) << (kGroupSize * item);
    }
    return bits;
  }

  /// The same bits, for the tokens that `floor` keeps.
  template <class FirstOf>
  [[nodiscard]] __device__ __forceinline__ unsigned bits_kept(Floor floor, FirstOf first_of) const {
    const unsigned from_ties = bits_from([&](int) { return floor.value; });
    if (floor.last_tied >= shared().row.vocab_size) return from_ties;
    unsigned before_cut = 0;
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      const int count =
          lesser(greater(floor.last_tied, first_of(item) - 1) - first_of(item) + 1, kGroupSize);
      before_cut += ((1U << count) - 1) << (kGroupSize * item);
    }
    return (from_ties & before_cut) | bits_from([&](int) { return just_above(floor.value); });
  }

  template <class FirstOf>
  __device__ __forceinline__ void load(FirstOf first_of) {
    load_logits(shared().row.logits, shared().row.vocab_size, first_of);
    load_hiding(first_of);
  }

  /// Loads and transforms tiles that have been summarised.
  template <class FirstOf>
  __device__ __forceinline__ void open(FirstOf first_of) {
    load(first_of);
    transform(first_of);
  }
};

/// A lane's two entries of a chunk; past the last entry the value is -inf. With a nested reader,
/// the token is then -1, as it is for a draft that repeats an entry.
struct ChunkValues {
  Adjusted items[kChunkSize / kWarpSize];
};

/// A warp asks for a chunk of the slot's entries, if it has so many.
__device__ __forceinline__ void prefetch_chunk(int chunk) {
  const sampling::Row& row = shared().row;
  const int index = chunk * kChunkSize + 2 * lane_id();
  if (index < lesser(row.entry_count, row.slot_entries)) prefetch(row.slot.entries + index);
}

/// Token ids from `begin` to `end`.
struct TokenRange {
  int begin;
  int end;

  [[nodiscard]] __device__ __forceinline__ bool contains(int token) const {
    return token >= begin && token < end;
  }
};

/// Stands for a `TokenRange` that has every token.
struct AllTokens {
  static constexpr int begin = 0;

  static __device__ __forceinline__ bool contains(int /*token*/) { return true; }
};

/// Makes entry `index` what the penalties see of it. False if it only repeats an earlier one.
__device__ __forceinline__ bool count_recent(Entry& entry, int index, bool has_drafts) {
  const bool has_window = shared().row.settings.window > 0;
  if (has_drafts && (has_window || has_draft_in(tile_of(entry.token())))) {
    const DraftedEntry drafted = count_drafts(entry, index);
    entry = drafted.entry;
    return !drafted.is_repeat;
  }
  if (has_window) entry = entry.within_window(times_in_window(index));
  return true;
}

/// In a nested call a row's last entries may be drafts, which its slot does not hold.
template <class Reader>
__device__ __forceinline__ int last_stored_entry() {
  const sampling::Row& row = shared().row;
  return Reader::kIsNested ? greater(row.slot_entries - 1, 0) : row.entry_count - 1;
}

/// An entry outside `range` is left out, as if past the last. No load depends on a branch, so that
/// a lane's two entries wait for memory together.
template <class Reader, class Range = AllTokens>
__device__ __forceinline__ ChunkValues read_chunk(int chunk, Range range = {}) {
  constexpr int kCount = kChunkSize / kWarpSize;
  const sampling::Row& row = shared().row;
  const int first = chunk * kChunkSize + lane_id();
  const int last = last_stored_entry<Reader>();
  const bool has_drafts = Reader::kIsNested && shared().drafts.count > 0;
  Entry entries[kCount];
  float biases[kCount];
#pragma unroll
  for (int item = 0; item < kCount; ++item) {
    const int index = lesser(first + item * kWarpSize, last);
    entries[item] = global(row.slot.entries)[index];
    biases[item] = row.settings.has_bias ? global(row.slot.biases)[index] : 0.0F;
  }
#pragma unroll
  for (int item = 0; has_drafts && item < kCount; ++item) {
    const int draft = lesser(first + item * kWarpSize, row.entry_count - 1) - row.slot_entries;
    if (draft < 0) continue;
    entries[item] = Entry(draft_at(draft));
    biases[item] = 0;
  }
  ChunkValues values;
  bool is_real[kCount];
  bool allowed[kCount];
#pragma unroll
  for (int item = 0; item < kCount; ++item) {
    const int token = range.contains(entries[item].token()) ? entries[item].token() : range.begin;
    values.items[item] = {.value = Reader::value(token), .token = token};
    is_real[item] =
        range.contains(entries[item].token()) && first + item * kWarpSize < row.entry_count;
    allowed[item] = row.allows(token);
  }
  if (has_drafts || row.settings.window > 0) {
#pragma unroll
    for (int item = 0; item < kCount; ++item) {
      is_real[item] &= count_recent(entries[item], first + item * kWarpSize, has_drafts);
    }
  }
#pragma unroll
  for (int item = 0; item < kCount; ++item) {
    float& x = values.items[item].value;
    if (row.settings.has_bias) x = add_bias(x, biases[item]);
    x = penalize(x, entries[item], row.settings.penalties, row.bans_stops());
    if (!allowed[item] || !is_real[item]) x = -kInfinity;
    if (Reader::kIsNested && !is_real[item]) values.items[item].token = -1;
  }
  return values;
}

}  // namespace logitkit::cuda
