// Changes to slots in host memory.

#include <algorithm>
#include <memory>

#include "ops/sampler/backend.h"
#include "ops/sampler/cpu/slots.h"

namespace logitkit::sampling {
namespace {

int add_entry(const Slot& slot, int token) {
  const int index = slot.header->entry_count++;
  place(slot, index, Entry(token));
  slot.marks[token / 32] |= 1U << (token % 32);
  return index;
}

/// Counts entry `index` once more in the window, and returns its index then: a late entry trades
/// places with an early one that is not in the window. None before `vacant` is such.
int enter_window(const Slot& slot, int index, int& vacant) {
  if (index >= kMaxPenaltyWindow) {
    while (slot.recent->counts[vacant] != 0) ++vacant;
    exchange(slot, index, vacant);
    index = vacant;
  }
  ++slot.recent->counts[index];
  return index;
}

/// Adds lists of tokens to slots, in time linear in the list and the slot's entries.
class ListMerger {
 public:
  /// A list this short searches for each token, with no index.
  static constexpr std::int64_t kShortList = 4;

  ListMerger(int vocab_size, bool needs_index)
      : entry_of_(needs_index ? std::make_unique_for_overwrite<int[]>(vocab_size) : nullptr) {}

  void merge(const Slot& slot, const TokenList& list, Role role, const Column& biases) {
    const bool indexed = list.size > kShortList;
    if (indexed) index_entries(slot);
    for (std::int64_t at = 0; at < list.size; ++at) {
      const auto token = static_cast<int>(list.ids.integer(at));
      if (token < 0) continue;
      int index = 0;
      if (slot.is_marked(token)) {
        index = indexed ? entry_of_[token] : cpu::search(slot, token);
      } else {
        index = add_entry(slot, token);
        if (indexed) entry_of_[token] = index;
      }
      note(slot, index, role, 1, role == Role::kBias ? biases.real(at) : 0);
      if (!is_history(role)) continue;
      (*slot.recent)[slot.header->length()] = token;
      advance(*slot.header, role, 1);
    }
  }

  /// Brings the window's counts up to date, if there is one. It needs the index.
  void recount_window(const Slot& slot) {
    const SlotHeader& header = *slot.header;
    if (header.settings.window == 0) return;
    index_entries(slot);
    std::ranges::fill(slot.recent->counts, 0);
    int vacant = 0;
    for (std::uint64_t place = header.window_begin(); place < header.length(); ++place) {
      const int token = (*slot.recent)[place];
      const int index = entry_of_[token];
      entry_of_[token] = enter_window(slot, index, vacant);
      if (entry_of_[token] != index) entry_of_[slot.entries[index].token()] = index;
    }
  }

 private:
  void index_entries(const Slot& slot) {
    for (int index = 0; index < slot.header->entry_count; ++index) {
      entry_of_[slot.entries[index].token()] = index;
    }
  }

  std::unique_ptr<int[]> entry_of_;  // By token, and meaningful only for the marked ones.
};

/// Forgets biases and stops, and the entries that stood only for them. Returns how many are left.
int keep_history(const Slot& slot) {
  int kept = 0;
  for (int index = 0; index < slot.header->entry_count; ++index) {
    const Entry entry = slot.entries[index];
    if (entry.is_seen()) {
      place(slot, kept++, entry);
    } else {
      slot.marks[entry.token() / 32] &= ~(1U << (entry.token() % 32));
    }
  }
  return kept;
}

}  // namespace

void run_on_cpu(const Context& /*context*/, const EditCall& call) {
  bool needs_index = false;
  for (const SlotEdit& edit : call.edits) {
    needs_index |= edit.settings.window > 0;
    for (const TokenList& list : edit.lists) needs_index |= list.size > ListMerger::kShortList;
  }
  ListMerger merger(call.table.vocab_size(), needs_index);
  std::int64_t row = 0;
  for (const SlotEdit& edit : call.edits) {
    const Slot slot = call.table[edit.slot];
    if (edit.restarts) std::fill_n(slot.marks, mark_words(call.table.vocab_size()), 0);
    write_header(edit, edit.restarts ? 0 : keep_history(slot), *slot.header);
    for (int role = 0; role < kRoleCount; ++role) {
      merger.merge(slot, edit.lists[role], static_cast<Role>(role), edit.bias_values);
    }
    merger.recount_window(slot);
    call.status.write(row++, static_cast<int>(Status::kOk));
  }
}

void run_on_cpu(const Context& /*context*/, const AppendCall& call) {
  const bool merges = call.tokens_per_row > ListMerger::kShortList;
  ListMerger merger(call.table.vocab_size(), merges);
  for (std::int64_t row = 0; row < call.rows; ++row) {
    const std::int64_t slot = call.slots.integer(row);
    call.status.write(row, static_cast<int>(slot >= 0 ? Status::kOk : Status::kSkipped));
    if (slot < 0) continue;
    const TokenList list = call.tokens_of(row);
    if (merges) {
      merger.merge(call.table[slot], list, Role::kOutput, {});
      merger.recount_window(call.table[slot]);
    }
    for (std::int64_t at = 0; !merges && at < list.size; ++at) {
      const auto token = static_cast<int>(list.ids.integer(at));
      if (token >= 0) cpu::record(call.table[slot], token);
    }
  }
}

}  // namespace logitkit::sampling

namespace logitkit::cpu {

int search(const sampling::Slot& slot, int token) {
  // Whole blocks are tested with no branch inside, which vectorises.
  constexpr int kBlock = 32;
  int index = 0;
  for (; index + kBlock <= slot.header->entry_count; index += kBlock) {
    int found = 0;
    for (int step = 0; step < kBlock; ++step) {
      found |= static_cast<int>(slot.entries[index + step].token() == token);
    }
    if (found != 0) break;
  }
  while (slot.entries[index].token() != token) ++index;
  return index;
}

void record(const sampling::Slot& slot, int token) {
  sampling::SlotHeader& header = *slot.header;
  sampling::Recent& recent = *slot.recent;
  const int index = slot.is_marked(token) ? search(slot, token) : sampling::add_entry(slot, token);
  slot.entries[index].count_in_output(1);
  if (const std::uint64_t window = header.settings.window; window > 0) {
    if (header.length() >= window) --recent.counts[search(slot, recent[header.window_begin()])];
    int vacant = 0;
    sampling::enter_window(slot, index, vacant);
  }
  recent[header.length()] = token;
  ++header.noise.position;
}

}  // namespace logitkit::cpu
