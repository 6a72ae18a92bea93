#pragma once

// Reads a call's rows, and shares its requests among threads.

#include <optional>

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

/// `share_tasks`, for tasks that together cover the call's rows.
template <class MakeSpace, class Visit>
void share_out(const Context& context, const sampling::RowCall& call, std::int64_t tasks,
               MakeSpace make_space, Visit visit) {
  share_tasks(context, threads_for(context, call.rows * call.vocab_size), tasks, make_space, visit);
}

}  // namespace logitkit::cpu
