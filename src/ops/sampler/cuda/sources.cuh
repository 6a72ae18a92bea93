#pragma once

// The two places where a block finds tokens once the row is summarised: the row itself, of
// which it opens only some tiles, and the shortlist. Every function here is called by the whole
// block. Loops are kept rolled: this code runs once, so its length is its cost.

#include "math/order.h"
#include "ops/sampler/cuda/row_values.cuh"

namespace logitkit::cuda {

/// No token of the tile without an entry has a greater key.
__device__ __forceinline__ Key tile_ceiling(int tile) {
  return key_of(shared().tiles[tile].max, tile * kTileSize);
}

/// Calls `visit(index)` on this thread's share of the indices under `count`.
template <class Visit>
__device__ __forceinline__ void for_each_index(int count, Visit visit) {
#pragma unroll 1
  for (int index = thread_id(); index < count; index += kDrawThreads) visit(index);
}

template <class Visit>
__device__ __forceinline__ void for_each_tile(Visit visit) {
  for_each_index(row_tiles(), visit);
}

template <class Visit>
__device__ __forceinline__ void for_each_cached(Visit visit) {
  for_each_index(lesser(shared().row.entry_count, kCachedEntries), visit);
}

__device__ __forceinline__ bool has_chunk_top(int index) {
  return has_uncached_entries() && index < row_chunks();
}

/// Calls `visit(value)` on each summary, which is -inf or the value of a token of its own.
template <class Visit>
__device__ __forceinline__ void for_each_summary(Visit visit) {
  for_each_tile([&](int tile) { visit(shared().tiles[tile].max); });
  for_each_cached([&](int index) { visit(shared().cached[index].value); });
  if (has_chunk_top(thread_id())) visit(shared().chunk_tops[thread_id()]);
}

/// Calls `visit(value, token)` on the tokens that have entries, and values from `least` up.
template <class Reader, class Visit>
__device__ __forceinline__ void for_each_entry(float least, Visit visit) {
  const auto visit_from_least = [&](Adjusted adjusted) {
    if (adjusted.value >= least) visit(adjusted.value, adjusted.token);
  };
  for_each_cached([&](int index) { visit_from_least(shared().cached[index]); });
  if (!has_uncached_entries()) return;
  const auto top_of_lane = [](int lane) { return lane * kDrawWarps + warp_id(); };
  const int own = top_of_lane(lane_id());
  unsigned wanted =
      __ballot_sync(kFullWarp, has_chunk_top(own) && shared().chunk_tops[own] >= least);
#pragma unroll 1
  for (; wanted != 0; wanted &= wanted - 1) {
    const int first = top_of_lane(__ffs(static_cast<int>(wanted)) - 1);
#pragma unroll 1
    for (int chunk = first < kCachedChunks ? first + kChunkTops : first; chunk < row_chunks();
         chunk += kChunkTops) {
      const ChunkValues values = read_chunk<Reader>(chunk);
#pragma unroll
      for (const Adjusted adjusted : values.items) visit_from_least(adjusted);
    }
  }
}

/// The tiles that a warp has open. A short batch ends in tiles past the row's end.
template <class Reader>
struct OpenBatch {
  TileLoads<Reader, Reader::kOpenBatch> loads;
  int firsts[Reader::kOpenBatch];  ///< The lane's first token in each.

  [[nodiscard]] __device__ __forceinline__ auto first_of() const {
    return [this](int item) { return firsts[item]; };
  }

