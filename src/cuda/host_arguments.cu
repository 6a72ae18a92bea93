#include "cuda/host_arguments.h"

#include <algorithm>
#include <cstring>

#include "cuda/launch.h"

namespace logitkit::cuda {
namespace {

// A launch copies all of its parameters, so a short upload has a short chunk. The limit is 32,764.
constexpr std::size_t kShortChunk = 4000;
constexpr std::size_t kLongChunk = 32736;

template <std::size_t kBytes>
struct Chunk {
  uint4 words[kBytes / sizeof(uint4)];
};

template <std::size_t kBytes>
__global__ void upload_kernel(const __grid_constant__ Chunk<kBytes> chunk, uint4* to,
                              unsigned words) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < words) to[index] = chunk.words[index];
}

/// Sends as much of `bytes` as one launch holds, and returns how much that was.
template <std::size_t kBytes>
std::size_t upload_chunk(const Context& context, std::span<const std::byte> bytes, std::byte* to) {
  constexpr unsigned kThreads = 128;
  const std::size_t size = std::min(bytes.size(), kBytes);
  Chunk<kBytes> chunk;
  std::memcpy(&chunk, bytes.data(), size);
  const auto words = static_cast<unsigned>(size / sizeof(uint4));
  launch(upload_kernel<kBytes>, {.blocks = divide_up(words, kThreads), .threads = kThreads},
         context, chunk, reinterpret_cast<uint4*>(to), words);
  return size;
}

}  // namespace

std::byte* HostArguments::extend(std::size_t bytes, std::size_t alignment) {
  const std::size_t offset = round_up(bytes_.size(), alignment);
  bytes_.resize(offset + bytes);
  return bytes_.data() + offset;
}

void HostArguments::pack(Column& column, std::int64_t count) {
  if (!column.on_host()) return;
  const int size = size_of(column.dtype);
  std::byte* const to = extend(count * size, size);
  if (column.stride == size) {
    std::copy_n(column.at<const std::byte>(0), count * size, to);
  } else {
    for (std::int64_t row = 0; row < count; ++row) {
      std::memcpy(to + row * size, column.at<const std::byte>(row), size);
    }
  }
  column.address = to - bytes_.data();
  column.stride = size;
  column.place = Column::Place::kPacked;
}

void HostArguments::pack(Grid& grid, std::int64_t rows, std::int64_t width) {
  if (!grid.outer.on_host()) return;
  if (width > 0 && grid.middle_stride == 0) {
    pack(grid.outer, rows);
    return;
  }
  const Grid original = grid;
  for (std::int64_t row = 0; row < rows; ++row) {
    Column line = original.line(row);
    pack(line, width);
    if (row == 0) grid = {.outer = line, .middle_stride = line.stride};
  }
  grid.outer.stride = width * grid.middle_stride;
}

std::size_t HostArguments::pack(std::span<const std::byte> bytes) {
  std::byte* const to = extend(bytes.size(), sizeof(uint4));
  std::ranges::copy(bytes, to);
  return to - bytes_.data();
}

PackedArguments HostArguments::send() {
  PackedArguments packed{};
  if (bytes_.size() <= PackedArguments::kInlineBytes) {
    std::ranges::copy(bytes_, packed.inlined);
  } else {
    packed.uploaded = upload();
  }
  return packed;
}

const std::byte* HostArguments::upload() {
  extend(0, sizeof(uint4));
  std::byte* const to = temporary_.emplace(context_, bytes_.size()).data();
  for (std::size_t sent = 0; sent < bytes_.size();) {
    const auto rest = std::span(bytes_).subspan(sent);
    sent += rest.size() <= kShortChunk ? upload_chunk<kShortChunk>(context_, rest, to + sent)
                                       : upload_chunk<kLongChunk>(context_, rest, to + sent);
  }
  return to;
}

void HostArguments::load_kernels() {
  load(upload_kernel<kShortChunk>);
  load(upload_kernel<kLongChunk>);
}

}  // namespace logitkit::cuda
