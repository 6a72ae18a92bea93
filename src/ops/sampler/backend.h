#pragma once

// What each back end provides. The front has checked all that the host can see.

#include "logitkit/context.h"
#include "ops/sampler/beams.h"
#include "ops/sampler/copy.h"
#include "ops/sampler/edit.h"
#include "ops/sampler/survey.h"
#include "ops/sampler/write.h"

namespace logitkit::sampling {

void run_on_cpu(const Context& context, const DrawCall& call);
void run_on_cpu(const Context& context, const SurveyCall& call);
void run_on_cpu(const Context& context, const VerifyCall& call);
void run_on_cpu(const Context& context, const BeamCall& call);
void run_on_cpu(const Context& context, const WriteCall& call);
void run_on_cpu(const Context& context, const EditCall& call);
void run_on_cpu(const Context& context, const AppendCall& call);
void run_on_cpu(const Context& context, const CopyCall& call);

void run_on_cuda(const Context& context, const DrawCall& call);
void run_on_cuda(const Context& context, const SurveyCall& call);
void run_on_cuda(const Context& context, const VerifyCall& call);
void run_on_cuda(const Context& context, const BeamCall& call);
void run_on_cuda(const Context& context, const WriteCall& call);
void run_on_cuda(const Context& context, const EditCall& call);
void run_on_cuda(const Context& context, const AppendCall& call);
void run_on_cuda(const Context& context, const CopyCall& call);

/// Loads every kernel of a `Sampler`, since a first launch may wait for the GPU while it does.
void load_kernels(Device device);

template <class Call>
void run(const Context& context, const Call& call) {
  if (context.device().is_cuda()) {
    run_on_cuda(context, call);
  } else {
    run_on_cpu(context, call);
  }
}

}  // namespace logitkit::sampling
