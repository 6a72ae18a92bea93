#pragma once

// Small helpers for one-dimensional blocks of whole warps.

#include "logitkit/cuda/reduce.cuh"

namespace logitkit::cuda {

__device__ __forceinline__ int thread_id() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane_id() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int warp_id() { return static_cast<int>(threadIdx.x / kWarpSize); }

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce<kWholeWarps>(value, Sum{});
}

template <class T>
__device__ __forceinline__ T warp_max(T value) {
  return warp_reduce<kWholeWarps>(value, Max{});
}

template <class T>
__device__ __forceinline__ T block_sum(T value) {
  return block_all_reduce<kWholeWarps>(value, Sum{});
}

template <class T>
__device__ __forceinline__ T block_max(T value) {
  return block_all_reduce<kWholeWarps>(value, Max{});
}

/// Gives every thread the `value` of the one thread that is `chosen`.
template <class T>
__device__ __forceinline__ T broadcast(bool chosen, T value) {
  __shared__ T mailbox;
  if (chosen) mailbox = value;
  __syncthreads();
  value = mailbox;
  __syncthreads();
  return value;
}

/// Whether any thread of the block says yes. It is a barrier.
__device__ __forceinline__ bool any_in_block(bool yes) {
  return __syncthreads_or(static_cast<int>(yes)) != 0;
}

/// atomicAdd on shared memory, for few lanes at a time: the compiler would wrap the plain call in a
/// vote and a shuffle that pay off only for many.
__device__ __forceinline__ int sparse_add(int& counter, int amount) {
  int before;
  asm volatile("atom.shared.add.u32 %0, [%1], %2;"
               : "=r"(before)
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(&counter))), "r"(amount)
               : "memory");
  return before;
}

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Brings a `__grid_constant__` parameter into the constant cache, all its lines at once: each
/// launch finds them cold, and would otherwise wait for one after another.
template <class Parameter>
__device__ __forceinline__ void prefetch_parameter(const Parameter& parameter) {
  constexpr unsigned kLineWords = 16;
  __shared__ volatile int sink[kWarpSize];
  for (unsigned word = warp_id() * kLineWords; word < sizeof(Parameter) / sizeof(int);
       word += blockDim.x / kWarpSize * kLineWords) {
    if (lane_id() == 0) sink[warp_id()] = reinterpret_cast<const int*>(&parameter)[word];
  }
}

/// Waits for all additions to a shared counter, returns it, and leaves it 0.
__device__ __forceinline__ int take_count(int& counter) {
  __syncthreads();
  const int count = counter;
  __syncthreads();
  if (threadIdx.x == 0) counter = 0;
  __syncthreads();
  return count;
}

template <class Body>
__device__ __noinline__ auto call_out_of_line(Body body) {
  return body();
}

/// Returns `body()`. Where registers are short, a call keeps its spills off the paths around it.
template <bool kInline, class Body>
__device__ __forceinline__ auto inline_if(Body body) {
  if constexpr (kInline) {
    return body();
  } else {
    return call_out_of_line(body);
  }
}

/// Tells the compiler that a pointer it has lost track of leads to global memory.
template <class T>
__device__ __forceinline__ T* global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

}  // namespace logitkit::cuda
