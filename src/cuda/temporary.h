#pragma once

#include <cstddef>

#include "logitkit/context.h"

namespace logitkit::cuda {

/// Device memory from the context's allocator, for the launches made during its lifetime.
class Temporary {
 public:
  Temporary(const Context& context, std::size_t bytes);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(block_.data); }

 private:
  const Context& context_;
  Allocator::Block block_;
};

}  // namespace logitkit::cuda
