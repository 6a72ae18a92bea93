#include "decode_step_suite.h"
#include "gpu.cuh"

namespace logitkit {
namespace {

struct OnGpu {
  template <class T>
  using Array = DeviceArray<T>;

  static bool is_present() { return !cuda_devices().empty(); }
  static Context context() { return Context::cuda(0); }
};

}  // namespace

INSTANTIATE_TYPED_TEST_SUITE_P(Gpu, DecodeStep, OnGpu);

}  // namespace logitkit
