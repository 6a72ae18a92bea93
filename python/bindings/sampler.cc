// `Sampler`, and its calls that only change slots. logitkit/_sampler.py gives their signatures.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "framework.h"
#include "logitkit/sampler.h"
#include "module.h"

namespace logitkit::python {
namespace {

using Items = Arrays::Items;

SamplingParams read_params(const char* op, nb::handle object) {
  nb::object held;
  const auto field = [&](const char* name) {
    held = object.attr(name);
    return Argument{op, name, held};
  };
  const auto real = [&](const char* name) { return static_cast<float>(field(name).real()); };
  SamplingParams params{.temperature = real("temperature"),
                        .top_k = field("top_k").integer(),
                        .top_p = real("top_p"),
                        .min_p = real("min_p"),
                        .repetition_penalty = real("repetition_penalty"),
                        .presence_penalty = real("presence_penalty"),
                        .frequency_penalty = real("frequency_penalty"),
                        .penalize_prompt = field("penalize_prompt").flag(),
                        .penalty_window = field("penalty_window").optional(&Argument::integer),
                        .min_tokens = field("min_tokens").integer(),
                        .seed = field("seed").optional(&Argument::seed)};
  const Argument stops = field("stop_token_ids");
  for (const nb::handle token : stops.value) {
    params.stop_token_ids.push_back(stops.part(token).integer());
  }
  if (const Argument biases = field("logit_bias"); !biases.is_none()) {
    for (const auto [token, bias] : nb::cast<nb::dict>(biases.value)) {
      params.logit_bias.emplace_back(
          Argument{op, "a key of logit_bias", token}.integer(),
          static_cast<float>(Argument{op, "a value of logit_bias", bias}.real()));
    }
  }
  return params;
}

/// Calls `edit(context)` without the GIL. With no array to say whose stream is current, PyTorch's
/// is.
template <class Edit>
auto run_edit(const Sampler& sampler, const Arrays& arrays, Edit edit) {
  const CallContext context(sampler.device(),
                            arrays.api() != nullptr ? arrays.api() : imported_torch_api());
  const nb::gil_scoped_release unlocked;
  return edit(context.get());
}

/// Each request is (slot, params, prompt, output).
std::vector<std::uint64_t> start(Sampler& sampler, const nb::list& fields, nb::handle status) {
  constexpr const char* kOp = "Sampler.start";
  Arrays arrays;
  std::vector<Request> requests;
  for (const nb::handle item : fields) {
    const auto request = nb::borrow<nb::tuple>(item);
    requests.push_back({.slot = Argument{kOp, "slot", request[0]}.integer(),
                        .params = read_params(kOp, request[1]),
                        .prompt = arrays.optional_indices({kOp, "prompt", request[2]}),
                        .output = arrays.optional_indices({kOp, "output", request[3]})});
  }
  const std::optional<MutableView> statuses = arrays.optional_output({kOp, "status", status});
  return run_edit(sampler, arrays, [&](const Context& context) {
    return sampler.start(context, requests, statuses);
  });
}

void update(Sampler& sampler, nb::handle slot, nb::handle params) {
  constexpr const char* kOp = "Sampler.update";
  const std::int64_t index = Argument{kOp, "slot", slot}.integer();
  const SamplingParams settings = read_params(kOp, params);
  run_edit(sampler, {}, [&](const Context& context) { sampler.update(context, index, settings); });
}

void append(Sampler& sampler, nb::handle slots, nb::handle tokens, nb::handle status) {
  constexpr const char* kOp = "Sampler.append";
  Arrays arrays;
  View named = arrays.read({kOp, "slots", slots}, Items::kIntegers);
  View ids = arrays.indices({kOp, "tokens", tokens});
  if (named.rank() == 0) {  // A single slot takes all the tokens.
    named = View(named.data, named.dtype, {1}, named.device);
    if (ids.rank() == 1) {
      ids = View(ids.data, ids.dtype, {1, ids.shape[0]}, {0, ids.strides[0]}, ids.device);
    }
  }
  const std::optional<MutableView> statuses = arrays.optional_output({kOp, "status", status});
  run_edit(sampler, arrays,
           [&](const Context& context) { sampler.append(context, named, ids, statuses); });
}

void copy(Sampler& sampler, nb::handle dst, nb::handle src, nb::handle seeds, const Sampler* source,
          nb::handle status) {
  constexpr const char* kOp = "Sampler.copy";
  Arrays arrays;
  const CopyArgs args{.dst = arrays.indices({kOp, "dst", dst}),
                      .src = arrays.indices({kOp, "src", src}),
                      .seeds = arrays.optional_indices({kOp, "seeds", seeds}, Items::kSeeds),
                      .source = source};
  const std::optional<MutableView> statuses = arrays.optional_output({kOp, "status", status});
  run_edit(sampler, arrays, [&](const Context& context) { sampler.copy(context, args, statuses); });
}

/// `gpu` is a device index, or None for the CPU.
void construct(Sampler* self, nb::handle vocab_size, nb::handle max_slots, nb::handle gpu,
               nb::handle softcap) {
  constexpr const char* kOp = "Sampler";
  const SamplerOptions options{
      .vocab_size = Argument{kOp, "vocab_size", vocab_size}.integer(),
      .max_slots = Argument{kOp, "max_slots", max_slots}.integer(),
      .softcap = Argument{kOp, "softcap", softcap}.optional(&Argument::real)};
  const Context context = gpu.is_none() ? Context::cpu() : Context::cuda(nb::cast<int>(gpu));
  const nb::gil_scoped_release unlocked;
  new (self) Sampler(context, options);
}

}  // namespace

void bind_sampler(nb::module_& module) {
  module.def("validate",
             [](nb::handle params) { validate(read_params("SamplingParams", params)); });
  module.def(
      "derive_seed",
      [](nb::handle seed, nb::handle index) {
        return derive_seed(Argument{"derive_seed", "seed", seed}.seed(),
                           Argument{"derive_seed", "i", index}.seed());
      },
      kAny, kAny);
  nb::class_<Sampler> sampler(module, "Sampler");
  bind_sampler_rows(module, sampler);
  sampler.def("__init__", construct, kAny, kAny, kAny, kAny)
      .def("start", start, kAny, kAny)
      .def("update", update, kAny, kAny)
      .def("copy", copy, kAny, kAny, kAny, kAny, kAny)
      .def("append", append, kAny, kAny, kAny)
      .def_prop_ro("vocab_size", [](const Sampler& self) { return self.options().vocab_size; })
      .def_prop_ro("max_slots", [](const Sampler& self) { return self.options().max_slots; })
      .def_prop_ro("device", [](const Sampler& self) { return self.device().name(); })
      .def_prop_ro("nbytes", &Sampler::nbytes);
}

}  // namespace logitkit::python
