// Logits to token on the GPU: a row to a cluster, and one launch for any mix of settings.

#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/choose.cuh"
#include "ops/sampler/cuda/kernels.h"
#include "ops/sampler/cuda/prologue.cuh"
#include "ops/sampler/cuda/record.cuh"
#include "ops/sampler/cuda/row_kernels.cuh"
#include "ops/sampler/cuda/summarise.cuh"

namespace logitkit::cuda {
namespace {

using sampling::DrawCall;

/// Stages 7 to 11, given what `Summariser::join` found. Returns the winner's key.
template <class Reader>
__device__ __forceinline__ Key choose_token(Key best) {
  const sampling::Method& filters = shared().row.filters();
  const float max = value_of(best);
  if (filters.greedy) return first_key<Reader>(best);
  // A row with no top-k has a copy of the race to itself, which is shorter.
  if (filters.top_k == 0) {
    return inline_if<Reader::kIsRoomy>([max] { return draw_from_row<Reader>(max, kLowestFiniteKey); });
  }
  const TopK top_k = find_top_k<Reader>(filters.top_k, max);
  if (is_shortlisted(filters.top_k)) return draw_from_shortlist<Reader>(max, top_k);
  return call_out_of_line([max, floor = top_k.floor] { return draw_from_row<Reader>(max, floor); });
}

template <class Reader, class Team>
__global__ void __launch_bounds__(kDrawThreads, kBlocksPerMultiprocessor<Team>)
    draw_kernel(const __grid_constant__ DrawCall call,
                const __grid_constant__ PackedArguments packed) {
  const sampling::Place place = DrawCall::place_of(Team::index());
  prefetch_parameter(call);
  clear_counts();
  prefetch_slot(call, packed.data(), place, Team::rank(), Team::size());
  wait_for_prior_kernel();
  admit_next_kernel();

  // Loads return in order, so the short ones go before the logits'.
  const bool bad = read_row(call, packed.data(), place, call.records, [](sampling::Row&) {});
  Summariser<Reader, Team> summariser(sampling::RowReader(call, packed.data(), place).logits(),
                                      call.vocab_size);
  Status status = settle_row<DrawCall>(bad);
  Key winner = 0;
  if (status == Status::kOk) {
    if (Team::rank() == 0 && races_over_row()) bound_tile_times();
    summariser.run();
    if (!summariser.meet()) return;
    prefetch_for_record();
    const Key best = summariser.join();
    status = sampling::status_from_max(value_of(best));
    if (status == Status::kOk) winner = choose_token<Reader>(best);
  }
  if (Team::rank() == 0 && thread_id() == kDrawThreads - 1) {
    sampling::write_result(call, Team::index(), status, token_of(winner));
  }
  if (status == Status::kOk && call.records) record(winner);
}

struct DrawFamily {
  template <class Reader, class Team>
  static auto kernel() {
    return draw_kernel<Reader, Team>;
  }
};

}  // namespace

void load_draw_kernels(Device device) { RowKernels<DrawFamily>::load(device); }

}  // namespace logitkit::cuda

void logitkit::sampling::run_on_cuda(const Context& context, const DrawCall& call) {
  const cuda::DeviceGuard guard(context.device());
  DrawCall packed_call = call;
  cuda::HostArguments arguments(context);
  for (Column& input : packed_call.inputs) arguments.pack(input, call.rows);
  cuda::RowKernels<cuda::DrawFamily>::launch(context, packed_call, arguments.send());
}
