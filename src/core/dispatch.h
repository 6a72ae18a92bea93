#pragma once

#include <type_traits>

#include "logitkit/dtype.h"
#include "math/bits.h"

namespace logitkit {

/// Calls `body(std::type_identity<T>{})` for f16, bf16 or f32, which the front has checked.
#ifdef __NVCC__
#pragma nv_exec_check_disable  // The body may be for the host alone, or for the device alone.
#endif
template <class Body>
LOGITKIT_RULE decltype(auto) dispatch_float(DType dtype, Body&& body) {
  if (dtype == DType::kFloat16) return body(std::type_identity<Float16>{});
  if (dtype == DType::kBFloat16) return body(std::type_identity<BFloat16>{});
  return body(std::type_identity<float>{});
}

}  // namespace logitkit
