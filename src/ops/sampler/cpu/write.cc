// `process` and `probs` on the CPU: a request to a thread.

#include "cpu/isa.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/cpu/rows.h"
#include "ops/sampler/cpu/workspace.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/sampler/cpu/write.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "ops/sampler/cpu/write-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {
namespace {

Status write_row(const sampling::WriteCall& call, const sampling::Row& row,
                 const sampling::Line& line, const SurveySpace& space) {
  return dispatch_float(call.out.first.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    return write_row_as<T>(call, row, line, space);
  });
}

}  // namespace
}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace logitkit::cpu {

HWY_EXPORT(write_row);

}  // namespace logitkit::cpu

void logitkit::sampling::run_on_cpu(const Context& context, const WriteCall& call) {
  const SurveyCall survey = call.survey();
  cpu::Needs needs = cpu::needs_of(call);
  if (!call.is_filtered()) needs = {.entries = needs.entries, .slot_entries = needs.slot_entries};
  const auto write_row = cpu::LOGITKIT_FOR_ISA(write_row);
  cpu::share_out(
      context, call, call.requests(), [&] { return cpu::SurveySpace(survey, needs); },
      [&](cpu::SurveySpace& space, std::int64_t request) {
        for (int position = 0; position < call.positions; ++position) {
          const Place place = call.place_of(request, position);
          Row row = space.walker.read(call, place);
          adapt(survey, nullptr, place, row);
          const Status status =
              write_row(call, row, call.out_nesting.line(call.out, place.row, nullptr), space);
          call.status.line(request).write(position, static_cast<int>(status));
        }
      });
}
#endif
