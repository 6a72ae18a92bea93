#pragma once

// Checks on the single values that the sampling calls take.

#include <optional>
#include <string_view>

#include "core/check.h"
#include "logitkit/sampler.h"

namespace logitkit::sampling {

inline constexpr std::initializer_list<DType> kSeedTypes = {DType::kInt32, DType::kInt64,
                                                            DType::kUInt64};

void check_temperature(const Checker& check, float value);
void check_top_k(const Checker& check, std::int64_t value);
void check_probability(const Checker& check, std::string_view name, float value);
void check_params(const Checker& check, const SamplingParams& params, std::int64_t vocab_size);
void check_token_or_padding(const Checker& check, std::string_view name, std::int64_t id,
                            int vocab_size);
int checked_vocab_size(const Checker& check, std::int64_t vocab_size);
/// 0 for none.
float checked_softcap(const Checker& check, std::optional<float> softcap);

/// A seed from the operating system.
std::uint64_t fresh_seed();

}  // namespace logitkit::sampling
