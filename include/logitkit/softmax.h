#pragma once

// The softmax family. Arrays are f32, f16 or bf16, in any mix: each op computes in f32 and rounds
// once. An output with the shape of the input may be that very array.

#include <cstdint>
#include <optional>

#include "logitkit/context.h"
#include "logitkit/export.h"
#include "logitkit/per_row.h"
#include "logitkit/view.h"

namespace logitkit {

struct SoftmaxOptions {
  std::int64_t axis = -1;
};

/// Stable at any offset. A row with NaN or +inf, or with only -inf, becomes all NaN.
LOGITKIT_API void softmax(const Context& context, const View& x, const MutableView& out,
                          const SoftmaxOptions& options = {});
LOGITKIT_API void log_softmax(const Context& context, const View& x, const MutableView& out,
                              const SoftmaxOptions& options = {});

LOGITKIT_API void exp(const Context& context, const View& x, const MutableView& out);
LOGITKIT_API void tanh(const Context& context, const View& x, const MutableView& out);

/// cap * tanh(x / cap). `cap` is finite and at least 2^-126.
LOGITKIT_API void softcap(const Context& context, const View& x, float cap, const MutableView& out);

// The stages of a softmax over the last axis, for a row that is split. An array with one value a
// row has the input's shape without that axis, or with size 1 on it. One that is only read may also
// lie on the host, in any number type.

/// Sums exp(x + shift) into the f32 `total`, and writes the terms to `exps` if given.
LOGITKIT_API void sum_exp(const Context& context, const View& x, const PerRow<float>& shift,
                          const MutableView& total, const std::optional<MutableView>& exps = {});

/// exps / total.
LOGITKIT_API void normalize(const Context& context, const View& exps, const PerRow<float>& total,
                            const MutableView& out);

/// x + shift - log_total.
LOGITKIT_API void log_normalize(const Context& context, const View& x, const PerRow<float>& shift,
                                const PerRow<float>& log_total, const MutableView& out);

}  // namespace logitkit
