#pragma once

// The CUDA runtime, as far as code that compiles without a toolkit needs it.

#include <cstddef>
#include <memory>
#include <span>

#include "logitkit/context.h"

namespace logitkit::cuda {

bool is_capturing(const Context& context);

/// Device memory that lasts. Its first `zeroed` bytes are zeros, for every stream, on return.
std::shared_ptr<void> allocate(Device device, std::size_t bytes, std::size_t zeroed);

/// A copy of some host bytes on the device, for the launches made while it is held. The context
/// must outlive it.
std::shared_ptr<const void> upload(const Context& context, std::span<const std::byte> bytes);

/// Defined only in a build without CUDA.
[[noreturn]] void fail_not_built();

}  // namespace logitkit::cuda