  /// Calls `visit(token)` for each bit that `TileLoads` found. Hits are few, so a lane takes those
  /// of the whole batch in one loop.
  template <class Visit>
  __device__ __forceinline__ void for_each_hit(unsigned hits, Visit visit) const {
#pragma unroll 1
    while (hits != 0) {
      const int bit = 31 - __clz(static_cast<int>(hits));
      hits ^= 1U << bit;
      int first = firsts[0];
#pragma unroll
      for (int item = 1; item < Reader::kOpenBatch; ++item) {
        first = bit >= item * kGroupSize ? firsts[item] : first;
      }
      visit(first + (bit & (kGroupSize - 1)));
    }
  }
};

/// Queues the tiles that are `wanted`, and returns how many.
template <class Wanted>
__device__ __forceinline__ int queue_tiles(Wanted wanted) {
  for_each_tile([&](int tile) {
    if (wanted(tile)) {
      shared().queue[atomicAdd(&shared().counter, 1)] = static_cast<std::uint16_t>(tile);
    }
  });
  return take_count(shared().counter);
}

/// Queues the tiles that may hold a key from `floor` up.
__device__ __forceinline__ int queue_tiles_from(Key floor) {
  return queue_tiles([&](int tile) { return tile_ceiling(tile) >= floor; });
}

/// Opens the `count` queued tiles, and calls `visit(batch)` with a whole warp on each `OpenBatch`,
/// until it returns false. A barrier must follow.
template <class Reader, class Visit>
__device__ __forceinline__ void open_tiles_while(int count, Visit visit) {
  const auto first_at = [&](int place) {
    return first_token_of_lane(place < count ? shared().queue[place] : kMaxTiles);
  };
  // A warp takes neighbours in the queue: few warps with full batches issue the fewest
  // instructions.
  constexpr int kStep = Reader::kOpenBatch * kDrawWarps;
#pragma unroll 1
  for (int place = warp_id() * Reader::kOpenBatch; place < count; place += kStep) {
    OpenBatch<Reader> batch;
#pragma unroll
    for (int item = 0; item < Reader::kOpenBatch; ++item) {
      batch.firsts[item] = first_at(place + item);
    }
    batch.loads.open(batch.first_of());
    if (!visit(batch)) return;
  }
}

template <class Reader, class Visit>
__device__ __forceinline__ void open_tiles(int count, Visit visit) {
  open_tiles_while<Reader>(count, [&](OpenBatch<Reader>& batch) {
    visit(batch);
    return true;
  });
}

/// Collects keys in shared memory, in any order, until it is full.
class KeyCollector {
 public:
  __device__ __forceinline__ KeyCollector(Key* to, int capacity) : to_(to), capacity_(capacity) {}

  __device__ __forceinline__ void add(Key key) const {
    const int place = sparse_add(shared().counter, 1);
    if (place < capacity_) to_[place] = key;
  }

  /// Notes only the ids, with an ordinal that no value has: one lane may have many hits, and
  /// `finish_hits` then loads their values a token to a thread. A whole warp calls this, and gets
  /// false if there is no more room.
  template <class Batch>
  __device__ __forceinline__ bool add_hits(const Batch& batch, unsigned hits) const {
    int place = hits != 0 ? sparse_add(shared().counter, __popc(hits)) : 0;
    const bool has_room = place < capacity_;
    batch.for_each_hit(has_room ? hits : 0, [&](int token) {
      if (place < capacity_) to_[place++] = key_of(0U, token);
    });
    return __all_sync(kFullWarp, static_cast<int>(has_room)) != 0;
  }

  /// How many were added; over the capacity if some found no room. It is a barrier.
  static __device__ __forceinline__ int finish() { return take_count(shared().counter); }

  /// Like `finish`, but a barrier must follow before a thread reads beyond its share. A thread
  /// loads `kInFlight` values at a time.
  template <class Reader, int kInFlight = 1>
  [[nodiscard]] __device__ __forceinline__ int finish_hits() const {
    const int count = finish();
    const int end = lesser(count, capacity_);
#pragma unroll 1
    for (int first = thread_id(); first < end; first += kInFlight * kDrawThreads) {
      Key keys[kInFlight];
      float values[kInFlight];
#pragma unroll
      for (int item = 0; item < kInFlight; ++item) {
        const int index = first + item * kDrawThreads;
        keys[item] = index < end ? to_[index] : kLowestFiniteKey;
        values[item] = keys[item] >> 32 == 0 ? Reader::value(token_of(keys[item])) : 0;
      }
#pragma unroll
      for (int item = 0; item < kInFlight; ++item) {
        if (keys[item] >> 32 != 0) continue;
        to_[first + item * kDrawThreads] = key_of(values[item], token_of(keys[item]));
      }
    }
    return count;
  }

 private:
  Key* to_;
  int capacity_;
};

/// Keys from `low` to `high`, in a row whose greatest value is `max`.
struct KeyRange {
  Key low;
  Key high;
  float max;

  [[nodiscard]] __device__ __forceinline__ bool reaches_top() const {
    return high >= ceiling_at(max);
  }

  /// Calls `visit(key)` if the key is inside, and counts it if it is above.
  template <class Visit>
  __device__ __forceinline__ void sort(Key key, int& above, Visit visit) const {
    above += static_cast<int>(key > high);
    if (key >= low && key <= high) visit(key);
  }
};

/// The whole row. Each call adds to `above` this thread's share of the keys above the range.
template <class Reader>
struct RowSource {
  static constexpr bool kIsRow = true;

