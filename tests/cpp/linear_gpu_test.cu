// The epilogue tags on a GPU: through `linear`, in a kernel, and in the example's CUTLASS GEMM.

#include "examples/cuda/cutlass_gemm.cuh"
#include "tests/cpp/gpu.cuh"
#include "tests/cpp/linear_case.h"

namespace logitkit {
namespace {

using LinearOnGpu = GpuTest;

template <class T, class Out>
struct OnDevice {
  LinearCase<T> of;
  DeviceArray<T> x{of.x};
  DeviceArray<T> weight{of.weight};
  DeviceArray<T> source{of.source};
  DeviceArray<Out> out{std::vector<Out>(of.m * of.n)};

  template <class Tag>
  [[nodiscard]] std::vector<Out> run(const Tag& tag, bool has_bias) const {
    linear(Context::cuda(0), tag, x.view({of.m, of.k}),
           view(weight.data(), {of.n, of.k}, of.weight_strides(), Device::cuda()),
           source.view(of.source_shape(has_bias)), out.view({of.m, of.n}));
    return out.read();
  }
};

template <class T, class Out>
void expect_every_tag(const LinearCase<T>& of) {
  const OnDevice<T, Out> arrays{of};
  for_each_tag([&](auto tag, Activation activation, bool has_bias) {
    of.expect(arrays.run(tag, has_bias), activation, has_bias, sizeof(T) == 2 ? 1e-5 : 1e-6);
  });
}

TEST_F(LinearOnGpu, MatchesFloat64ForEveryTagTypeAndLayout) {
  for (const bool transposed : {false, true}) {
    for (const auto [m, n, k] : {std::array{1, 136, 2104}, {7, 71, 33}, {150, 200, 264}}) {
      expect_every_tag<float, float>({m, n, k, transposed});
      expect_every_tag<Float16, Float16>({m, n, k, transposed});
      expect_every_tag<BFloat16, float>({m, n, k, transposed});
    }
  }
}

template <class Tag>
__global__ void apply(Tag tag, float* sums, const Float16* source, unsigned source_stride) {
  float& sum = sums[blockIdx.x * blockDim.x + threadIdx.x];
  sum = tag(sum, widen(source[blockIdx.x * source_stride + threadIdx.x]));
}

TEST_F(LinearOnGpu, GivesTheBitsOfTheFunctorsOnItsSums) {
  const OnDevice<Float16, float> arrays{{40, 96, 24}};
  const DeviceArray<float> sums(arrays.run(epilogue::Default{}, false));
  for_each_tag([&](auto tag, Activation /*activation*/, bool has_bias) {
    const DeviceArray<float> results(sums.read());
    apply<<<40, 96>>>(tag, results.data(), arrays.source.data(), has_bias ? 0 : 96);
    EXPECT_EQ(results.read(), arrays.run(tag, has_bias));
  });
}

TEST_F(LinearOnGpu, TheCutlassExampleMatchesFloat64) {
  const OnDevice<Float16, Float16> arrays{{70, 136, 72}};
  const auto elements = [](const DeviceArray<Float16>& array) {
    return reinterpret_cast<example::Element*>(array.data());
  };
  const auto expect = [&](auto tag, Activation activation, bool has_bias) {
    ASSERT_EQ(example::gemm(tag, 70, 136, 72, elements(arrays.x), elements(arrays.weight),
                            elements(arrays.source), elements(arrays.out)),
              cutlass::Status::kSuccess);
    arrays.of.expect(arrays.out.read(), activation, has_bias, 1e-5);
  };
  expect(epilogue::BiasGelu{0.7F}, Activation::kGeluTanh, true);
  expect(epilogue::DefaultSilu{0.7F, -1.5F}, Activation::kSilu, false);
}

}  // namespace
}  // namespace logitkit
