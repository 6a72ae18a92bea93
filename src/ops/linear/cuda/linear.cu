// Looks at how a product's arrays lie, and launches the kernel that its plan names.

#include <bit>
#include <optional>

#include "cuda/block.cuh"
#include "cuda/cluster.cuh"
#include "cuda/launch.h"
#include "cuda/quad.h"
#include "cuda/temporary.h"
#include "ops/linear/cuda/job.h"
#include "ops/linear/cuda/rounds.h"

namespace logitkit {
namespace cuda {
namespace {

constexpr int kPieceBytes = sizeof(uint4);
constexpr std::int64_t kMostJobTokens = 1 << 22;
constexpr std::int64_t kMostPackedBytes = 32 << 20;
constexpr int kPackThreads = 256;

/// Whether a line is contiguous, and begins at a multiple of `unit` bytes, as does each other.
bool lines_align(const void* data, DType dtype, std::int64_t step, std::int64_t line_step,
                 int unit) {
  return step == 1 && reinterpret_cast<std::uintptr_t>(data) % unit == 0 &&
         line_step * size_of(dtype) % unit == 0;
}

/// What the copy engine asks besides: lines that go forward and do not overlap.
bool can_map(std::int64_t length, std::int64_t line_step) {
  return length > 0 && line_step >= length && line_step < std::int64_t{1} << 39;
}

/// The step between lines, which is free if there is only one.
std::int64_t line_step_of(std::int64_t lines, std::int64_t length, std::int64_t step) {
  return lines > 1 ? step : round_up<std::int64_t>(length, kPieceBytes);
}

template <class Void>
bool is_in_quads(const Factor<Void>& array, std::int64_t row_step) {
  return array.data == nullptr ||
         lines_align(array.data, array.dtype, array.step, row_step, kQuad * size_of(array.dtype));
}

/// They may be so in `x` though not in `out` or `c`.
bool are_evenly_spaced_in_x(const Axes& rows) {
  for (int axis = 1; axis < rows.rank; ++axis) {
    const Axis& finer = rows.axes[axis - 1];
    if (rows.axes[axis].step.x != finer.size * finer.step.x) return false;
  }
  return true;
}

/// All but the tokens and the plan.
Job job_for(const Product& product) {
  const Rows weight{product.weight.data, product.outputs,
                    line_step_of(product.outputs, product.depth, product.weight_row_step),
                    product.weight.step};
  const bool transposed =
      weight.step != 1 && weight.count > 1 && std::abs(weight.row_step) < std::abs(weight.step);
  const Offsets& row_steps = product.rows.axes[0].step;
  const Factor<void>& out = product.out;
  return {
      .weight = weight,
      .aligned =
          lines_align(weight.data, product.weight.dtype, transposed ? weight.row_step : weight.step,
                      transposed ? weight.step : weight.row_step, kPieceBytes),
      .transposed = transposed,
      .in_quads = product.rows.rank <= 1 && is_in_quads(out, row_steps.y) &&
                  is_in_quads(product.c, row_steps.shift),
      .in_boxes = product.rows.rank <= 1 && product.c.data == nullptr &&
                  out.dtype != DType::kFloat32 && product.outputs % 8 == 0 &&
                  lines_align(out.data, out.dtype, out.step, out_row_step(product), kPieceBytes) &&
                  can_map(product.outputs, out_row_step(product)),
      .product = product};
}

/// A block takes a stretch of one token.
template <class Bits>
__global__ void pack_tokens(const __grid_constant__ Job job, void* packed, unsigned stretches) {
  const Product& product = job.product;
  const std::int64_t token = blockIdx.x / stretches;
  const Bits* const from =
      static_cast<const Bits*>(product.x.data) + product.rows.at(job.first_token + token, {}).x;
  Bits* const to = static_cast<Bits*>(packed) + token * job.x.row_step;
  wait_for_prior_kernel();
  admit_next_kernel();
  for (std::int64_t at = std::int64_t{blockIdx.x % stretches} * kPackThreads + thread_id();
       at < product.depth; at += std::int64_t{stretches} * kPackThreads) {
    to[at] = from[at * product.x.step];
  }
}

void pack(const Context& context, const Job& job, void* packed, bool starts_early) {
  const auto stretches = static_cast<unsigned>(lesser<std::int64_t>(
      divide_up<std::int64_t>(job.product.depth, std::int64_t{4} * kPackThreads), 1024));
  launch(job.product.x.dtype == DType::kFloat32 ? pack_tokens<float> : pack_tokens<std::uint16_t>,
         {.blocks = static_cast<unsigned>(job.x.count) * stretches,
          .threads = kPackThreads,
          .starts_early = starts_early},
         context, job, packed, stretches);
}

template <class Void>
void advance(Void*& data, DType dtype, std::int64_t elements) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  if (data != nullptr) data = static_cast<Byte*>(data) + elements * size_of(dtype);
}

/// `first` begins a tile, so every array stays as well aligned as it was.
Job some_outputs(Job job, std::int64_t first, std::int64_t count) {
  Product& product = job.product;
  product.outputs = job.weight.count = count;
  advance(product.weight.data, product.weight.dtype, first * product.weight_row_step);
  job.weight.data = product.weight.data;
  advance(product.bias.data, product.bias.dtype, first * product.bias.step);
  advance(product.c.data, product.c.dtype, first * product.c.step);
  advance(product.out.data, product.out.dtype, first * product.out.step);
  return job;
}

void multiply(const Context& context, Job& job, LinearShape shape, const LinearGpu& gpu) {
  job.plan = plan_linear(shape, gpu);
  const std::int64_t cut = outputs_of_first_launch(job.plan, shape, gpu);
  if (cut == shape.outputs) {
    (job.plan.on_hopper ? launch_hopper : launch_portable)(context, job);
    return;
  }
  for (Job part : {some_outputs(job, 0, cut), some_outputs(job, cut, shape.outputs - cut)}) {
    shape.outputs = part.product.outputs;
    part.plan = plan_linear(shape, gpu);
    launch_hopper(context, part);
  }
}

void run(const Context& context, const Product& product) {
  const Device device = context.device();
  const DeviceGuard guard(device);
  const bool has_clusters = linear_has_clusters(device);
  const LinearGpu gpu{.multiprocessors = multiprocessors(device),
                      .has_clusters = has_clusters,
                      .is_hopper = has_clusters && compute_capability(device) == 90};
  Job job = job_for(product);
  LinearShape shape{
      .outputs = product.outputs,
      .depth = product.depth,
      .dtype = product.x.dtype,
      .out_dtype = product.out.dtype,
      .has_plain_weights =
          job.aligned && (job.transposed ? can_map(product.outputs, job.weight.step)
                                         : can_map(product.depth, job.weight.row_step)),
      .batch_invariant = product.batch_invariant,
      .transposed = job.transposed};

  // Tokens that lie any other way are copied, a bounded number at a time.
  const int size = size_of(product.x.dtype);
  job.x = {product.x.data, 0,
           line_step_of(product.tokens, product.depth, product.rows.axes[0].step.x), 1};
  const bool lie_plainly =
      are_evenly_spaced_in_x(product.rows) && can_map(product.depth, job.x.row_step) &&
      lines_align(product.x.data, product.x.dtype, product.x.step, job.x.row_step, kPieceBytes);
  std::int64_t most = kMostJobTokens;
  std::optional<Temporary> packed;
  if (!lie_plainly && product.depth > 0) {
    job.x.row_step = round_up<std::int64_t>(product.depth, kPieceBytes);
    most = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(
        greater<std::int64_t>(kMostPackedBytes / size / job.x.row_step, 1)));
    job.x.data =
        packed.emplace(context, lesser(most, product.tokens) * job.x.row_step * size).data();
  }

  for (; job.first_token < product.tokens; job.first_token += most) {
    shape.tokens = job.x.count = lesser(most, product.tokens - job.first_token);
    if (packed) {
      pack(context, job, packed->data(), has_clusters);
    } else {
      job.x.data = product.x.data;
      advance(job.x.data, product.x.dtype, job.first_token * job.x.row_step);
    }
    multiply(context, job, shape, gpu);
  }
}

}  // namespace
}  // namespace cuda

void linear_on_cuda(const Context& context, const Product& product) { cuda::run(context, product); }

}  // namespace logitkit
