// The calls over rows of logits. logitkit/_sampler.py and _sample.py give them their signatures.

#include <string_view>

#include "arrays.h"
#include "framework.h"
#include "logitkit/sampler.h"
#include "module.h"
#include "results.h"

namespace logitkit::python {
namespace {

using Items = Arrays::Items;

struct Fields {
  Field tokens{"out.tokens", DType::kInt32};
  Field status{"out.status", DType::kInt32};
  Field logprobs{"out.logprobs", DType::kFloat32};
  Field top_tokens{"out.top_tokens", DType::kInt32};
  Field top_logprobs{"out.top_logprobs", DType::kFloat32};
  Field counts{"out.counts", DType::kInt32};
  Field ranks{"out.ranks", DType::kInt32};
  Field entropy{"out.entropy", DType::kFloat32};
  Field parents{"out.parents", DType::kInt32};
  Field scores{"out.scores", DType::kFloat32};
};

const Fields& fields() {
  static const Fields instance;
  return instance;
}

std::int64_t read_count(const Argument& argument, int least) {
  const std::int64_t count = argument.integer();
  if (count < least || count > kMaxTopTokens) {
    argument.fail(Error::Kind::kValue, "must be from " + std::to_string(least) + " to " +
                                           std::to_string(kMaxTopTokens) + ", got " +
                                           std::to_string(count));
  }
  return count;
}

Dims with_axis(const Dims& shape, std::int64_t length) {
  return shape.rank() == 1 ? Dims{shape[0], length} : Dims{shape[0], shape[1], length};
}

/// What all these calls share: the logits, the row options and the way to run.
class RowCall {
 public:
  RowCall(const char* op, nb::handle logits)
      : logits(arrays.floats({op, "logits", logits})), op_(op), api_(arrays.api()) {}

  /// `options` is (mask, bias, logit_rows, mask_rows, bias_rows).
  RowCall(const char* op, nb::handle logits, const nb::tuple& options) : RowCall(op, logits) {
    if (const Argument mask{op, "mask", options[0]}; !mask.is_none()) {
      rows.mask = arrays.read(mask, Items::kIntegers);
    }
    if (const Argument bias{op, "bias", options[1]}; !bias.is_none()) {
      rows.bias = arrays.floats(bias);
    }
    rows.logit_rows = arrays.optional_indices({op, "logit_rows", options[2]});
    rows.mask_rows = arrays.optional_indices({op, "mask_rows", options[3]});
    rows.bias_rows = arrays.optional_indices({op, "bias_rows", options[4]});
  }

  [[nodiscard]] Argument argument(const char* name, nb::handle value) const {
    return {op_, name, value};
  }

  /// [B], or with drafts [B, n + 1]. For arguments that the library will refuse, it is anything.
  [[nodiscard]] Dims row_shape(const std::optional<View>& drafts = {}) const {
    if (drafts) {
      const bool valid = drafts->rank() == 2 && drafts->shape[1] <= kMaxDrafts;
      return valid ? Dims{drafts->shape[0], drafts->shape[1] + 1} : Dims{0, 0};
    }
    if (rows.logit_rows) return {rows.logit_rows->shape[0]};
    return {logits.rank() == 2 ? logits.shape[0] : 1};
  }

  Results results(nb::handle out, const char* kind) {
    return {argument("out", out), kind, arrays, api_, logits.device};
  }

  /// `out`, or else a new array like the logits.
  [[nodiscard]] nb::object array_or_new(nb::handle out, DType dtype, const Dims& shape) const {
    return out.is_none() ? new_array(api_, logits.device, dtype, shape) : nb::borrow(out);
  }

  /// Calls `body(context)` without the GIL.
  template <class Body>
  void run(Device device, Body body) const {
    run_unlocked(device, api_, body);
  }

  Arrays arrays;
  View logits;
  RowOptions rows;

