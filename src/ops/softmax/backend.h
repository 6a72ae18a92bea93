#pragma once

#include <cstdint>

#include "logitkit/context.h"
#include "ops/reduce/sweep.h"

namespace logitkit {

/// How `y` comes from an element and its line's `shift` and `total`.
enum class Map : std::uint8_t {
  kExp,           ///< exp(x)
  kTanh,          ///< tanh(x)
  kSoftcap,       ///< total * tanh(x / total)
  kNormalize,     ///< x / total
  kLogNormalize,  ///< x + shift - total
};

void map_on_cpu(const Context& context, Map map, const Sweep& sweep);
void map_on_cuda(const Context& context, Map map, const Sweep& sweep);

void softmax_on_cpu(const Context& context, bool takes_log, const Sweep& sweep);
void softmax_on_cuda(const Context& context, bool takes_log, const Sweep& sweep);

}  // namespace logitkit
