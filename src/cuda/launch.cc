#include "cuda/launch.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/check.h"

namespace logitkit::cuda {
namespace {

using Attributes = std::array<cudaLaunchAttribute, 2>;

cudaLaunchConfig_t config_for(const LaunchShape& shape, cudaStream_t stream,
                              Attributes& attributes) {
  unsigned count = 0;
  if (shape.cluster > 0) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {.x = shape.cluster, .y = 1, .z = 1};
  }
  if (shape.starts_early) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  return {.gridDim = shape.blocks,
          .blockDim = shape.threads,
          .dynamicSmemBytes = shape.shared_bytes,
          .stream = stream,
          .attrs = attributes.data(),
          .numAttrs = count};
}

template <cudaDeviceAttr kAttribute>
int attribute_of(Device device) {
  static PerDevice<int> values;
  return values.get(device, [&] {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, kAttribute, device.index), "asking about the GPU");
    return value;
  });
}

}  // namespace

void check(cudaError_t result, std::string_view doing) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // Clears it, so that a later call is not blamed.
  fail(Error::Kind::kRuntime, "CUDA", "failed while ", doing, ": ", cudaGetErrorString(result));
}

DeviceGuard::DeviceGuard(Device device) {
  check(cudaGetDevice(&previous_), "looking for a GPU");
  switched_ = previous_ != device.index;
  if (switched_) check(cudaSetDevice(device.index), "selecting " + device.name());
}

DeviceGuard::~DeviceGuard() {
  if (switched_) cudaSetDevice(previous_);
}

void launch_untyped(const void* kernel, const LaunchShape& shape, const Context& context,
                    void** arguments) {
  Attributes attributes{};
  const cudaLaunchConfig_t config = config_for(shape, stream_of(context), attributes);
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

int multiprocessors(Device device) { return attribute_of<cudaDevAttrMultiProcessorCount>(device); }

int cache_bytes(Device device) { return attribute_of<cudaDevAttrL2CacheSize>(device); }

int compute_capability(Device device) {
  return 10 * attribute_of<cudaDevAttrComputeCapabilityMajor>(device) +
         attribute_of<cudaDevAttrComputeCapabilityMinor>(device);
}

void allow_shared_bytes(const void* kernel, int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "reserving shared memory");
}

int allow_large_clusters(const void* kernel, unsigned threads) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
        "allowing large clusters");
  Attributes attributes{};
  const cudaLaunchConfig_t config =
      config_for({.blocks = kLargestCluster, .threads = threads}, nullptr, attributes);
  int size = 0;
  check(cudaOccupancyMaxPotentialClusterSize(&size, kernel, &config), "sizing clusters");
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::clamp(size, 1, kLargestCluster))));
}

int active_clusters(const void* kernel, const LaunchShape& shape) {
  Attributes attributes{};
  const cudaLaunchConfig_t config = config_for(shape, nullptr, attributes);
  int count = 0;
  check(cudaOccupancyMaxActiveClusters(&count, kernel, &config), "counting clusters");
  return count;
}

}  // namespace logitkit::cuda
