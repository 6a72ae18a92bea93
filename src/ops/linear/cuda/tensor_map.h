#pragma once

#include <cuda.h>

#include <cstdint>

namespace logitkit::cuda {

/// Describes `lines` contiguous lines of `length` 16-bit elements, `step` apart, to Hopper's copy
/// engine. It is to copy swizzled boxes of `box_lines` by 128 bytes. Past the edges it reads
/// zeros, and writes nothing.
CUtensorMap tensor_map(const void* data, std::int64_t length, std::int64_t lines, std::int64_t step,
                       int box_lines);

}  // namespace logitkit::cuda
