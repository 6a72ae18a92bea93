// The front of a `Sampler`'s calls over rows of logits.

#include "ops/sampler/backend.h"
#include "ops/sampler/results.h"
#include "ops/sampler/state.h"

namespace logitkit {
namespace {

using sampling::CallBuilder;
using sampling::WriteCall;

void add_draft_probs(CallBuilder& builder, sampling::VerifyCall& call, const View& probs) {
  const std::int64_t width =
      builder.add_table("draft_probs", probs, call.draft_probs, call.draft_probs_nesting);
  builder.check().shape(
      "draft_probs", probs,
      {call.requests(), call.positions - 1, greater<std::int64_t>(width, call.vocab_size)});
  call.weighs_drafts = true;
}

/// Checks the addresses that the host can see, of the rows that would use them.
void check_addresses(const CallBuilder& builder, const WriteCall& call) {
  const bool sees_logits = call.logit_nesting.addresses.on_host() &&
                           call.inputs[sampling::kLogitRows].place != Column::Place::kDevice;
  const bool sees_out = call.out_nesting.addresses.on_host();
  const bool sees_skips = call.inputs[sampling::kSlots].place != Column::Place::kDevice &&
                          call.drafts.outer.place != Column::Place::kDevice;
  for (std::int64_t row = 0; (sees_logits || sees_out) && sees_skips && row < call.rows; ++row) {
    const sampling::Place place = call.place_of(row);
    const bool bad =
        (sees_logits && sampling::RowReader(call, nullptr, place).logits().data == nullptr) ||
        (sees_out && call.out_nesting.line(call.out, row, nullptr).data == nullptr);
    builder.check().value(!bad || builder.is_skipped(place),
                          "a row's address must be aligned to its element size and not null, got "
                          "another for row ",
                          row);
  }
}

/// One table of addresses as both logits and output must give each row the same place in both.
void check_in_place(const Checker& check, const ProcessArgs& args, const RowPointers& out) {
  const auto* logits = std::get_if<RowPointers>(&args.logits);
  if (logits == nullptr || logits->addresses.data != out.addresses.data) return;
  check.value(
      logits->dtype == out.dtype && logits->rows_each == out.rows_each && !args.rows.logit_rows,
      "out may share the logits' addresses only with the same dtype and rows_each, and no "
      "logit_rows");
}

void write_rows(const Context& context, CallBuilder& builder, WriteCall& call,
                const std::optional<MutableView>& status) {
  if (status) call.status = builder.add_row_output("status", *status, kIndexTypes);
  if (!builder.finish()) return;
  check_addresses(builder, call);
  sampling::run(context, call);
}

}  // namespace

void Sampler::step(const Context& context, const StepArgs& args, const Sampled& out) {
  const Checker check = state_->checker("Sampler.step", context);
  sampling::SurveyCall call;
  CallBuilder builder(check, call);
  call.records = args.record;
  state_->bind(builder, call, args.logits, args.rows, args.slots);
  sampling::draw(context, builder, call, out, args.logprobs_mode);
}

void Sampler::verify(const Context& context, const VerifyArgs& args, const Sampled& out) {
  const Checker check = state_->checker("Sampler.verify", context);
  sampling::VerifyCall call;
  CallBuilder builder(check, call);
  call.records = args.record;
  call.verifies = true;
  builder.add_drafts(args.drafts);
  state_->bind(builder, call, args.logits, args.rows, args.slots);
  if (args.draft_probs) add_draft_probs(builder, call, *args.draft_probs);
  sampling::add_sampled(builder, call, out, args.logprobs_mode);
  const Dims shape{call.requests()};
  call.request_status = builder.add_output("out.status", out.status, kIndexTypes, shape).outer;
  if (!out.counts) fail(Error::Kind::kValue, "Sampler.verify", "out.counts is needed, got none");
  call.counts = builder.add_output("out.counts", *out.counts, kIndexTypes, shape).outer;
  if (builder.finish()) sampling::run(context, call);
}

void Sampler::process(const Context& context, const ProcessArgs& args,
                      const std::variant<MutableView, RowPointers>& out,
                      const std::optional<MutableView>& status) const {
  const Checker check = state_->checker("Sampler.process", context);
  WriteCall call;
  CallBuilder builder(check, call);
  call.through = args.through;
  call.fills_skipped = args.fill_skipped;
  if (args.drafts) builder.add_drafts(*args.drafts);
  call.width = std::visit(
      [&](const auto& logits) {
        return state_->bind(builder, call, logits, args.rows, args.slots);
      },
      args.logits);
  if (const auto* pointers = std::get_if<RowPointers>(&out)) {
    const std::int64_t width = builder.add_table("out", *pointers, call.out, call.out_nesting);
    check.value(call.out.rows == call.rows && width == call.width, "out must have ", call.rows,
                " rows of width ", call.width, ", got ", call.out.rows, " of width ", width);
    check_in_place(check, args, *pointers);
  } else {
    builder.add_table_output(std::get<MutableView>(out), kFloatTypes, call.width, true, call.out,
                             call.out_nesting);
  }
  write_rows(context, builder, call, status);
}

void Sampler::probs(const Context& context, const ProbsArgs& args, const MutableView& out,
                    const std::optional<MutableView>& status) const {
  const Checker check = state_->checker("Sampler.probs", context);
  WriteCall call;
  CallBuilder builder(check, call);
  call.through = Through::kFilters;
  call.writes_probs = call.fills_skipped = true;
  state_->bind(builder, call, args.logits, args.rows, args.slots);
  call.width = call.vocab_size;
  builder.add_table_output(out, {DType::kFloat32}, call.width, false, call.out, call.out_nesting);
  write_rows(context, builder, call, status);
}

void Sampler::beam_candidates(const Context& context, const BeamArgs& args,
                              const BeamCandidates& out) const {
  const Checker check = state_->checker("Sampler.beam_candidates", context);
  sampling::BeamCall call;
  CallBuilder builder(check, call);
  call.goal = sampling::Goal::kBeam;
  call.softcap = state_->softcap;
  call.table = state_->table;
  builder.nest("slots", args.slots, 0, kMaxBeams);
  builder.add_logits(args.logits, call.table.vocab_size(), args.rows);
  builder.add(sampling::kSlots, "slots", args.slots, kIndexTypes);
  call.scores = builder.add_small(
      "scores", args.scores, {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16},
      args.slots.shape);
  for (std::int64_t request = 0; request < call.requests(); ++request) {
    state_->check_slots(check, Grid::of(args.slots).line(request), call.positions, false);
    for (int beam = 0; call.scores.outer.on_host() && beam < call.positions; ++beam) {
      const float score = call.scores.line(request).real(beam);
      check.value(score < kInfinity || builder.is_skipped(call.place_of(request, beam)),
                  "scores must be finite or -inf, got ", score);
    }
  }
  call.top_count = sampling::checked_top_count(check, "out.tokens", out.tokens, 1);
  const Dims shape{call.requests(), call.top_count};
  call.out = {
      .parents = builder.add_output("out.parents", out.parents, kIndexTypes, shape),
      .tokens = builder.add_output("out.tokens", out.tokens, kIndexTypes, shape),
      .scores = builder.add_output("out.scores", out.scores, {DType::kFloat32}, shape),
      .status = builder.add_output("out.status", out.status, kIndexTypes, {shape[0]}).outer};
  if (builder.finish()) sampling::run(context, call);
}

}  // namespace logitkit
