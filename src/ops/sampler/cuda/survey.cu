// Surveys rows on the GPU, for logprobs, speculation and beams. It is the
// draw's algorithm with more to find, kept apart so that a plain draw pays for none of that.

#include "ops/sampler/backend.h"
#include "ops/sampler/cuda/draw.cuh"
#include "ops/sampler/cuda/findings.cuh"
#include "ops/sampler/cuda/kernels.h"
#include "ops/sampler/cuda/prologue.cuh"
#include "ops/sampler/cuda/record.cuh"
#include "ops/sampler/cuda/row_kernels.cuh"
#include "ops/sampler/cuda/summarise.cuh"

namespace logitkit::cuda {
namespace {

using sampling::Extra;
using sampling::Goal;
using sampling::SurveyCall;

__device__ __noinline__ void call_bound_tile_times() { bound_tile_times(); }

/// `lister` is the rank of the block that writes any raw top tokens.
template <class Reader, class Team>
__device__ __forceinline__ Finding survey_summaries(const SurveyCall& call, int lister, Key best,
                                                    Key& winner) {
  Finding finding;
  finding.status = sampling::status_from_max(value_of(best));
  if (finding.status != Status::kOk) return finding;
  if (call.extra() == Extra::kRaw) {
    const bool writes_top = call.top_count > 0 && Team::rank() == lister;
    const Softmax raw =
        inline_if<Reader::kIsRoomy>([=] { return survey_raw_row<Reader>(writes_top); });
    if (Team::rank() != 0) return finding;
    if (thread_id() == kDrawThreads - 1) shared().survey.raw = raw;
    if (races_over_row()) call_bound_tile_times();
  }
  return survey_row<Reader>(call, best, winner);
}

__device__ __forceinline__ bool records_at_once(const SurveyCall& call) {
  return call.records && !call.verifies;
}

/// Writes all of a row that is left to write.
template <class Reader>
__device__ __forceinline__ void finish_survey(const SurveyCall& call, unsigned row, Finding finding,
                                              Key winner) {
  if (finding.status != Status::kOk) {
    for_each_index(call.top_count, [](int item) { shared().survey.top.pad(item); });
  } else if (records_at_once(call)) {
    record(winner);
  }
  if (thread_id() != kDrawThreads - 1) return;
  if (finding.status == Status::kOk && call.extra() == Extra::kRaw) {
    finding.logprob = shared().survey.raw.logprob(Reader::raw_value(finding.token));
  }
  sampling::write_finding(call, call.place_of(row), finding);
}

template <class Reader, class Team>
__global__ void __launch_bounds__(kDrawThreads, kBlocksPerMultiprocessor<Team>)
    survey_kernel(const __grid_constant__ SurveyCall call,
                  const __grid_constant__ PackedArguments packed) {
  if constexpr (!kHasCode<Team>) return;
  if (!Reader::kIsRoomy) prefetch_first_tiles<Reader>(call, Team::index());
  prefetch_parameter(call);
  const sampling::Place place = call.place_of(Team::index());
  const bool records = records_at_once(call);
  clear_counts();
  if (thread_id() == kDrawThreads - kWarpSize) {
    shared().survey.extra = call.extra();
    shared().survey.races_residual = false;
    shared().survey.top = sampling::TopList::of(call, place);
  }
  prefetch_slot(call, packed.data(), place, Team::rank(), Team::size());
  wait_for_prior_kernel();
  admit_next_kernel();  // Only now: see `see_all_but_prior_kernel`.

  const auto adapt = [&](sampling::Row& row) {
    shared().survey.given = sampling::adapt(call, packed.data(), place, row);
  };
  const bool bad = read_row(call, packed.data(), place, records, adapt);
  Summariser<Reader, Team> summariser(sampling::RowReader(call, packed.data(), place).logits(),
                                      call.vocab_size);
  Finding finding;
  finding.status = settle_row<SurveyCall>(bad);
  Key winner = 0;
  if (finding.status == Status::kOk) {
    if (call.goal == Goal::kScore) {
      const int target = shared().survey.given.target;
      if (thread_id() == 0) shared().survey.target = key_of(Reader::value(target), target);
      __syncthreads();
    }
    const bool has_room_for_times = call.goal == Goal::kDraw && call.extra() == Extra::kNone;
    if (Team::rank() == 0 && has_room_for_times && races_over_row()) call_bound_tile_times();
    summariser.run();
    // In a cluster, the second block finds the raw top tokens while the first draws.
    const int lister =
        Team::size() > 1 && call.extra() == Extra::kRaw && call.top_count > 0 ? 1 : 0;
    if (!summariser.meet(lister + 1)) return;
    if (records) prefetch_for_record();
    const Key best = summariser.join();
    if (lister > 0) Team::wait();
    finding = survey_summaries<Reader, Team>(call, lister, best, winner);
  }
  if (Team::rank() == 0) finish_survey<Reader>(call, Team::index(), finding, winner);
}

struct SurveyFamily {
  template <class Reader, class Team>
  static auto kernel() {
    return survey_kernel<Surveying<Reader>, Team>;
  }
};

/// For a `verify` that needs only tokens.
template <class Reader, class Team>
__global__ void __launch_bounds__(kDrawThreads, kBlocksPerMultiprocessor<Team>)
    draw_positions_kernel(const __grid_constant__ SurveyCall call,
                          const __grid_constant__ PackedArguments packed) {
  draw_row<Reader, Team>(call, packed, [&](Status status, int token) {
    const sampling::Place place = call.place_of(Team::index());
    call.tokens.line(place.request)
        .write(place.position, status == Status::kOk ? token : sampling::failure_token(status));
  });
}

/// A survey's long code costs microseconds in spills and instruction-cache misses. Beside a
/// transforming reader's own work, that does not repay compiling more kernels.
struct PositionsFamily {
  template <class Reader, class Team>
  static auto kernel() {
    if constexpr (!std::is_same_v<Reader, TransformingReader<Reader::kIsRoomy>>) {
      return draw_positions_kernel<Nested<Reader>, Team>;
    } else {
      return SurveyFamily::kernel<Reader, Team>();
    }
  }
};

}  // namespace

void load_survey_kernels(Device device) {
  RowKernels<SurveyFamily>::load(device);
  RowKernels<PositionsFamily>::load(device);
}

void launch_survey(const Context& context, const sampling::SurveyCall& call,
                   const PackedArguments& packed) {
  if (call.verifies && !call.weighs_drafts && !call.wants_logprobs()) {
    RowKernels<PositionsFamily>::launch(context, call, packed);
  } else {
    RowKernels<SurveyFamily>::launch(context, call, packed);
  }
}

}  // namespace logitkit::cuda

void logitkit::sampling::run_on_cuda(const Context& context, const SurveyCall& call) {
  const cuda::DeviceGuard guard(context.device());
  SurveyCall packed_call = call;
  cuda::HostArguments arguments(context);
  cuda::pack(arguments, packed_call);
  cuda::launch_survey(context, packed_call, arguments.send());
}
