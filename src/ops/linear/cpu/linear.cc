// Shares a product's panels among threads, a block of tokens at a time.

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <new>
#include <vector>

#include "core/threads.h"
#include "ops/linear/cpu/kernels.h"

namespace logitkit {
namespace cpu {
namespace {

constexpr std::int64_t kMostBlockTokens = 512;
constexpr std::int64_t kMostBlockBytes = 8 << 20;
constexpr int kFewTokens = 16;
constexpr int kManyTokens = 64;
/// About as many multiplications as take the time of one element of a softmax.
constexpr std::int64_t kProductsAnElement = 16;
constexpr std::int64_t kTasksAThread = 8;

template <class T>
hwy::AlignedFreeUniquePtr<T[]> allocate(std::int64_t count) {
  auto items = hwy::AllocateAligned<T>(std::max<std::int64_t>(count, 1));
  if (!items) throw std::bad_alloc();
  return items;
}

/// For few tokens, transposing the weights would cost more than multiplying them.
bool runs_across(const Product& product) {
  return product.weight.step != 1 && product.weight_row_step == 1 && product.depth > 0 &&
         product.tokens <= kFewTokens && !product.batch_invariant;
}

/// Span by span. For many tokens that repays itself if vectors would straddle cache lines.
bool copies_weights(const Product& product) {
  if (product.weight.step != 1) return !runs_across(product);
  const auto address = reinterpret_cast<std::uintptr_t>(product.weight.data);
  const std::int64_t row_bytes = product.weight_row_step * size_of(product.weight.dtype);
  return product.tokens >= kManyTokens && (address % 64 != 0 || row_bytes % 64 != 0);
}

/// All memory is taken first, so that running out writes nothing.
class Multiplier {
 public:
  Multiplier(const Context& context, const Product& product)
      : context_(context),
        product_(product),
        kernels_(linear_kernels(product.x.dtype, runs_across(product))),
        row_bytes_(padded_row_bytes(product.depth * kernels_.packed_size)),
        panels_(divide_up<std::int64_t>(product.outputs, kPanelOutputs)) {
    const std::int64_t most =
        std::clamp<std::int64_t>(kMostBlockBytes / row_bytes_, 1, kMostBlockTokens);
    block_tokens_ = divide_up(product.tokens, divide_up(product.tokens, most));
    // Reading a weight costs as much as a few tokens' products with it.
    const double work = static_cast<double>(product.outputs) *
                        static_cast<double>(product.depth + 32) *
                        static_cast<double>(block_tokens_ + 4) / kProductsAnElement;
    threads_ = threads_for(context, static_cast<std::int64_t>(std::min(work, 1e18)));
    tokens_ = allocate<std::byte>(block_tokens_ * row_bytes_);
    sums_ = allocate<double>(threads_ * sums_each());
    if (copies_weights(product)) {
      weights_ = allocate<std::byte>(threads_ * weight_bytes_each());
    }
  }

  void run() {
    for (std::int64_t first = 0; first < product_.tokens; first += block_tokens_) {
      const TokenBlock block{first,
                             static_cast<int>(std::min(block_tokens_, product_.tokens - first)),
                             tokens_.get(), row_bytes_};
      pack(block);
      multiply(block);
    }
  }

 private:
  [[nodiscard]] std::int64_t sums_each() const { return block_tokens_ * kernels_.most_outputs; }

  [[nodiscard]] std::int64_t weight_bytes_each() const {
    const std::int64_t depth = std::min<std::int64_t>(product_.depth, kernels_.span_depth);
    return kPanelOutputs * padded_row_bytes(depth * kernels_.packed_size);
  }

  void pack(const TokenBlock& block) const {
    const int threads = threads_for(context_, block.count * product_.depth);
    share_tasks(
        context_, threads, threads, [] { return 0; },
        [&](int /*space*/, std::int64_t task) {
          kernels_.pack_tokens(product_, block, static_cast<int>(block.count * task / threads),
                               static_cast<int>(block.count * (task + 1) / threads));
        });
  }

  /// A task is a run of panels, along which prefetching carries on. With few panels, it is also
  /// only a share of the tokens.
  void multiply(const TokenBlock& block) const {
    const std::int64_t wanted = threads_ > 1 ? threads_ * kTasksAThread : 1;
    const auto pieces = divide_up<std::int64_t>(product_.outputs, kernels_.most_outputs);
    const std::int64_t runs = std::min({panels_, round_up<std::int64_t>(pieces, threads_), wanted});
    const std::int64_t shares =
        std::clamp<std::int64_t>(block.count / kManyTokens, 1, wanted / runs);
    const auto make_space = [&, thread = 0] mutable {
      const PanelSpace space{&sums_[thread * sums_each()],
                             weights_ ? &weights_[thread * weight_bytes_each()] : nullptr};
      std::fill_n(space.sums, sums_each(), 0);  // A last, short panel finishes spare sums too.
      ++thread;
      return space;
    };
    share_tasks(context_, threads_, runs * shares, make_space,
                [&](const PanelSpace& space, std::int64_t task) {
                  const std::int64_t begin = block.count * (task % shares) / shares;
                  const std::int64_t end = block.count * (task % shares + 1) / shares;
                  const TokenBlock share{block.first + begin, static_cast<int>(end - begin),
                                         block.rows + begin * row_bytes_, row_bytes_};
                  const std::int64_t run = task / shares;
                  run_panels(share, panels_ * run / runs, panels_ * (run + 1) / runs, space);
                });
  }

  void run_panels(const TokenBlock& block, std::int64_t begin, std::int64_t end,
                  const PanelSpace& space) const {
    const std::int64_t last = std::min(end * kPanelOutputs, product_.outputs);
    for (std::int64_t first = begin * kPanelOutputs; first < last; first += kernels_.most_outputs) {
      kernels_.run(product_, block, first,
                   static_cast<int>(std::min<std::int64_t>(last - first, kernels_.most_outputs)),
                   space);
    }
  }

  const Context& context_;
  const Product& product_;
  LinearKernels kernels_;
  std::int64_t row_bytes_;
  std::int64_t panels_;
  std::int64_t block_tokens_;
  int threads_;
  hwy::AlignedFreeUniquePtr<std::byte[]> tokens_;
  hwy::AlignedFreeUniquePtr<double[]> sums_;
  hwy::AlignedFreeUniquePtr<std::byte[]> weights_;
};

}  // namespace
}  // namespace cpu

void linear_on_cpu(const Context& context, const Product& product) {
  cpu::Multiplier(context, product).run();
}

}  // namespace logitkit
