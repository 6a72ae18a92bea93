#pragma once

// Checks the buffers of the calls that draw or score tokens.

#include "ops/sampler/arguments.h"
#include "ops/sampler/survey.h"

namespace logitkit::sampling {

/// The length of the last axis of `view`, which is a number of top tokens, from `least` up.
int checked_top_count(const Checker& check, std::string_view name, const View& view, int least);

/// Adds top tokens and their logprobs, which come together or not at all.
void add_top(CallBuilder& builder, SurveyCall& call, const std::optional<MutableView>& tokens,
             const std::optional<MutableView>& logprobs);

/// Adds all of `out` but its status and counts.
void add_sampled(CallBuilder& builder, SurveyCall& call, const Sampled& out, LogprobsMode mode);

/// Adds `out`, and runs a call that draws one token a request.
void draw(const Context& context, CallBuilder& builder, SurveyCall& call, const Sampled& out,
          LogprobsMode mode);

}  // namespace logitkit::sampling
