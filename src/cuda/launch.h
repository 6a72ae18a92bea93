#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "logitkit/context.h"

namespace logitkit::cuda {

/// Throws unless `result` is success. `doing` completes "failed while ...".
void check(cudaError_t result, std::string_view doing);

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream());
}

/// Makes a device current for its lifetime.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  int previous_ = 0;
  bool switched_ = false;
};

/// Facts about each device that are worth asking for only once.
template <class Facts>
class PerDevice {
 public:
  /// The device is current, so its index is in range.
  template <class Ask>
  Facts get(Device device, Ask ask) {
    const std::scoped_lock lock(mutex_);
    const auto index = static_cast<std::size_t>(device.index);
    if (known_.size() <= index) known_.resize(index + 1);
    std::optional<Facts>& facts = known_[index];
    if (!facts) facts = ask();
    return *facts;
  }

 private:
  std::mutex mutex_;
  std::vector<std::optional<Facts>> known_;
};

struct LaunchShape {
  unsigned blocks = 1;
  unsigned threads = 1;
  std::size_t shared_bytes = 0;
  unsigned cluster = 0;  ///< Blocks a cluster; 0 is none.
  /// Lets the launch overlap the end of the kernel before it. The kernel must then call
  /// `wait_for_prior_kernel` before it writes global memory, or relies on what it reads there.
  bool starts_early = false;
};

void launch_untyped(const void* kernel, const LaunchShape& shape, const Context& context,
                    void** arguments);

/// Of the current device.
int multiprocessors(Device device);

/// Of its L2 cache.
int cache_bytes(Device device);

/// 90 for Hopper.
int compute_capability(Device device);

/// Lets a kernel have so much dynamic shared memory on the current device.
void allow_shared_bytes(const void* kernel, int bytes);

inline constexpr int kLargestCluster = 16;

/// Lets a kernel have clusters beyond the portable 8, and returns the largest that blocks of so
/// many threads can form on the current device.
int allow_large_clusters(const void* kernel, unsigned threads);

/// How many of the shape's clusters can run at once on the current device.
int active_clusters(const void* kernel, const LaunchShape& shape);

template <class... Arguments>
void launch(void (*kernel)(Arguments...), const LaunchShape& shape, const Context& context,
            const std::type_identity_t<Arguments>&... arguments) {
  void* pointers[] = {const_cast<void*>(static_cast<const void*>(&arguments))...};
  launch_untyped(reinterpret_cast<const void*>(kernel), shape, context, pointers);
}

/// Loads a kernel on the current device.
template <class... Arguments>
cudaFuncAttributes load(void (*kernel)(Arguments...)) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel)),
        "loading a kernel");
  return attributes;
}

/// Whether the code that the current device runs for a kernel can wait for the kernel before it.
/// The first call loads it.
template <auto kKernel>
bool can_start_early(Device device) {
  static PerDevice<bool> answers;
  return answers.get(device, [] { return load(kKernel).ptxVersion >= 90; });
}

/// A power of two; 1 if that code has no clusters.
template <auto kKernel>
int largest_cluster(Device device, unsigned threads) {
  static PerDevice<int> sizes;
  return sizes.get(device, [&] {
    return can_start_early<kKernel>(device)
               ? allow_large_clusters(reinterpret_cast<const void*>(kKernel), threads)
               : 1;
  });
}

}  // namespace logitkit::cuda
