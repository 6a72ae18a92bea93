#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

#include "logitkit/context.h"

namespace logitkit {

/// The context's executor, or else the library's own pool.
Executor& executor_of(const Context& context);

/// How many threads a pass over so many elements repays; at least 1.
int threads_for(const Context& context, std::int64_t elements);

/// Calls `visit(space, task)` for each of `tasks`, on up to `threads` threads. Each has a
/// `make_space()` of its own, and all are made first, so that running out changes nothing.
template <class MakeSpace, class Visit>
void share_tasks(const Context& context, int threads, std::int64_t tasks, MakeSpace make_space,
                 Visit visit) {
  threads = static_cast<int>(std::min<std::int64_t>(threads, tasks));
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
  executor_of(context).parallel_for(threads, std::cref(work));
}

}  // namespace logitkit
