// Logits to token on the CPU: a row to a thread.

#include "cpu/isa.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/cpu/rows.h"
#include "ops/sampler/cpu/workspace.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/sampler/cpu/draw.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "ops/sampler/cpu/candidates-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitkit::cpu::HWY_NAMESPACE {
namespace {

Status draw_row(const sampling::Row& row, const Workspace& workspace, int& token) {
  RowValues values(row);
  const float max = summarise(row, values, workspace);
  const Status status = sampling::status_from_max(max);
  if (status != Status::kOk) return status;

  const Survivors survivors = find_survivors(row, values, workspace, max);
  Weigher weigher(values, workspace, Weights::below(max, row.filters().scale));
  token = token_of(draw_survivor(row, values, workspace, survivors, weigher, max));
  return status;
}

}  // namespace
}  // namespace logitkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace logitkit::cpu {

HWY_EXPORT(draw_row);

}  // namespace logitkit::cpu

void logitkit::sampling::run_on_cpu(const Context& context, const DrawCall& call) {
  const cpu::Needs needs = cpu::needs_of(call);
  const int capacity = cpu::Workspace::list_capacity(needs.entries, needs.top_k);
  const auto draw_row = cpu::LOGITKIT_FOR_ISA(draw_row);
  cpu::share_out(
      context, call, call.rows,
      [&] { return cpu::Workspace(tile_count(call.vocab_size), capacity); },
      [&](const cpu::Workspace& workspace, std::int64_t index) {
        const Row row = cpu::read_row(call, DrawCall::place_of(index));
        int token = -1;
        const Status status =
            row.status == Status::kOk ? draw_row(row, workspace, token) : row.status;
        if (status == Status::kOk && call.records) cpu::record(row.slot, token);
        write_result(call, index, status, token);
      });
}
#endif
