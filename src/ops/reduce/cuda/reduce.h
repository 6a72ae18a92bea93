#pragma once

// What the launches of sweeps share.

#include <cstddef>

#include "cuda/launch.h"
#include "cuda/temporary.h"
#include "ops/reduce/cuda/tiling.h"

namespace logitkit::cuda {

/// Room for what the splits of any reduction leave.
Temporary room_for_partials(const Context& context, const Sweep& sweep, const Tiling& tiling);

/// Leaves a `MassState` for each split of each line.
void launch_partial_masses(const Context& context, const Sweep& sweep, Form form,
                           const Tiling& tiling, void* partials);

/// Calls `body.operator()<form>()` for one of the forms of a reduction.
template <class Body>
void dispatch_form(Form form, Body body) {
  const auto among = [&]<Form... kForms> {
    (void)((form == kForms && (body.template operator()<kForms>(), true)) || ...);
  };
  among.template operator()<Form::kPlainRows, Form::kAnyRows, Form::kPlainColumns,
                            Form::kAnyColumns, Form::kShortColumns>();
}

/// For a kernel that calls `wait_for_prior_kernel`.
template <auto kKernel, class... Arguments>
void launch_sweep(const Context& context, const Sweep& sweep, const Tiling& tiling,
                  const Arguments&... arguments) {
  launch(kKernel,
         {.blocks = tiling.blocks(),
          .threads = kSweepThreads,
          .cluster = tiling.cluster > 1 ? tiling.cluster : 0,
          .starts_early = can_start_early<kKernel>(context.device())},
         context, tiling, arguments..., sweep);
}

}  // namespace logitkit::cuda