  /// Calls `visit(value)` on every token of the `count` queued tiles, with -inf for those that
  /// are hidden. A barrier must follow.
  template <class Visit>
  static __device__ __forceinline__ void for_each_tile_value(int count, Visit visit) {
    open_tiles<Reader>(count, [&](auto& batch) {
      batch.loads.hide();
#pragma unroll
      for (const auto& values : batch.loads.groups) {
#pragma unroll
        for (int index = 0; index < kGroupSize; ++index) {
          visit(values[index]);
        }
      }
    });
  }

  /// Calls `visit(value)` on the tokens from `floor` up, and on some under it.
  template <class Visit>
  static __device__ __forceinline__ void for_each_value(Key floor, Visit visit) {
    for_each_tile_value(queue_tiles_from(floor), visit);
    for_each_entry<Reader>(value_of(floor), [&](float x, int /*token*/) { visit(x); });
  }

  /// Calls `visit(key)` on the range's keys. A barrier must follow.
  template <class Visit>
  static __device__ __forceinline__ void for_each_key(KeyRange range, int& above, Visit visit) {
    scan(range, above, visit, [&](const auto& batch, unsigned hits) {
      batch.for_each_hit(hits, [&](int token) { visit(key_of(Reader::value(token), token)); });
      return true;
    });
  }

  /// Returns how many tokens are greater than `value`, and calls `visit(token, count)` on those
  /// that equal it, by ones or by tiles. It may leave out those under `floor`.
  template <class Visit>
  static __device__ __forceinline__ int count_ties(float value, Key floor, Visit visit) {
    int above = 0;
    open_tiles<Reader>(queue_tiles_from(greater(floor, floor_at(value))), [&](const auto& batch) {
      const unsigned higher = batch.loads.bits_from([&](int) { return just_above(value); });
      const unsigned tied = batch.loads.bits_from([&](int) { return value; }) & ~higher;
      above += __popc(higher);
#pragma unroll
      for (int item = 0; item < Reader::kOpenBatch; ++item) {
        const int count = warp_sum(__popc(tied >> (item * kGroupSize) & 0xFFU));
        if (lane_id() == 0 && count > 0) visit(batch.firsts[item], count);
      }
    });
    for_each_entry<Reader>(value, [&](float x, int token) {
      above += static_cast<int>(x > value);
      if (x == value) visit(token, 1);
    });
    return block_sum(above);
  }

  /// Collects the range's keys, and returns how many there are. If they do not fit, that and
  /// `above` may fall short.
  static __device__ __forceinline__ int gather(KeyRange range, int& above, KeyCollector collector) {
    scan(
        range, above, [&](Key key) { collector.add(key); },
        [&](const auto& batch, unsigned hits) { return collector.add_hits(batch, hits); });
    const int count = collector.finish_hits<Reader>();
    __syncthreads();
    return count;
  }

 private:
  template <class VisitKey, class VisitHits>
  static __device__ __forceinline__ void scan(KeyRange range, int& above, VisitKey visit_key,
                                              VisitHits visit_hits) {
    open_tiles_while<Reader>(queue_tiles_from(range.low), [&](const auto& batch) {
      const unsigned higher =
          range.reaches_top() ? 0 : batch.loads.bits_kept(Floor(range.high + 1), batch.first_of());
      above += __popc(higher);
      return visit_hits(batch, batch.loads.bits_kept(Floor(range.low), batch.first_of()) & ~higher);
    });
    for_each_entry<Reader>(value_of(range.low), [&](float x, int token) {
      range.sort(key_of(x, token), above, visit_key);
    });
  }
};

/// The first `size` keys of the shortlist, with the same calls as `RowSource`.
struct ShortlistSource {
  static constexpr bool kIsRow = false;

  int size;

  template <class Visit>
  __device__ __forceinline__ void for_each_key(KeyRange range, int& above, Visit visit) const {
    for_each_index(size, [&](int index) { range.sort(shared().shortlist[index], above, visit); });
  }

  __device__ __forceinline__ int gather(KeyRange range, int& above, KeyCollector collector) const {
    for_each_key(range, above, [&](Key key) { collector.add(key); });
    return KeyCollector::finish();
  }
};

}  // namespace logitkit::cuda