 private:
  const char* op_;
  const DLPackExchangeAPI* api_;  // Of the logits, whose kind the result has.
};

template <class Result>
void take_top(Results& results, const Dims& rows, std::int64_t count, Result& out) {
  const Dims shape = with_axis(rows, count);
  out.top_tokens = results.take_if(count > 0, fields().top_tokens, shape);
  out.top_logprobs = results.take_if(count > 0, fields().top_logprobs, shape);
  if (out.top_tokens) {
    results.check_count(fields().top_tokens, *out.top_tokens, "top_logprobs", count);
  }
}

/// `options` is (logprobs, top_logprobs, logprobs_mode). `draw(context, mode, out)` makes the call.
template <class Draw>
nb::object run_draw(RowCall& call, Device device, const Dims& rows, const nb::tuple& options,
                    nb::handle out, Draw draw) {
  const bool logprobs =
      call.argument("logprobs", options[0]).flag(": pass a count as top_logprobs");
  const std::int64_t top_count = read_count(call.argument("top_logprobs", options[1]), 0);
  const auto mode = static_cast<LogprobsMode>(
      call.argument("logprobs_mode", options[2]).choice({"raw", "processed"}));
  Results results = call.results(out, "a Sampled");
  Sampled sampled{.tokens = results.take(fields().tokens, rows),
                  .status = results.take(fields().status, {rows[0]}),
                  .logprobs = results.take_if(logprobs, fields().logprobs, rows)};
  take_top(results, rows, top_count, sampled);
  sampled.counts = results.take_if(rows.rank() == 2, fields().counts, {rows[0]});
  call.run(device, [&](const Context& context) { draw(context, mode, sampled); });
  return results.finish();
}

nb::object sample_tokens(nb::handle logits, const nb::tuple& filters, nb::handle seed,
                         nb::handle position, nb::handle softcap, nb::handle vocab_size,
                         const nb::tuple& row_options, const nb::tuple& logprob_options,
                         nb::handle out) {
  RowCall call("sample", logits, row_options);
  const auto reals = [&](const char* name, nb::handle value) {
    return per_row(call.arrays, call.argument(name, value), &Argument::real, Items::kReals);
  };
  const auto integers = [&](const char* name, nb::handle value) {
    return per_row(call.arrays, call.argument(name, value), &Argument::integer, Items::kIntegers);
  };
  SampleArgs args{
      .logits = call.logits,
      .temperature = reals("temperature", filters[0]),
      .top_k = integers("top_k", filters[1]),
      .top_p = reals("top_p", filters[2]),
      .min_p = reals("min_p", filters[3]),
      .softcap = call.argument("softcap", softcap).optional(&Argument::real),
      .vocab_size = call.argument("vocab_size", vocab_size).optional(&Argument::integer),
      .rows = call.rows};
  if (!seed.is_none()) {
    args.seed = per_row(call.arrays, call.argument("seed", seed), &Argument::seed, Items::kSeeds);
  }
  if (!position.is_none()) args.position = integers("position", position);
  return run_draw(call, call.logits.device, call.row_shape(), logprob_options, out,
                  [&](const Context& context, LogprobsMode mode, const Sampled& result) {
                    args.logprobs_mode = mode;
                    sample(context, args, result);
                  });
}

nb::object score_tokens(nb::handle logits, nb::handle targets, nb::handle top_logprobs,
                        nb::handle temperature, nb::handle softcap, nb::handle vocab_size,
                        nb::handle out) {
  RowCall call("logprobs", logits);
  const LogprobsArgs args{
      .logits = call.logits,
      .targets = call.arrays.indices(call.argument("targets", targets)),
      .temperature = per_row(call.arrays, call.argument("temperature", temperature),
                             &Argument::real, Items::kReals),
      .softcap = call.argument("softcap", softcap).optional(&Argument::real),
      .vocab_size = call.argument("vocab_size", vocab_size).optional(&Argument::integer)};
  const std::int64_t top_count = read_count(call.argument("top_logprobs", top_logprobs), 0);
  const Dims rows = call.row_shape();
  Results results = call.results(out, "a Scored");
  Scored scored{.logprobs = results.take(fields().logprobs, rows),
                .ranks = results.take(fields().ranks, rows),
                .entropy = results.take(fields().entropy, rows),
                .status = results.take(fields().status, rows)};
  take_top(results, rows, top_count, scored);
  call.run(call.logits.device, [&](const Context& context) { logprobs(context, args, scored); });
  return results.finish();
}

nb::object step(Sampler& sampler, nb::handle logits, nb::handle slots, nb::handle record,
                const nb::tuple& row_options, const nb::tuple& logprob_options, nb::handle out) {
  RowCall call("Sampler.step", logits, row_options);
  StepArgs args{.logits = call.logits,
                .slots = call.arrays.optional_indices(call.argument("slots", slots)),
                .record = call.argument("record", record).flag(),
                .rows = call.rows};
  return run_draw(call, sampler.device(), call.row_shape(), logprob_options, out,
                  [&](const Context& context, LogprobsMode mode, const Sampled& result) {
                    args.logprobs_mode = mode;
                    sampler.step(context, args, result);
                  });
}

nb::object verify(Sampler& sampler, nb::handle logits, nb::handle drafts, nb::handle slots,
                  nb::handle draft_probs, nb::handle record, const nb::tuple& row_options,
                  const nb::tuple& logprob_options, nb::handle out) {
  RowCall call("Sampler.verify", logits, row_options);
  VerifyArgs args{.logits = call.logits,
                  .drafts = call.arrays.indices(call.argument("drafts", drafts)),
                  .slots = call.arrays.optional_indices(call.argument("slots", slots)),
                  .record = call.argument("record", record).flag(),
                  .rows = call.rows};
  if (!draft_probs.is_none()) {
    args.draft_probs = call.arrays.floats(call.argument("draft_probs", draft_probs));
  }
  return run_draw(call, sampler.device(), call.row_shape(args.drafts), logprob_options, out,
                  [&](const Context& context, LogprobsMode mode, const Sampled& result) {
                    args.logprobs_mode = mode;
                    sampler.verify(context, args, result);
                  });
}

/// `dtype` is None or a name.
nb::object process(const Sampler& sampler, nb::handle logits, nb::handle slots, nb::handle through,
                   nb::handle drafts, nb::handle dtype, const nb::tuple& row_options,
                   nb::handle out, nb::handle status) {
  RowCall call("Sampler.process", logits, row_options);
  const ProcessArgs args{
      .logits = call.logits,
      .slots = call.arrays.optional_indices(call.argument("slots", slots)),
      .through = static_cast<Through>(
          call.argument("through", through).choice({"bans", "temperature", "filters"})),
      .drafts = call.arrays.optional_indices(call.argument("drafts", drafts)),
      .rows = call.rows,
      .fill_skipped = out.is_none()};
  const auto named = call.argument("dtype", dtype).optional(&Argument::float_type);
  const Dims& given = call.logits.shape;
  const bool gathers = call.rows.logit_rows && given.rank() > 0;
  const nb::object result = call.array_or_new(
      out, named.value_or(call.logits.dtype),
      gathers ? with_axis(call.row_shape(args.drafts), given[given.rank() - 1]) : given);
  const MutableView written = call.arrays.output(call.argument("out", result), named);
  const auto statuses = call.arrays.optional_output(call.argument("status", status));
  call.run(sampler.device(),
           [&](const Context& context) { sampler.process(context, args, written, statuses); });
  return result;
}

nb::object probs(const Sampler& sampler, nb::handle logits, nb::handle slots,
                 const nb::tuple& row_options, nb::handle out, nb::handle status) {
  RowCall call("Sampler.probs", logits, row_options);
  const ProbsArgs args{.logits = call.logits,
                       .slots = call.arrays.optional_indices(call.argument("slots", slots)),
                       .rows = call.rows};
  const nb::object result = call.array_or_new(
      out, DType::kFloat32, with_axis(call.row_shape(), sampler.options().vocab_size));
  const MutableView written = call.arrays.output(call.argument("out", result));
  const auto statuses = call.arrays.optional_output(call.argument("status", status));
  call.run(sampler.device(),
           [&](const Context& context) { sampler.probs(context, args, written, statuses); });
  return result;
}

nb::object beam_candidates(const Sampler& sampler, nb::handle logits, nb::handle slots,
                           nb::handle scores, nb::handle n, const nb::tuple& row_options,
                           nb::handle out) {
  RowCall call("Sampler.beam_candidates", logits, row_options);
  const BeamArgs args{.logits = call.logits,
                      .slots = call.arrays.indices(call.argument("slots", slots)),
                      .scores = call.arrays.read(call.argument("scores", scores), Items::kReals),
                      .rows = call.rows};
  const Dims shape{args.slots.shape[0], read_count(call.argument("n", n), 1)};
  Results results = call.results(out, "a BeamCandidates");
  const BeamCandidates best{.parents = results.take(fields().parents, shape),
                            .tokens = results.take(fields().tokens, shape),
                            .scores = results.take(fields().scores, shape),
                            .status = results.take(fields().status, {shape[0]})};
  results.check_count(fields().tokens, best.tokens, "n", shape[1]);
  call.run(sampler.device(),
           [&](const Context& context) { sampler.beam_candidates(context, args, best); });
  return results.finish();
}

}  // namespace

void bind_sampler_rows(nb::module_& module, nb::class_<Sampler>& sampler) {
  module.def("sample", sample_tokens, kAny, kAny, kAny, kAny, kAny, kAny, kAny, kAny, kAny);
  module.def("logprobs", score_tokens, kAny, kAny, kAny, kAny, kAny, kAny, kAny);
  sampler.def("step", step, kAny, kAny, kAny, kAny, kAny, kAny)
      .def("verify", verify, kAny, kAny, kAny, kAny, kAny, kAny, kAny, kAny)
      .def("process", process, kAny, kAny, kAny, kAny, kAny, kAny, kAny, kAny)
      .def("probs", probs, kAny, kAny, kAny, kAny, kAny)
      .def("beam_candidates", beam_candidates, kAny, kAny, kAny, kAny, kAny, kAny);
}

}  // namespace logitkit::python
