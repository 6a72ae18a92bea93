#pragma once

// Element-wise sums over a list of arrays.

#include <algorithm>

#include "ops/array/cpu/mover.h"

namespace logitkit::arrays::host {

/// Takes the terms a few at a time, or one by one if they must first be gathered.
inline void add_panel(Mover& mover, const Sum& sum, const Panels& panels, std::int64_t index) {
  alignas(kLineBytes) std::byte room[kPanelBytes];
  const Dense totals{address_of(room), sum.accumulator};
  const Panel panel = panels.at(sum.terms[0], index);
  const DType dtype = sum.terms[0].to_type;
  const bool is_direct = !sum.propagates && panel.is_dense(&Steps::to, size_of(dtype));
  Dense terms[Addition::kMostTerms];
  std::size_t count = 0;
  for (const Walk& term : sum.terms) {
    const Panel own = panels.at(term, index);
    terms[count++] = mover.read(own, term.from_type);
    const bool is_last = &term == &sum.terms.back();
    if (!is_last && count < std::size(terms) && terms[count - 1].address == own.at.from) continue;
    const bool ends = is_last && is_direct;
    mover.kernel.add({.terms = {terms, count},
                      .result = ends ? Dense{panel.at.to, dtype} : totals,
                      .count = panel.count(),
                      .accumulator = sum.accumulator,
                      .divisor = is_last && sum.divides ? std::ssize(sum.terms) : 1,
                      .streams = ends && mover.streams});
    terms[0] = totals;
    count = 1;
  }
  if (!is_direct) mover.write(totals, panel, dtype);
  if (!sum.propagates) return;
  for (const Walk& term : sum.terms) {
    mover.write(totals, panels.at(term, index).backward(), term.from_type);
  }
}

inline void add(const Context& context, const Sum& sum) {
  const Walk& model = sum.terms[0];
  const Panels panels(model, kPanelBytes / sizeof(double));
  const std::int64_t bytes = model.count() * size_of(model.to_type);
  // A result that lies over a term is in the cache by the time it is written.
  const auto is_result = [](const Walk& term) { return term.origin.from == term.origin.to; };
  const bool may_stream = !sum.propagates && std::ranges::none_of(sum.terms, is_result);
  share_ranges(context, panels.count(), bytes * std::ssize(sum.terms),
               [&](std::int64_t index, std::int64_t end) {
                 Mover mover(may_stream && should_stream(bytes));
                 for (; index < end; ++index) add_panel(mover, sum, panels, index);
               });
}

}  // namespace logitkit::arrays::host
