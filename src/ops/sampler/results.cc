#include "ops/sampler/results.h"

#include "ops/sampler/backend.h"

namespace logitkit::sampling {

int checked_top_count(const Checker& check, std::string_view name, const View& view, int least) {
  const std::int64_t count = view.rank() > 0 ? view.shape[view.rank() - 1] : least;
  check.value(count >= least && count <= kMaxTopTokens, name, " must be from ", least, " to ",
              kMaxTopTokens, " wide, got shape ", view.shape);
  return static_cast<int>(count);
}

void add_top(CallBuilder& builder, SurveyCall& call, const std::optional<MutableView>& tokens,
             const std::optional<MutableView>& logprobs) {
  builder.check().value(tokens.has_value() == logprobs.has_value(),
                        "out.top_tokens and out.top_logprobs must come together, got only one");
  if (!tokens || !logprobs) return;
  call.top_count = checked_top_count(builder.check(), "out.top_tokens", *tokens, 0);
  call.top_tokens = builder.add_row_output("out.top_tokens", *tokens, kIndexTypes, call.top_count);
  call.top_logprobs =
      builder.add_row_output("out.top_logprobs", *logprobs, {DType::kFloat32}, call.top_count);
}

void add_sampled(CallBuilder& builder, SurveyCall& call, const Sampled& out, LogprobsMode mode) {
  call.logprobs_mode = mode;
  call.tokens = builder.add_row_output("out.tokens", out.tokens, kIndexTypes);
  if (out.logprobs) {
    call.logprobs = builder.add_row_output("out.logprobs", *out.logprobs, {DType::kFloat32});
  }
  add_top(builder, call, out.top_tokens, out.top_logprobs);
}

void draw(const Context& context, CallBuilder& builder, SurveyCall& call, const Sampled& out,
          LogprobsMode mode) {
  builder.check().value(!out.counts, "out.counts is for verify alone, got one");
  add_sampled(builder, call, out, mode);
  call.status = builder.add_row_output("out.status", out.status, kIndexTypes);
  if (!builder.finish()) return;
  if (call.wants_logprobs()) {
    run(context, call);
  } else {
    run(context, DrawCall{static_cast<const RowCall&>(call), call.tokens.outer, call.status.outer});
  }
}

}  // namespace logitkit::sampling
