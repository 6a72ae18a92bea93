// Ranks beam candidates on the GPU, after a survey has listed each beam's.

#include "cuda/block.cuh"
#include "cuda/cluster.cuh"
#include "cuda/launch.h"
#include "cuda/temporary.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/kernels.h"

namespace logitkit::cuda {
namespace {

using sampling::BeamLists;

constexpr int kBeamThreads = 128;

/// A block to a beam.
__global__ void __launch_bounds__(kBeamThreads)
    beam_kernel(BeamLists lists, const __grid_constant__ sampling::BeamOutputs out) {
  prefetch_parameter(out);
  const std::int64_t request = blockIdx.x / lists.width();
  const auto beam = static_cast<int>(blockIdx.x % lists.width());
  wait_for_prior_kernel();
  admit_next_kernel();
  // The searches below would otherwise wait for each beam's list in turn.
  constexpr int kPerSector = 8;
  if (const int item = thread_id() * kPerSector; item < lists.width() * lists.count()) {
    prefetch(lists.scores_of(request) + item);
    prefetch(lists.tokens_of(request) + item);
  }
  unsigned bits = 0;
  for (int other = lane_id(); other < lists.width(); other += kWarpSize) {
    bits |= lists.status_bit(request, other);
  }
  const Status status = BeamLists::status_from(__reduce_or_sync(kFullWarp, bits));
  if (beam == 0 && thread_id() == 0) out.status.write(request, static_cast<int>(status));
  int item = thread_id();
  while (item < lists.count() && lists.place(out, request, beam, item, status)) {
    item += kBeamThreads;
  }
}

}  // namespace

void load_beam_kernel(Device device) { can_start_early<beam_kernel>(device); }

}  // namespace logitkit::cuda

void logitkit::sampling::run_on_cuda(const Context& context, const BeamCall& call) {
  const cuda::DeviceGuard guard(context.device());
  SurveyCall listing = static_cast<const SurveyCall&>(call);
  const cuda::Temporary memory(context, BeamLists::bytes_for(call));
  const BeamLists lists(memory.data(), context.device(), listing);
  cuda::HostArguments arguments(context);
  cuda::pack(arguments, listing);
  cuda::launch_survey(context, listing, arguments.send());
  cuda::launch(cuda::beam_kernel,
               {.blocks = static_cast<unsigned>(call.rows),
                .threads = cuda::kBeamThreads,
                .starts_early = cuda::can_start_early<cuda::beam_kernel>(context.device())},
               context, lists, call.out);
}
