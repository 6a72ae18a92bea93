#pragma once

#include <cstdint>

#define BENCH_EXPORT extern "C" __attribute__((visibility("default")))

namespace bench {

/// The rows to sample from, and how. `native.py` mirrors this layout.
struct Job {
  const float* logits;          ///< [rows, vocab_size]
  const std::int32_t* history;  ///< [rows, history_length]
  std::int32_t* tokens;         ///< [rows]: each row's latest draw, or -1 if it failed.
  std::int32_t rows;
  std::int32_t vocab_size;
  std::int32_t history_length;
  std::int32_t top_k;
  float temperature;
  float top_p;
  float repetition;
  float presence;
  float frequency;
  float softcap;             ///< 0 is none.
  std::int32_t window;       ///< 0 is none.
  std::int32_t top_count;    ///< 0 asks for no logprobs at all.
  std::int32_t processed;    ///< Whether the logprobs are, rather than raw.
  float* logprobs;           ///< [rows]
  std::int32_t* top_tokens;  ///< [rows, top_count]
  float* top_logprobs;       ///< [rows, top_count]

  [[nodiscard]] const float* logits_of(std::int64_t row) const { return logits + row * vocab_size; }
  [[nodiscard]] const std::int32_t* history_of(std::int64_t row) const {
    return history + row * history_length;
  }
};

}  // namespace bench

// Each sampler's library defines both, and holds one job at a time. They return false on an error.

/// Gives each row a sequence of its own, which has the row's history.
BENCH_EXPORT bool bench_start(const bench::Job* job);
/// Draws and records a token for each row in turn, `passes` times over.
BENCH_EXPORT bool bench_run(const bench::Job* job, int passes);
