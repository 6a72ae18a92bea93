// A `Sampler`'s memory, and the checks on its slots.

#include "ops/sampler/state.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "cuda/runtime.h"
#include "ops/sampler/backend.h"
#include "ops/sampler/parameters.h"

namespace logitkit {
namespace {

using sampling::kMaxSlots;

/// Memory whose first `zeroed` bytes are zeros. On the host, untouched pages cost nothing.
std::shared_ptr<void> allocate(Device device, std::size_t bytes, std::size_t zeroed) {
  if (device.is_cuda()) return cuda::allocate(device, bytes, zeroed);
  std::shared_ptr<void> memory(std::calloc(bytes, 1), std::free);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

void sampling::check_distinct(const Checker& check, std::string_view name,
                              std::vector<std::int64_t> slots) {
  std::erase(slots, -1);
  std::ranges::sort(slots);
  if (const auto twice = std::ranges::adjacent_find(slots); twice != slots.end()) {
    check.value(false, name, " must be distinct, got ", *twice, " twice");
  }
}

Checker Sampler::State::checker(std::string_view op, const Context& context) const {
  if (context.device() != device) {
    fail(Error::Kind::kValue, op, "the context must be on the sampler's device, ", device.name(),
         ", got ", context.device().name());
  }
  return {op, device};
}

void Sampler::State::check_exists(const Checker& check, std::int64_t slot,
                                  std::string_view name) const {
  check.index(table.contains(slot), name, " must be from 0 to ", table.size() - 1, ", got ", slot);
}

void Sampler::State::check_started(const Checker& check, std::int64_t slot,
                                   std::string_view name) const {
  check_exists(check, slot, name);
  check.value(started[slot] != 0 || lost_track, name, " must have been started, got ", slot,
              ", which was not");
}

void Sampler::State::check_slots(const Checker& check, const Column& slots, std::int64_t rows,
                                 bool records) const {
  if (slots.present() && !slots.on_host()) return;
  bool ascending = true;
  std::int64_t last = -1;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t slot = slots.present() ? slots.integer(row) : row;
    if (slot == -1) continue;
    check_started(check, slot);
    ascending &= slot > last;
    last = slot;
  }
  if (!records || ascending) return;
  std::vector<std::int64_t> named(rows);
  for (std::int64_t row = 0; row < rows; ++row) named[row] = slots.integer(row);
  sampling::check_distinct(check, "slots", std::move(named));
}

Sampler::Sampler(const Context& context, const SamplerOptions& options)
    : state_(std::make_unique<State>()) {
  const Checker check("Sampler", context.device());
  const int vocab_size = sampling::checked_vocab_size(check, options.vocab_size);
  check.value(options.max_slots >= 1 && options.max_slots <= kMaxSlots, "max_slots must be 1 to ",
              kMaxSlots, ", got ", options.max_slots);
  const auto slots = static_cast<int>(options.max_slots);
  State& state = *state_;
  state.options = options;
  state.device = context.device();
  state.softcap = sampling::checked_softcap(check, options.softcap);
  state.bytes = sampling::SlotTable::bytes_per_slot(vocab_size) * slots;
  state.memory = allocate(state.device, state.bytes, sizeof(sampling::SlotHeader) * slots);
  state.table = sampling::SlotTable(state.memory.get(), slots, vocab_size);
  state.started.resize(slots);
  if (state.device.is_cuda()) sampling::load_kernels(state.device);
}

Sampler::Sampler(Sampler&& other) noexcept = default;
Sampler& Sampler::operator=(Sampler&& other) noexcept = default;
Sampler::~Sampler() = default;

const SamplerOptions& Sampler::options() const { return state_->options; }
Device Sampler::device() const { return state_->device; }
std::size_t Sampler::nbytes() const { return state_->bytes; }

}  // namespace logitkit
