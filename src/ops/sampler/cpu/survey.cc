// Logprobs, speculation and beams on the CPU: a request to a thread.

#include <memory>

#include "cpu/isa.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/cpu/rows.h"
#include "ops/sampler/cpu/workspace.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/sampler/cpu/survey.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "ops/sampler/cpu/survey-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {
namespace {

sampling::Finding survey_row(const sampling::SurveyCall& call, sampling::Place place,
                             const sampling::Row& row, sampling::Given given,
                             const SurveySpace& space) {
  return RowSurvey(call, place, row, given, space).run();
}

}  // namespace
}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace logitkit::cpu {

HWY_EXPORT(survey_row);

}  // namespace logitkit::cpu

namespace logitkit::sampling {
namespace {

/// Writes all of a row's results.
Finding survey(const SurveyCall& call, Place place, Row& row, const cpu::SurveySpace& space) {
  const Given given = adapt(call, nullptr, place, row);
  const Finding found = row.status == Status::kOk
                            ? cpu::LOGITKIT_FOR_ISA(survey_row)(call, place, row, given, space)
                            : Finding{.status = row.status};
  if (found.status == Status::kOk) {
    write_finding(call, place, found);
  } else {
    write_empty(call, place, found.status);
  }
  return found;
}

bool is_stop_token(const Slot& slot, int token) {
  return slot.is_marked(token) && slot.entries[cpu::search(slot, token)].stop_bit() != 0;
}

void verify(const VerifyCall& call, std::int64_t request, cpu::SurveySpace& space) {
  const Column tokens = call.tokens.line(request);
  const Slot slot = cpu::read_row(call, call.place_of(request, 0)).slot;
  int count = 0;
  Finding found;
  for (bool goes_on = true; goes_on; ++count) {
    const Place place = call.place_of(request, count);
    Row row = space.walker.read(call, place);
    found = survey(call, place, row, space);
    goes_on = found.status == Status::kOk && count < call.positions - 1 &&
              found.token == call.drafts.line(request).integer(count) &&
              !is_stop_token(slot, found.token);
  }
  if (found.status != Status::kOk) count = 0;
  for (int position = 0; position < call.positions; ++position) {
    if (position >= count) {
      write_empty(call, call.place_of(request, position), Status::kOk);
    } else if (call.records) {
      cpu::record(slot, static_cast<int>(tokens.integer(position)));
    }
  }
  call.counts.write(request, count);
  call.request_status.write(request, static_cast<int>(found.status));
}

}  // namespace

void run_on_cpu(const Context& context, const SurveyCall& call) {
  const cpu::Needs needs = cpu::needs_of(call);
  cpu::share_out(
      context, call, call.rows, [&] { return cpu::SurveySpace(call, needs); },
      [&](const cpu::SurveySpace& space, std::int64_t index) {
        const Place place = call.place_of(index);
        Row row = cpu::read_row(call, place);
        const Finding found = survey(call, place, row, space);
        if (found.status == Status::kOk && call.records) cpu::record(row.slot, found.token);
      });
}

void run_on_cpu(const Context& context, const VerifyCall& call) {
  const cpu::Needs needs = cpu::needs_of(call);
  cpu::share_out(
      context, call, call.requests(), [&] { return cpu::SurveySpace(call, needs); },
      [&](cpu::SurveySpace& space, std::int64_t request) { verify(call, request, space); });
}

void run_on_cpu(const Context& context, const BeamCall& call) {
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(BeamLists::bytes_for(call));
  SurveyCall listing = static_cast<const SurveyCall&>(call);
  const BeamLists lists(memory.get(), Device::cpu(), listing);
  run_on_cpu(context, listing);
  for (std::int64_t request = 0; request < call.requests(); ++request) {
    unsigned bits = 0;
    for (int beam = 0; beam < lists.width(); ++beam) bits |= lists.status_bit(request, beam);
    const Status status = BeamLists::status_from(bits);
    call.out.status.write(request, static_cast<int>(status));
    for (int beam = 0; beam < lists.width(); ++beam) {
      int item = 0;
      while (item < lists.count() && lists.place(call.out, request, beam, item, status)) ++item;
    }
  }
}

}  // namespace logitkit::sampling
#endif
