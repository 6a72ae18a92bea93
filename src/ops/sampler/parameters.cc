#include "ops/sampler/parameters.h"

#include <sys/random.h>

#include <algorithm>
#include <system_error>

#include "ops/sampler/edit.h"

namespace logitkit::sampling {
namespace {

void check_token(const Checker& check, std::string_view name, std::int64_t token,
                 std::int64_t vocab_size) {
  check.index(token >= 0 && token < vocab_size, name, " must hold token ids from 0 to ",
              vocab_size - 1, ", got ", token);
}

}  // namespace

void check_temperature(const Checker& check, float value) {
  check.value(is_valid_temperature(value), "temperature must be finite in f32 and at least 0, got ",
              value);
}

void check_top_k(const Checker& check, std::int64_t value) {
  check.value(is_valid_top_k(value), "top_k must be at least -1, got ", value);
}

void check_probability(const Checker& check, std::string_view name, float value) {
  check.value(is_probability(value), name, " must be from 0 to 1, got ", value);
}

void check_params(const Checker& check, const SamplingParams& params, std::int64_t vocab_size) {
  check_temperature(check, params.temperature);
  check_top_k(check, params.top_k);
  check_probability(check, "top_p", params.top_p);
  check_probability(check, "min_p", params.min_p);
  check.value(is_finite(params.repetition_penalty) && params.repetition_penalty > 0,
              "repetition_penalty must be finite in f32 and above 0, got ",
              params.repetition_penalty);
  check.value(is_finite(params.presence_penalty), "presence_penalty must be finite in f32, got ",
              params.presence_penalty);
  check.value(is_finite(params.frequency_penalty), "frequency_penalty must be finite in f32, got ",
              params.frequency_penalty);
  const std::int64_t window = params.penalty_window.value_or(1);
  check.value(window >= 1 && window <= kMaxPenaltyWindow, "penalty_window must be from 1 to ",
              kMaxPenaltyWindow, ", got ", window);
  check.value(params.min_tokens >= 0, "min_tokens must be at least 0, got ", params.min_tokens);
  for (const std::int64_t token : params.stop_token_ids) {
    check_token(check, "stop_token_ids", token, vocab_size);
  }
  std::vector<std::int64_t> biased;
  for (const auto& [token, bias] : params.logit_bias) {
    check_token(check, "logit_bias", token, vocab_size);
    check.value(bias < kInfinity, "logit_bias must be finite in f32, or -inf, got ", bias,
                " for token ", token);
    biased.push_back(token);
  }
  std::ranges::sort(biased);
  if (const auto twice = std::ranges::adjacent_find(biased); twice != biased.end()) {
    check.value(false, "logit_bias must name each token once, got ", *twice, " twice");
  }
}

void check_token_or_padding(const Checker& check, std::string_view name, std::int64_t id,
                            int vocab_size) {
  check.index(is_token_or_padding(id, vocab_size), name, " must hold token ids from 0 to ",
              vocab_size - 1, ", or -1 as padding, got ", id);
}

int checked_vocab_size(const Checker& check, std::int64_t vocab_size) {
  check.value(vocab_size >= 1 && vocab_size <= kMaxVocabSize, "vocab_size must be 1 to ",
              kMaxVocabSize, ", got ", vocab_size);
  return static_cast<int>(vocab_size);
}

float checked_softcap(const Checker& check, std::optional<float> softcap) {
  if (softcap) check.positive("softcap", *softcap);
  return softcap.value_or(0.0F);
}

std::uint64_t fresh_seed() {
  std::uint64_t seed = 0;
  if (getentropy(&seed, sizeof(seed)) != 0) {
    throw std::system_error(errno, std::generic_category(), "getentropy");
  }
  return seed;
}

}  // namespace logitkit::sampling
