// Surveys rows on the GPU, for logprobs, speculation, beams and the filters' outcome. It is the
// draw's algorithm with more to find, kept apart so that a plain draw pays for none of that.

#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/findings.cuh"
#include "ops/sampler/cuda/prologue.cuh"
#include "ops/sampler/cuda/record.cuh"
#include "ops/sampler/cuda/row_kernels.cuh"
#include "ops/sampler/cuda/summarise.cuh"

namespace logitkit::cuda {
namespace {

using sampling::Extra;
using sampling::Goal;

template <class Reader>
__device__ __forceinline__ Finding survey_summaries(const SurveyCall& call, sampling::Place place,
                                                    KeptRows kept, Key best, Key& winner) {
  if (const Status status = sampling::status_from_max(value_of(best)); status != Status::kOk) {
    return {.status = status};
  }
  const bool is_raw = shared().survey.extra == Extra::kRaw;
  if (is_raw) {
    const Softmax raw = survey_raw_row<Reader>(call, place);
    if (thread_id() == kDrawThreads - 1) shared().survey.raw = raw;
    if (races_over_row()) bound_tile_times();
  }
  Finding found = survey_row<Reader>(call, place, kept, best, winner);
  if (is_raw && found.status == Status::kOk && thread_id() == kDrawThreads - 1) {
    found.logprob = shared().survey.raw.logprob(Reader::raw_value(found.token));
  }
  return found;
}

template <class Reader, class Team>
__global__ void __launch_bounds__(kDrawThreads, kBlocksPerMultiprocessor<Team>)
    survey_kernel(const __grid_constant__ SurveyCall call,
                  const __grid_constant__ PackedArguments packed, KeptRows kept) {
  const bool records = call.records && !call.verifies;
  const sampling::Place place = call.place_of(Team::index());
  clear_counts();
  if (thread_id() == 0) {
    shared().survey.extra = call.extra();
    shared().survey.adjustments = {};
    shared().survey.residual.draft_probs.data = nullptr;
  }
  prefetch_slot(call, packed.data(), place, Team::rank(), Team::size());
  wait_for_prior_kernel();
  admit_next_kernel();

  const auto adapt = [&](sampling::Row& row) {
    shared().survey.given = sampling::adapt(call, packed.data(), place, row);
  };
  const bool bad = read_row(call, packed.data(), place, records, adapt);
  Summariser<Reader, Team> summariser(sampling::RowReader(call, packed.data(), place).logits(),
                                      call.vocab_size);
  Finding found{.status = settle_row<SurveyCall>(bad)};
  Key winner = 0;
  if (found.status == Status::kOk) {
    if (call.goal == Goal::kScore) {
      const int target = shared().survey.given.target;
      if (thread_id() == 0) shared().survey.target = key_of(Reader::value(target), target);
      __syncthreads();
    }
    const bool has_room_for_times = call.goal == Goal::kDraw && call.extra() == Extra::kNone;
    if (Team::rank() == 0 && has_room_for_times && races_over_row()) bound_tile_times();
    summariser.run();
    if (!summariser.meet()) return;
    if (call.records) prefetch_for_record();
    found = survey_summaries<Reader>(call, call.place_of(Team::index()), kept, summariser.join(),
                                     winner);
  }
  if (Team::rank() != 0) return;
  if (found.status != Status::kOk)
    write_top(call, call.place_of(Team::index()), 0, {.floor = kLowestFiniteKey});
  if (thread_id() == kDrawThreads - 1) {
    sampling::write_finding(call, call.place_of(Team::index()), found);
    if (call.goal == Goal::kKeep) kept[Team::index()].status = found.status;
  }
  if (found.status == Status::kOk && records) record(winner);
}

struct SurveyFamily {
  template <class Reader, class Team>
  static auto kernel() {
    return survey_kernel<Nested<Reader>, Team>;
  }
};

}  // namespace

void load_survey_kernels(Device device) { RowKernels<SurveyFamily>::load(device); }

void launch_survey(const Context& context, const SurveyCall& call, const PackedArguments& packed,
                   KeptRows kept) {
  RowKernels<SurveyFamily>::launch(context, call, packed, kept);
}

}  // namespace logitkit::cuda

void logitkit::sampling::run_on_cuda(const Context& context, const SurveyCall& call) {
  const cuda::DeviceGuard guard(context.device());
  SurveyCall packed_call = call;
  cuda::HostArguments arguments(context);
  cuda::pack(arguments, packed_call);
  cuda::launch_survey(context, packed_call, arguments.send());
}
