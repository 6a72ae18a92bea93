#include "cuda/temporary.h"

#include "cuda/launch.h"

namespace logitkit::cuda {
namespace {

class StreamOrderedAllocator final : public Allocator {
 public:
  Block allocate(std::size_t bytes, Device /*device*/, void* stream) override {
    Block block;
    check(cudaMallocAsync(&block.data, bytes, static_cast<cudaStream_t>(stream)),
          "allocating a temporary");
    return block;
  }

  void release(Block block, void* stream) noexcept override {
    cudaFreeAsync(block.data, static_cast<cudaStream_t>(stream));
  }
};

Allocator& allocator_of(const Context& context) {
  static StreamOrderedAllocator fallback;
  return context.allocator() != nullptr ? *context.allocator() : fallback;
}

}  // namespace

Temporary::Temporary(const Context& context, std::size_t bytes)
    : context_(context),
      block_(allocator_of(context).allocate(bytes, context.device(), context.stream())) {}

Temporary::~Temporary() { allocator_of(context_).release(block_, context_.stream()); }

}  // namespace logitkit::cuda
