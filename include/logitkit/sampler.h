#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "logitkit/context.h"
#include "logitkit/export.h"
#include "logitkit/per_row.h"
#include "logitkit/status.h"
#include "logitkit/view.h"

// docs/sampling.md gives the stages that a row goes through. Index and parameter arrays may lie on
// the host, where a bad value throws, or on the context's GPU, where it gives its row a status.

namespace logitkit {

inline constexpr std::int64_t kMaxVocabSize = std::int64_t{1} << 20;
inline constexpr int kMaxPenaltyWindow = 4096;
/// For top logprobs and beam candidates.
inline constexpr int kMaxTopTokens = 1024;
/// For one request.
inline constexpr int kMaxBeams = 1024;
inline constexpr int kMaxDrafts = 255;

/// One request's settings.
struct SamplingParams {
  float temperature = 1;   ///< 0 is greedy.
  std::int64_t top_k = 0;  ///< 0 and -1 keep all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  bool penalize_prompt = false;  ///< Whether presence and frequency count the prompt too.
  /// The penalties see only this many of the latest tokens, of prompt and output together.
  std::optional<std::int64_t> penalty_window = {};
  std::int64_t min_tokens = 0;  ///< `stop_token_ids` are banned until this many are recorded.
  std::vector<std::int64_t> stop_token_ids = {};  ///< `verify` keeps no token after one.
  std::vector<std::pair<std::int64_t, float>> logit_bias = {};  ///< Each token at most once.
  std::optional<std::uint64_t> seed = {};                       ///< None takes fresh entropy.
};

/// Throws unless `params` suit some vocabulary.
LOGITKIT_API void validate(const SamplingParams& params);

/// The seed of the `index`-th independent stream under `seed`. Index 0 gives `seed` itself.
LOGITKIT_API std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t index);

/// Masks and biases, and which row of each table a row of the call reads. In a call with P
/// positions or beams a request, tables may also be [B, P, width], and row numbers [B, P].
struct RowOptions {
  std::optional<View> mask = {};        ///< int32 [rows, >= ceil(V / 32)]; a set bit allows.
  std::optional<View> bias = {};        ///< [>= V] or [rows, >= V].
  std::optional<View> logit_rows = {};  ///< [B]; its length is then the call's batch size.
  std::optional<View> mask_rows = {};   ///< [B]; -1 is no mask.
  std::optional<View> bias_rows = {};   ///< [B]; -1 is no bias.
};

enum class LogprobsMode : std::uint8_t {
  kRaw,        ///< The log-softmax of the logits after any softcap.
  kProcessed,  ///< That of the distribution which the token is drawn from.
};

/// The caller's buffers for a draw, on the context's device. Integers are int32 or int64. In
/// `verify`, all but `status` and `counts` have an axis of positions after the first.
struct Sampled {
  MutableView tokens;                            ///< [B]
  MutableView status;                            ///< [B]
  std::optional<MutableView> logprobs = {};      ///< f32 [B], of `tokens`.
  std::optional<MutableView> top_tokens = {};    ///< [B, n], best first, padded with -1.
  std::optional<MutableView> top_logprobs = {};  ///< f32 [B, n], padded with -inf.
  std::optional<MutableView> counts = {};        ///< [B]; `verify` needs it, and no other takes it.
};

struct SampleArgs {
  View logits;  ///< f32, f16 or bf16 [rows, >= V], or [>= V] for one row.
  PerRow<double> temperature = 1.0;
  PerRow<std::int64_t> top_k = 0;
  PerRow<double> top_p = 1.0;
  PerRow<double> min_p = 0.0;
  /// A single seed `s` gives row `i` the seed `derive_seed(s, i)`. None takes fresh entropy.
  std::optional<PerRow<std::uint64_t>> seed = {};
  std::optional<PerRow<std::int64_t>> position = {};  ///< Required with a seed.
  std::optional<float> softcap = {};
  std::optional<std::int64_t> vocab_size = {};  ///< None is the width of `logits`.
  RowOptions rows = {};
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
};

/// Draws one token a row, with no state. A row that fails gets its status and does not throw.
LOGITKIT_API void sample(const Context& context, const SampleArgs& args, const Sampled& out);

struct LogprobsArgs {
  View logits;                       ///< f32, f16 or bf16 [M, >= V], or [>= V] for one row.
  View targets;                      ///< [M]; -1 skips a row.
  PerRow<double> temperature = 1.0;  ///< 0 acts as 1.
  std::optional<float> softcap = {};
  std::optional<std::int64_t> vocab_size = {};  ///< None is the width of `logits`.
};

/// The caller's buffers for `logprobs`.
struct Scored {
  MutableView logprobs;                          ///< f32 [M]
  MutableView ranks;                             ///< [M]; the best is 1.
  MutableView entropy;                           ///< f32 [M], in nats.
  MutableView status;                            ///< [M]
  std::optional<MutableView> top_tokens = {};    ///< [M, n], best first, padded with -1.
  std::optional<MutableView> top_logprobs = {};  ///< f32 [M, n], padded with -inf.
};

/// Scores one given token a row.
LOGITKIT_API void logprobs(const Context& context, const LogprobsArgs& args, const Scored& out);

struct SamplerOptions {
  std::int64_t vocab_size = 0;
  std::int64_t max_slots = 0;
  std::optional<float> softcap = {};
};

/// What a slot begins with. Token arrays are int32 or int64 [n], in which -1 is skipped.
struct Request {
  std::int64_t slot = 0;
  SamplingParams params = {};
  std::optional<View> prompt = {};
  std::optional<View> output = {};  ///< Tokens already generated, to resume after.
};

