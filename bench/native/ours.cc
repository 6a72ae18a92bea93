// The timing loop for `Sampler::step`, called from C++.

#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <print>

#include "bench/native/loop.h"
#include "logitkit/runtime.h"
#include "logitkit/sampler.h"

namespace {

namespace lk = logitkit;

std::unique_ptr<lk::Sampler> sampler;

bool report(const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return false;
}

template <class T>
std::optional<T> unless_zero(T value) {
  return value == 0 ? std::nullopt : std::optional(value);
}

}  // namespace

bool bench_start(const bench::Job* job) try {
  // Python's package may have loaded another copy of the library, with its own thread count.
  lk::set_num_threads(1);
  const lk::Context context = lk::Context::cpu();
  const lk::SamplerOptions options = {
      .vocab_size = job->vocab_size, .max_slots = job->rows, .softcap = unless_zero(job->softcap)};
  // A new sampler's first writes fault pages in, which a server would pay for only once.
  if (!sampler || sampler->options().vocab_size != options.vocab_size ||
      sampler->options().max_slots != options.max_slots ||
      sampler->options().softcap != options.softcap) {
    sampler = std::make_unique<lk::Sampler>(context, options);
  }
  for (std::int32_t row = 0; row < job->rows; ++row) {
    const lk::SamplingParams params = {.temperature = job->temperature,
                                       .top_k = job->top_k,
                                       .top_p = job->top_p,
                                       .repetition_penalty = job->repetition,
                                       .presence_penalty = job->presence,
                                       .frequency_penalty = job->frequency,
                                       .penalty_window = unless_zero<std::int64_t>(job->window),
                                       .seed = static_cast<std::uint64_t>(row)};
    sampler->start(context, row, params, {}, lk::view(job->history_of(row), {job->history_length}));
  }
  return true;
} catch (const std::exception& error) {
  return report(error);
}

bool bench_run(const bench::Job* job, int passes) try {
  const lk::Context context = lk::Context::cpu();
  const std::int64_t top = job->top_count;
  const auto mode = job->processed != 0 ? lk::LogprobsMode::kProcessed : lk::LogprobsMode::kRaw;
  for (int pass = 0; pass < passes; ++pass) {
    for (std::int32_t row = 0; row < job->rows; ++row) {
      std::int32_t status = -1;
      lk::Sampled out = {.tokens = lk::view(job->tokens + row, {1}),
                         .status = lk::view(&status, {1})};
      if (top > 0) {
        out.logprobs = lk::view(job->logprobs + row, {1});
        out.top_tokens = lk::view(job->top_tokens + row * top, {1, top});
        out.top_logprobs = lk::view(job->top_logprobs + row * top, {1, top});
      }
      sampler->step(context,
                    {.logits = lk::view(job->logits_of(row), {1, job->vocab_size}),
                     .slots = lk::view(&row, {1}),
                     .logprobs_mode = mode},
                    out);
      if (status != static_cast<std::int32_t>(lk::Status::kOk)) return false;
    }
  }
  return true;
} catch (const std::exception& error) {
  return report(error);
}
