#pragma once

// A product's epilogue on a thread's values, with its choices made once for all of them.

#include "core/dispatch.h"
#include "cuda/block.cuh"
#include "cuda/math.cuh"
#include "cuda/octet.cuh"
#include "ops/linear/product.h"

namespace logitkit::cuda {

/// The bias of `kCount` outputs that lie `spread` apart. It is kept as loaded, so that nothing
/// waits for it until the sums are ready.
template <int kCount>
class Bias {
 public:
  __device__ __forceinline__ Bias(const Product& product, std::int64_t output, int spread) {
    const Factor<const void>& bias = product.bias;
    if (bias.data == nullptr) return;
#pragma unroll
    for (int item = 0; item < kCount; ++item, output += spread) {
      if (output >= product.outputs) break;
      if (bias.dtype == DType::kFloat32) {
        bits_[item] = global(static_cast<const std::uint32_t*>(bias.data))[output * bias.step];
      } else {
        bits_[item] = global(static_cast<const std::uint16_t*>(bias.data))[output * bias.step];
      }
    }
  }

  __device__ __forceinline__ void read(const Product& product, float (&values)[kCount]) const {
    dispatch_float(product.bias.dtype, [&]<class T>(std::type_identity<T>) {
      using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
#pragma unroll
      for (int item = 0; item < kCount; ++item) {
        values[item] = widen(reinterpret<T>(static_cast<Bits>(bits_[item])));
      }
    });
  }

 private:
  std::uint32_t bits_[kCount] = {};
};

/// The activation, and then the softcap.
template <int kCount>
__device__ __forceinline__ void squash(const Product& product, float (&values)[kCount]) {
  dispatch_activation(product.activation, [&](auto activation) {
#pragma unroll
    for (float& value : values) value = epilogue::activate<decltype(activation)::value>(value);
  });
  if (product.softcap != 0) softcap<Infinities::kSaturate>(values, product.softcap);
}

}  // namespace logitkit::cuda
