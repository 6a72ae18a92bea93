#pragma once

// Reads a call's rows, and shares its requests among threads.

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "core/threads.h"
#include "ops/sampler/cpu/slots.h"
#include "ops/sampler/row.h"

namespace logitkit::cpu {

/// The front has checked the row numbers of every row that is not skipped.
template <class Call>
sampling::Row read_row(const Call& call, sampling::Place place) {
  const sampling::RowReader reader(call, nullptr, place);
  sampling::Row row;
  reader.read_tables(row);
  reader.read_settings(row);
  return row;
}

/// The most that any row of a call needs.
struct Needs {
  int entries = 0;
  int slot_entries = 0;
  int top_k = 0;
  bool searches_whole_row = false;  ///< For its nucleus.
};

template <class Call>
Needs needs_of(const Call& call) {
  Needs needs;
  for (std::int64_t index = 0; index < call.rows; ++index) {
    const sampling::Place place = call.place_of(index);
    sampling::Row row;
    sampling::RowReader(call, nullptr, place).read_settings(row);
    if (row.status != Status::kOk) continue;
    needs.entries = greater(needs.entries, row.entry_count + place.position);
    needs.slot_entries = greater(needs.slot_entries, row.slot_entries + place.position);
    needs.top_k = greater(needs.top_k, row.filters().top_k);
    needs.searches_whole_row |= row.filters().needs_row_mass;
  }
  return needs;
}

/// Reads a request's rows in order, each with the drafts before it as history.
class DraftWalker {
 public:
  DraftWalker(const sampling::NestedCall& call, const Needs& needs) {
    if (call.drafts.present()) scratch_.emplace(call.vocab_size, needs.slot_entries);
  }

  sampling::Row read(const sampling::NestedCall& call, sampling::Place place) {
    sampling::Row row = read_row(call, place);
    if (!scratch_ || place.position == 0 || row.status != Status::kOk) return row;
    if (place.position == 1) {
      count_ = call.draft_count(place.request);
      if (count_ > 0) slot_ = scratch_->take(call.table, row.slot);
    }
    if (place.position > count_) {
      row.status = Status::kSkipped;
      return row;
    }
    record(slot_, static_cast<int>(call.drafts.line(place.request).integer(place.position - 1)));
    row.take_slot(slot_, *slot_.header);
    return row;
  }

 private:
  std::optional<ScratchSlot> scratch_;
  sampling::Slot slot_;
  int count_ = 0;
};

/// Calls `visit(space, task)` for each of `tasks`, which together cover the call's rows. Each
/// thread has a `make_space()` of its own, and all are made first, so that running out changes
/// nothing.
template <class MakeSpace, class Visit>
void share_out(const Context& context, const sampling::RowCall& call, std::int64_t tasks,
               MakeSpace make_space, Visit visit) {
  // Enough work, in logits, to repay handing it to another thread.
  constexpr std::int64_t kLogitsPerThread = 100'000;
  Executor& executor = executor_of(context);
  const std::int64_t worthwhile = lesser(tasks, call.rows * call.vocab_size / kLogitsPerThread);
  const auto threads = static_cast<int>(lesser<std::int64_t>(worthwhile, executor.num_threads()));
  if (threads <= 1) {
    auto space = make_space();  // NOLINT(misc-const-correctness): some calls change theirs.
    for (std::int64_t task = 0; task < tasks; ++task) visit(space, task);
    return;
  }
  std::vector<decltype(make_space())> spaces;
  spaces.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) spaces.push_back(make_space());
  std::atomic<std::int64_t> next{0};
  const auto work = [&](int thread) {
    for (std::int64_t task = next++; task < tasks; task = next++) visit(spaces[thread], task);
  };
  executor.parallel_for(threads, std::cref(work));
}

}  // namespace logitkit::cpu
