#pragma once

#include "logitkit/dtype.h"

namespace bench {

/// As float_types.py numbers them.
inline constexpr logitkit::DType kFloatTypes[] = {
    logitkit::DType::kFloat32, logitkit::DType::kFloat16, logitkit::DType::kBFloat16};

}  // namespace bench
