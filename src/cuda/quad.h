#pragma once

namespace logitkit::cuda {

/// Four elements are 8 or 16 bytes, so a warp's quads fill whole sectors whatever their type.
inline constexpr int kQuad = 4;

}  // namespace logitkit::cuda
