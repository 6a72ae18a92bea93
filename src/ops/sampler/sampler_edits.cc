// The front of a `Sampler`'s calls that only change slots.

#include "ops/sampler/backend.h"
#include "ops/sampler/parameters.h"
#include "ops/sampler/state.h"

namespace logitkit {
namespace {

using sampling::Role;
using sampling::SlotEdit;
using sampling::TokenList;

void check_tokens(const Checker& check, std::string_view name, const TokenList& list,
                  int vocab_size) {
  for (std::int64_t at = 0; list.ids.on_host() && at < list.size; ++at) {
    const std::int64_t id = list.ids.integer(at);
    if (sampling::is_token_or_padding(id, vocab_size)) continue;
    sampling::check_token_or_padding(check, name, id, vocab_size);
  }
}

/// The edit points into `params`.
SlotEdit edit_for(int slot, const SamplingParams& params, int vocab_size) {
  const bool bans_stops = params.min_tokens > 0 && !params.stop_token_ids.empty();
  SlotEdit edit{};
  edit.slot = slot;
  edit.was_given_seed = params.seed.has_value();
  edit.seed = params.seed.value_or(0);
  edit.settings = {
      .filters = sampling::Method::of({.temperature = params.temperature,
                                       .top_k = sampling::effective_top_k(params.top_k, vocab_size),
                                       .top_p = params.top_p,
                                       .min_p = params.min_p}),
      .penalties = {.repetition = params.repetition_penalty,
                    .presence = params.presence_penalty,
                    .frequency = params.frequency_penalty,
                    .count_prompt = params.penalize_prompt},
      .min_tokens = bans_stops ? static_cast<std::uint64_t>(params.min_tokens) : 0,
      .window = static_cast<std::uint16_t>(params.penalty_window.value_or(0)),
      .has_bias = !params.logit_bias.empty(),
      .started = true};
  edit.list(Role::kStop) = {Column::of(view(params.stop_token_ids)),
                            std::ssize(params.stop_token_ids)};
  if (edit.settings.has_bias) {
    const auto& first = params.logit_bias.front();
    const auto field = [&]<class T>(const T& member) {
      return Column::of(view(&member, {1}, {sizeof(first) / sizeof(T)}, Device::cpu()));
    };
    edit.list(Role::kBias) = {field(first.first), std::ssize(params.logit_bias)};
    edit.bias_values = field(first.second);
  }
  return edit;
}

Column status_column(const Checker& check, const std::optional<MutableView>& status,
                     std::int64_t rows) {
  if (!status) return {};
  check.output("status", *status, kIndexTypes, {rows});
  return Column::of(*status);
}

}  // namespace

std::uint64_t Sampler::start(const Context& context, std::int64_t slot,
                             const SamplingParams& params, const std::optional<View>& prompt,
                             const std::optional<View>& output) {
  const Request request{.slot = slot, .params = params, .prompt = prompt, .output = output};
  return start(context, std::span(&request, 1)).front();
}

std::vector<std::uint64_t> Sampler::start(const Context& context, std::span<const Request> requests,
                                          const std::optional<MutableView>& status) {
  const Checker check = state_->checker("Sampler.start", context);
  const int vocab_size = state_->table.vocab_size();
  const Column statuses = status_column(check, status, std::ssize(requests));
  const auto history = [&](std::string_view name, const std::optional<View>& tokens) {
    if (!tokens) return TokenList{};
    check.small_array(name, *tokens, kIndexTypes);
    check.value(tokens->rank() == 1, name, " must have rank 1, got shape ", tokens->shape);
    if (status) check.apart("status", *status, name, *tokens);
    const TokenList list{.ids = Column::of(*tokens), .size = tokens->shape[0]};
    check_tokens(check, name, list, vocab_size);
    return list;
  };

  std::vector<SlotEdit> edits;
  std::vector<std::int64_t> slots;
  std::vector<std::uint64_t> seeds;
  for (const Request& request : requests) {
    state_->check_exists(check, request.slot);
    sampling::check_params(check, request.params, vocab_size);
    SlotEdit edit = edit_for(static_cast<int>(request.slot), request.params, vocab_size);
    if (!edit.was_given_seed) edit.seed = sampling::fresh_seed();
    edit.restarts = true;
    edit.list(Role::kPrompt) = history("prompt", request.prompt);
    edit.list(Role::kOutput) = history("output", request.output);
    edits.push_back(edit);
    slots.push_back(request.slot);
    seeds.push_back(edit.seed);
  }
  sampling::check_distinct(check, "slots", std::move(slots));
  if (!edits.empty()) sampling::run(context, sampling::EditCall{state_->table, edits, statuses});
  for (const Request& request : requests) state_->started[request.slot] = 1;
  return seeds;
}

void Sampler::update(const Context& context, std::int64_t slot, const SamplingParams& params) {
  const Checker check = state_->checker("Sampler.update", context);
  const int vocab_size = state_->table.vocab_size();
  state_->check_started(check, slot);
  sampling::check_params(check, params, vocab_size);
  const SlotEdit edit = edit_for(static_cast<int>(slot), params, vocab_size);
  sampling::run(context, sampling::EditCall{state_->table, std::span(&edit, 1), {}});
}

void Sampler::append(const Context& context, const View& slots, const View& tokens,
                     const std::optional<MutableView>& status) {
  const Checker check = state_->checker("Sampler.append", context);
  check.small_array("slots", slots, kIndexTypes);
  check.small_array("tokens", tokens, kIndexTypes);
  check.value(slots.rank() == 1 && slots.shape[0] <= sampling::kMaxRows,
              "slots must have rank 1 and at most ", sampling::kMaxRows, " rows, got shape ",
              slots.shape);
  const std::int64_t rows = slots.shape[0];
  check.value((tokens.rank() == 1 || tokens.rank() == 2) && tokens.shape[0] == rows,
              "tokens must have shape [", rows, "] or [", rows, ", n], got ", tokens.shape);
  const sampling::AppendCall call{.table = state_->table,
                                  .rows = rows,
                                  .slots = Column::of(slots),
                                  .tokens = Grid::of(tokens),
                                  .tokens_per_row = tokens.rank() == 2 ? tokens.shape[1] : 1,
                                  .status = status_column(check, status, rows)};
  if (status) {
    check.apart("status", *status, "slots", slots);
    check.apart("status", *status, "tokens", tokens);
  }
  state_->check_slots(check, call.slots, rows, true);
  for (std::int64_t row = 0; call.tokens.outer.on_host() && row < rows; ++row) {
    if (call.slots.on_host() && call.slots.integer(row) == -1) continue;
    check_tokens(check, "tokens", call.tokens_of(row), call.table.vocab_size());
  }
  if (rows > 0) sampling::run(context, call);
}

void Sampler::copy(const Context& context, const CopyArgs& args,
                   const std::optional<MutableView>& status) {
  const Checker check = state_->checker("Sampler.copy", context);
  const State& source = args.source != nullptr ? *args.source->state_ : *state_;
  check.value(source.device == state_->device, "source must be on ", state_->device.name(),
              ", got ", source.device.name());
  check.value(source.options.vocab_size == state_->options.vocab_size,
              "source must have vocab_size ", state_->options.vocab_size, ", got ",
              source.options.vocab_size);
  check.value(args.dst.rank() == 1 && args.dst.shape[0] <= sampling::kMaxSlots,
              "dst must have rank 1 and at most ", sampling::kMaxSlots, " slots, got shape ",
              args.dst.shape);
  const std::int64_t pairs = args.dst.shape[0];
  const auto column = [&](std::string_view name, const View& view,
                          std::initializer_list<DType> dtypes) {
    check.small_array(name, view, dtypes);
    check.shape(name, view, {pairs});
    if (status) check.apart("status", *status, name, view);
    return Column::of(view);
  };
  const Column statuses = status_column(check, status, pairs);
  const sampling::CopyCall call{
      .to = state_->table,
      .from = source.table,
      .within_table = &source == state_.get(),
      .pairs = pairs,
      .dst = column("dst", args.dst, kIndexTypes),
      .src = column("src", args.src, kIndexTypes),
      .seeds = args.seeds ? column("seeds", *args.seeds, sampling::kSeedTypes) : Column{},
      .status = statuses,
      .entropy = args.seeds ? 0 : sampling::fresh_seed()};
  std::vector<std::int64_t> written;
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    const auto is_padding = [&](const Column& slots) {
      return slots.on_host() && slots.integer(pair) == -1;
    };
    if (is_padding(call.dst) || is_padding(call.src)) continue;
    if (call.src.on_host()) source.check_started(check, call.src.integer(pair), "src");
    if (call.dst.on_host()) {
      state_->check_exists(check, written.emplace_back(call.dst.integer(pair)), "dst");
    }
  }
  sampling::check_distinct(check, "dst", written);
  if (pairs == 0) return;
  sampling::run(context, call);
  for (const std::int64_t slot : written) state_->started[slot] = 1;
  if (!call.dst.on_host()) state_->lost_track = true;
}

}  // namespace logitkit
