#pragma once

// A table in each block of a cluster, which all the cluster's warps fill.

#include "cuda/block.cuh"
#include "cuda/cluster.cuh"

namespace logitkit::cuda {

/// Each warp posts one `T`, and then every warp may read all of them. It lies in shared memory, and
/// serves once. Every thread makes both calls. `Blocks` is `Cluster` or `LoneBlock`.
template <class T, int kMostWarps>
class Inbox {
 public:
  /// The earlier this comes, the less `post` waits.
  template <class Blocks>
  __device__ __forceinline__ void open() {
    if constexpr (kHasCode<Blocks> && std::is_same_v<Blocks, Cluster>) {
      if (thread_id() == 0) {
        const unsigned bytes = blockDim.x / kWarpSize * Blocks::size() * kWords * sizeof(Word);
        asm volatile(
            "mbarrier.init.shared.b64 [%0], 1;"
            "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
            "fence.mbarrier_init.release.cluster;" ::"r"(address_of(arrivals_)),
            "r"(bytes)
            : "memory");
      }
      __syncwarp();
      asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    }
  }

  /// Returns when the table is full. An asynchronous store counts itself in as it lands, so there
  /// is no fence to wait for, and no block ends while a store to it is on the way.
  template <class Blocks>
  __device__ __forceinline__ void post(unsigned warp, const T& value) {
    Word words[kWords] = {};
    memcpy(words, &value, sizeof(T));
    if constexpr (kHasCode<Blocks> && std::is_same_v<Blocks, Cluster>) {
      Blocks::wait();
      if (lane_id() < Blocks::size()) {
#pragma unroll
        for (int word = 0; word < kWords; ++word) send(slots_[warp][word], words[word], lane_id());
      }
      while (!is_full()) {
      }
    } else {
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        if (lane_id() == 0) slots_[warp][word] = words[word];
      }
      __syncthreads();
    }
  }

  __device__ __forceinline__ T operator[](unsigned warp) const {
    Word words[kWords];
#pragma unroll
    for (int word = 0; word < kWords; ++word) words[word] = slots_[warp][word];
    T value;
    memcpy(static_cast<void*>(&value), words, sizeof(T));
    return value;
  }

 private:
  using Word = std::uint64_t;
  static constexpr int kWords = divide_up(sizeof(T), sizeof(Word));

  static __device__ __forceinline__ unsigned address_of(const Word& word) {
    return static_cast<unsigned>(__cvta_generic_to_shared(&word));
  }

  __device__ __forceinline__ void send(const Word& slot, Word word, int rank) {
    asm volatile(
        "{ .reg .u32 slot, arrivals;"
        "mapa.shared::cluster.u32 slot, %0, %2;"
        "mapa.shared::cluster.u32 arrivals, %1, %2;"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [slot], %3, [arrivals]; "
        "}" ::"r"(address_of(slot)),
        "r"(address_of(arrivals_)), "r"(rank), "l"(word)
        : "memory");
  }

  [[nodiscard]] __device__ __forceinline__ bool is_full() const {
    unsigned full;
    asm volatile(
        "{ .reg .pred full;"
        "mbarrier.try_wait.parity.acquire.cluster.shared.b64 full, [%1], 0;"
        "selp.u32 %0, 1, 0, full; }"
        : "=r"(full)
        : "r"(address_of(arrivals_))
        : "memory");
    return full != 0;
  }

  Word slots_[kMostWarps][kWords];
  Word arrivals_;
};

}  // namespace logitkit::cuda
