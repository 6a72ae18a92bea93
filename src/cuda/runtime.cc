#include "cuda/runtime.h"

#include "cuda/host_arguments.h"
#include "cuda/launch.h"
#include "logitkit/runtime.h"

namespace logitkit {
namespace {

/// Lets this thread allocate and free while a stream is being captured, which would otherwise break
/// the capture. A garbage collector frees when it pleases.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

bool built_with_cuda() { return true; }

std::vector<std::string> cuda_devices() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) {
    cudaGetLastError();
    return {};
  }
  std::vector<std::string> names;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, index), "reading a GPU's name");
    names.emplace_back(properties.name);
  }
  return names;
}

bool cuda::is_capturing(const Context& context) {
  const DeviceGuard guard(context.device());
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(context), &status), "asking about graph capture");
  return status != cudaStreamCaptureStatusNone;
}

std::shared_ptr<void> cuda::allocate(Device device, std::size_t bytes, std::size_t zeroed) {
  const DeviceGuard guard(device);
  const RelaxedCapture relaxed;
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "allocating " + std::to_string(bytes) + " bytes");
  const std::shared_ptr<void> memory(data, [](void* pointer) {
    const RelaxedCapture relaxed_free;
    cudaFree(pointer);
  });
  // A stream of its own, so that the wait is for this alone and not for the caller's work.
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  const std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> owner(stream, cudaStreamDestroy);
  check(cudaMemsetAsync(data, 0, zeroed, stream), "clearing memory");
  check(cudaStreamSynchronize(stream), "clearing memory");
  return memory;
}

std::shared_ptr<const void> cuda::upload(const Context& context, std::span<const std::byte> bytes) {
  const DeviceGuard guard(context.device());
  const auto arguments = std::make_shared<HostArguments>(context);
  arguments->pack(bytes);
  return {arguments, arguments->upload()};
}

}  // namespace logitkit
