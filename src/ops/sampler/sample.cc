// The front of the calls that keep no state.

#include "cuda/runtime.h"
#include "logitkit/sampler.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/parameters.h"
#include "ops/sampler/results.h"

namespace logitkit {
namespace {

using sampling::CallBuilder;
using sampling::Input;

/// Takes an argument that is a scalar or an array. `check_one` sees each value that the host can.
/// Returns the scalar, or anything for an array.
template <class Value, class T, class CheckOne>
Value add_parameter(CallBuilder& builder, Input input, std::string_view name,
                    const PerRow<T>& argument, CheckOne check_one) {
  if (!argument.array) {
    check_one(static_cast<Value>(argument.scalar));
    return static_cast<Value>(argument.scalar);
  }
  const View& view = *argument.array;
  constexpr bool kReal = std::is_floating_point_v<T>;
  const Column& column = kReal ? builder.add(input, name, view,
                                             {DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                              DType::kBFloat16, DType::kInt32, DType::kInt64},
                                             true)
                               : builder.add(input, name, view, kIndexTypes, true);
  const std::int64_t count = view.rank() == 0 ? 1 : view.shape[0];
  for (std::int64_t row = 0; column.on_host() && row < count; ++row) {
    check_one(kReal ? static_cast<Value>(column.real(row))
                    : static_cast<Value>(column.integer(row)));
  }
  return {};
}

float add_temperature(CallBuilder& builder, const PerRow<double>& temperature) {
  return add_parameter<float>(
      builder, sampling::kTemperature, "temperature", temperature,
      [&](float value) { sampling::check_temperature(builder.check(), value); });
}

void add_filters(CallBuilder& builder, sampling::RowCall& call, const SampleArgs& args) {
  using namespace sampling;
  const Checker& check = builder.check();
  Filters& filters = call.filters;
  filters.temperature = add_temperature(builder, args.temperature);
  const auto top_k = add_parameter<std::int64_t>(
      builder, kTopK, "top_k", args.top_k, [&](std::int64_t value) { check_top_k(check, value); });
  filters.top_k = effective_top_k(top_k, call.vocab_size);
  filters.top_p = add_parameter<float>(builder, kTopP, "top_p", args.top_p, [&](float value) {
    check_probability(check, "top_p", value);
  });
  filters.min_p = add_parameter<float>(builder, kMinP, "min_p", args.min_p, [&](float value) {
    check_probability(check, "min_p", value);
  });
}

void add_noise(CallBuilder& builder, sampling::RowCall& call, const SampleArgs& args) {
  const Checker& check = builder.check();
  check.value(args.position || !args.seed,
              "seed needs a position, such as the step's number, got none: without one a loop "
              "would draw every step from the same noise");
  if (args.position) {
    call.noise.position = add_parameter<std::int64_t>(
        builder, sampling::kPosition, "position", *args.position, [&](std::int64_t value) {
          check.value(value >= 0, "position must be at least 0, got ", value);
        });
  }
  const View* seeds = args.seed && args.seed->array ? &*args.seed->array : nullptr;
  call.derives_seeds = seeds == nullptr || seeds->rank() == 0;
  if (seeds != nullptr) {
    builder.add(sampling::kSeed, "seed", *seeds, sampling::kSeedTypes, true);
  } else if (args.seed) {
    call.noise.seed = args.seed->scalar;
  }
}

/// Whether the host can see that every row is greedy.
bool needs_no_noise(const sampling::RowCall& call) {
  const Column& temperatures = call.inputs[sampling::kTemperature];
  if (!temperatures.present()) return call.filters.temperature == 0;
  bool all_zero = temperatures.on_host();
  for (std::int64_t row = 0; all_zero && row < call.rows; ++row) {
    all_zero = temperatures.real(row) == 0;
  }
  return all_zero;
}

}  // namespace

void validate(const SamplingParams& params) {
  sampling::check_params(Checker("SamplingParams", Device::cpu()), params, kMaxVocabSize);
}

std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t index) {
  return derived_seed(seed, index);
}

void sample(const Context& context, const SampleArgs& args, const Sampled& out) {
  const Checker check("sample", context.device());
  sampling::SurveyCall call;
  CallBuilder builder(check, call);
  builder.add_logits(args.logits, args.vocab_size, args.rows);
  call.softcap = sampling::checked_softcap(check, args.softcap);
  add_filters(builder, call, args);
  add_noise(builder, call, args);
  if (!needs_no_noise(call)) {
    const bool varies_on_replay = call.inputs[sampling::kSeed].place == Column::Place::kDevice ||
                                  call.inputs[sampling::kPosition].place == Column::Place::kDevice;
    check.value(!context.device().is_cuda() || varies_on_replay || !cuda::is_capturing(context),
                "under graph capture, position or seed must be a device array, got neither: every "
                "replay would draw from the same noise");
    if (!args.seed) call.noise.seed = sampling::fresh_seed();
  }
  sampling::draw(context, builder, call, out, args.logprobs_mode);
}

void logprobs(const Context& context, const LogprobsArgs& args, const Scored& out) {
  const Checker check("logprobs", context.device());
  sampling::SurveyCall call;
  CallBuilder builder(check, call);
  call.goal = sampling::Goal::kScore;
  builder.add_logits(args.logits, args.vocab_size, {});
  call.softcap = sampling::checked_softcap(check, args.softcap);
  call.filters.temperature = add_temperature(builder, args.temperature);
  call.targets = builder.add_small("targets", args.targets, kIndexTypes, {call.rows});
  for (std::int64_t row = 0; call.targets.outer.on_host() && row < call.rows; ++row) {
    sampling::check_token_or_padding(check, "targets", call.targets.outer.integer(row),
                                     call.vocab_size);
  }
  call.logprobs = builder.add_row_output("out.logprobs", out.logprobs, {DType::kFloat32});
  call.ranks = builder.add_row_output("out.ranks", out.ranks, kIndexTypes);
  call.entropy = builder.add_row_output("out.entropy", out.entropy, {DType::kFloat32});
  call.status = builder.add_row_output("out.status", out.status, kIndexTypes);
  sampling::add_top(builder, call, out.top_tokens, out.top_logprobs);
  if (builder.finish()) sampling::run(context, call);
}

}  // namespace logitkit
