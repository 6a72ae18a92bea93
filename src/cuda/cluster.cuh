#pragma once

// What Hopper added to a launch: clusters, and kernels that start before the one before has ended.

#include <cstdint>
#include <type_traits>

#include "math/bits.h"

namespace logitkit::cuda {

/// A block that works alone, with the calls of `Cluster`.
struct LoneBlock {
  static __device__ __forceinline__ int size() { return 1; }
  static __device__ __forceinline__ int rank() { return 0; }
  static __device__ __forceinline__ unsigned index() { return blockIdx.x; }
  template <class T>
  static __device__ __forceinline__ T read(const T& variable, int /*rank*/) {
    return variable;
  }
  static __device__ __forceinline__ void arrive() {}
  static __device__ __forceinline__ void wait() { __syncthreads(); }
};

#if __CUDA_ARCH__ >= 900

/// The blocks of a one-dimensional cluster.
struct Cluster {
  static __device__ __forceinline__ int size() { return static_cast<int>(__clusterSizeInBlocks()); }
  static __device__ __forceinline__ int rank() {
    return static_cast<int>(__clusterRelativeBlockRank());
  }
  static __device__ __forceinline__ unsigned index() { return __clusterIdx().x; }

  /// Reads the same variable, of 1, 2 or 4 words, in the shared memory of any of the blocks.
  template <class T>
  static __device__ __forceinline__ T read(const T& variable, int rank) {
    const auto own = static_cast<unsigned>(__cvta_generic_to_shared(&variable));
    unsigned address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(own), "r"(rank));
    if constexpr (sizeof(T) == 4) {
      std::uint32_t bits;
      asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(bits) : "r"(address) : "memory");
      return reinterpret<T>(bits);
    } else if constexpr (sizeof(T) == 16) {
      std::uint64_t low;
      std::uint64_t high;
      asm volatile("ld.shared::cluster.v2.u64 {%0, %1}, [%2];"
                   : "=l"(low), "=l"(high)
                   : "r"(address)
                   : "memory");
      const ulonglong2 bits{low, high};
      return reinterpret<T>(bits);
    } else {
      std::uint64_t bits;
      asm volatile("ld.shared::cluster.u64 %0, [%1];" : "=l"(bits) : "r"(address) : "memory");
      return reinterpret<T>(bits);
    }
  }

  /// Arrives at the barrier, publishing this thread's writes to its own shared memory. An ordinary
  /// arrival fences global memory too, which takes half a microsecond.
  static __device__ __forceinline__ void arrive() {
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    __cluster_barrier_arrive_relaxed();
  }
  static __device__ __forceinline__ void wait() { __cluster_barrier_wait(); }
};

/// Starts to bring a span into L2: the whole 16-byte pieces within it.
__device__ __forceinline__ void prefetch_span(const void* begin, unsigned bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(begin);
  const unsigned skipped = -static_cast<unsigned>(address) % 16;
  if (bytes < skipped + 16) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address + skipped),
               "r"((bytes - skipped) & ~15U));
}

/// Returns when the kernel before has ended and its writes are visible.
__device__ __forceinline__ void wait_for_prior_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// For a kernel that follows one which admits it only after its own wait. It may then read whatever
/// that one does not write, with no wait: the fence drops stale copies from L1.
__device__ __forceinline__ void see_all_but_prior_kernel() { __threadfence(); }

/// Lets a next kernel that starts early do so. It still waits for all of this one's writes.
__device__ __forceinline__ void admit_next_kernel() {
  asm volatile("griddepcontrol.launch_dependents;");
}

#else

// The host launches code compiled for an older GPU without clusters, and in plain stream order.
struct Cluster : LoneBlock {};
__device__ __forceinline__ void prefetch_span(const void* /*begin*/, unsigned /*bytes*/) {}
__device__ __forceinline__ void wait_for_prior_kernel() {}
__device__ __forceinline__ void see_all_but_prior_kernel() {}
__device__ __forceinline__ void admit_next_kernel() {}

#endif

/// False for a kernel that is never launched on this architecture, and so may be compiled empty.
template <class Team>
inline constexpr bool kHasCode =
    std::is_same_v<Team, LoneBlock> || !std::is_base_of_v<LoneBlock, Team>;

}  // namespace logitkit::cuda
