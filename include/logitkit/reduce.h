#pragma once

// Reductions over any axes. `x` is f32, f16 or bf16, and so is `out` but for `argmax`.

#include <optional>

#include "logitkit/context.h"
#include "logitkit/export.h"
#include "logitkit/view.h"

namespace logitkit {

struct ReduceOptions {
  std::optional<Dims> axes = {};  ///< Negative ones count from the end. None is all.
  bool keep_dims = false;         ///< Whether `out` has those axes too, with size 1.
};

/// Accumulates in f32, pairwise or better.
LOGITKIT_API void sum(const Context& context, const View& x, const MutableView& out,
                      const ReduceOptions& options = {});

/// A NaN wins. An empty axis is refused.
LOGITKIT_API void max(const Context& context, const View& x, const MutableView& out,
                      const ReduceOptions& options = {});

/// The place of the first maximum, counting the reduced axes in C order. `out` is int64.
LOGITKIT_API void argmax(const Context& context, const View& x, const MutableView& out,
                         const ReduceOptions& options = {});

/// log(sum(exp(x))), stable at any offset. The default is the last axis.
LOGITKIT_API void logsumexp(const Context& context, const View& x, const MutableView& out,
                            const ReduceOptions& options = {.axes = Dims{-1}});

}  // namespace logitkit
