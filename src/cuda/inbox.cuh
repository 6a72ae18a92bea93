#pragma once

// A table in each block of a cluster, which all the cluster's warps fill.

#include "cuda/block.cuh"
#include "cuda/cluster.cuh"

namespace logitkit::cuda {

/// Each warp posts one pair of floats, and then every warp reads all of them. It lies in shared
/// memory, and serves once. Every thread makes both calls.
template <int kMostWarps>
class Inbox {
 public:
  /// The earlier this comes, the less `post` waits.
  template <class Blocks>
  __device__ __forceinline__ void open() {
#if __CUDA_ARCH__ >= 900
    if constexpr (std::is_same_v<Blocks, Cluster>) {
      if (thread_id() == 0) {
        const unsigned bytes = blockDim.x / kWarpSize * Cluster::size() * sizeof(float2);
        asm volatile(
            "mbarrier.init.shared.b64 [%0], 1;"
            "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
            "fence.mbarrier_init.release.cluster;" ::"r"(address_of(arrivals_)),
            "r"(bytes)
            : "memory");
      }
      __syncwarp();
      __cluster_barrier_arrive_relaxed();
    }
#endif
  }

  /// Returns the table when it is full. An asynchronous store counts itself in as it lands, so
  /// there is no fence to wait for, and no block ends while a store to it is on the way.
  template <class Blocks>
  __device__ __forceinline__ const float2* post(int warp, float2 pair) {
#if __CUDA_ARCH__ >= 900
    if constexpr (std::is_same_v<Blocks, Cluster>) {
      Cluster::wait();
      if (lane_id() < Cluster::size()) {
        asm volatile(
            "{ .reg .u32 slot, arrivals;"
            "mapa.shared::cluster.u32 slot, %0, %2;"
            "mapa.shared::cluster.u32 arrivals, %1, %2;"
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [slot], {%3, %4}, "
            "[arrivals]; }" ::"r"(address_of(pairs_[warp])),
            "r"(address_of(arrivals_)), "r"(lane_id()), "f"(pair.x), "f"(pair.y)
            : "memory");
      }
      for (unsigned is_full = 0; is_full == 0;) {
        asm volatile(
            "{ .reg .pred full;"
            "mbarrier.try_wait.parity.shared.b64 full, [%1], 0;"
            "selp.u32 %0, 1, 0, full; }"
            : "=r"(is_full)
            : "r"(address_of(arrivals_))
            : "memory");
      }
      return pairs_;
    }
#endif
    if (lane_id() == 0) pairs_[warp] = pair;
    __syncthreads();
    return pairs_;
  }

 private:
  template <class T>
  static __device__ __forceinline__ unsigned address_of(const T& variable) {
    return static_cast<unsigned>(__cvta_generic_to_shared(&variable));
  }

  float2 pairs_[kMostWarps];
  std::uint64_t arrivals_;
};

}  // namespace logitkit::cuda