struct StepArgs {
  View logits;                     ///< f32, f16 or bf16 [rows, >= V], or [>= V] for one row.
  std::optional<View> slots = {};  ///< [B]; -1 skips a row. None makes row i slot i.
  bool record = true;              ///< Whether the drawn token joins its slot's history.
  RowOptions rows = {};
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
};

struct VerifyArgs {
  View logits;                           ///< [B, n + 1, >= V], or a table for `rows.logit_rows`.
  View drafts;                           ///< [B, n]; -1 ends a request's drafts.
  std::optional<View> slots = {};        ///< [B]; -1 skips a request. None makes request i slot i.
  std::optional<View> draft_probs = {};  ///< [B, n, >= V]: what each draft was drawn from.
  bool record = true;
  RowOptions rows = {};
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
};

/// The last stage that `process` applies.
enum class Through : std::uint8_t { kBans, kTemperature, kFilters };

/// Contiguous rows that lie anywhere in the memory of the context's device.
struct RowPointers {
  View addresses;  ///< uint64 or int64 [count], on the host or the device.
  DType dtype;
  std::int64_t width;
  std::int64_t rows_each = 1;  ///< How many rows lie end to end at each address.
};

struct ProcessArgs {
  std::variant<View, RowPointers> logits;  ///< [B, >= V], or with drafts [B, n + 1, >= V].
  std::optional<View> slots = {};
  Through through = Through::kTemperature;
  std::optional<View> drafts = {};  ///< [B, n]; position j counts those before j.
  RowOptions rows = {};
  /// Whether rows that are skipped, or have a bad argument, become -inf instead of staying as is.
  bool fill_skipped = false;
};

struct ProbsArgs {
  View logits;  ///< [B, >= V], or [>= V] for one row.
  std::optional<View> slots = {};
  RowOptions rows = {};
};

struct BeamArgs {
  View logits;  ///< [B, W, >= V], or a table for `rows.logit_rows`.
  View slots;   ///< [B, W]; -1 leaves a beam out.
  View scores;  ///< [B, W]; so does -inf.
  RowOptions rows = {};
};

/// The caller's buffers for `beam_candidates`: best first, padded with -1 and -inf.
struct BeamCandidates {
  MutableView parents;  ///< [B, n], from 0 to W - 1.
  MutableView tokens;   ///< [B, n]
  MutableView scores;   ///< f32 [B, n]
  MutableView status;   ///< [B]
};

class Sampler;

struct CopyArgs {
  View dst;                         ///< [N], distinct; -1 here or in `src` skips a pair.
  View src;                         ///< [N]
  std::optional<View> seeds = {};   ///< [N]
  const Sampler* source = nullptr;  ///< The sampler that `src` names slots of, if it is another.
};

/// Keeps each running sequence's settings, token counts and position in a slot, on one device.
/// Calls may run at the same time if they name different slots.
class LOGITKIT_API Sampler {
 public:
  Sampler(const Context& context, const SamplerOptions& options);
  Sampler(Sampler&& other) noexcept;
  Sampler& operator=(Sampler&& other) noexcept;
  ~Sampler();

  /// Begins a request, leaving nothing of the slot's last one. Returns the seed in use.
  std::uint64_t start(const Context& context, std::int64_t slot, const SamplingParams& params,
                      const std::optional<View>& prompt = {},
                      const std::optional<View>& output = {});

  /// Begins several. `status`, one a request, reports bad token ids in device arrays. Without it,
  /// such a request's slot is left unstarted, so that its steps report them.
  std::vector<std::uint64_t> start(const Context& context, std::span<const Request> requests,
                                   const std::optional<MutableView>& status = {});

  /// Replaces the settings. History and position stay, and the seed unless `params` has one.
  void update(const Context& context, std::int64_t slot, const SamplingParams& params);

  /// Draws one token a row. A row that fails gets its status and leaves its slot unchanged.
  void step(const Context& context, const StepArgs& args, const Sampled& out);

  /// Speculative decoding: keeps each request's drafts as far as they hold, and draws one token
  /// more. Without `draft_probs`, these are the tokens that `step` would have drawn.
  void verify(const Context& context, const VerifyArgs& args, const Sampled& out);

  /// Writes the logits as a draw sees them, in any float type and at the width of `args.logits`,
  /// which `out` may be. `status` has one element a row of `out`.
  void process(const Context& context, const ProcessArgs& args,
               const std::variant<MutableView, RowPointers>& out,
               const std::optional<MutableView>& status = {}) const;

  /// Writes the distribution that `step` draws from, as f32 [B, V]; zeros for a row that is not OK.
  void probs(const Context& context, const ProbsArgs& args, const MutableView& out,
             const std::optional<MutableView>& status = {}) const;

  /// Finds each request's best continuations, by a beam's score plus a token's logprob.
  void beam_candidates(const Context& context, const BeamArgs& args,
                       const BeamCandidates& out) const;

  /// Makes slot `dst[i]` what `src[i]` was before the call. A slot that was given its seed keeps
  /// it, unless there are `seeds`; any other gets a fresh one.
  void copy(const Context& context, const CopyArgs& args,
            const std::optional<MutableView>& status = {});

  /// Records tokens chosen elsewhere: [B] or [B, n] for `slots` [B]. -1 is skipped in either.
  void append(const Context& context, const View& slots, const View& tokens,
              const std::optional<MutableView>& status = {});

  [[nodiscard]] const SamplerOptions& options() const;
  [[nodiscard]] Device device() const;
  /// The memory that the slots take on `device()`.
  [[nodiscard]] std::size_t nbytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace logitkit
