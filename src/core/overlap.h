#pragma once

// Where views lie in memory.

#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "logitkit/view.h"

namespace logitkit {

/// Whether the bytes that a view spans can be counted in 64 bits. The others here rely on that.
bool fits_in_memory(const View& view);

/// Whether two views are sure to share no byte: they lie one after the other, or take turns, as the
/// columns of a matrix do.
bool are_apart(const View& a, const View& b);

/// The places of two views that are not apart, if there are any. If `may_repeat`, an array does not
/// count against itself.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const MutableView> views,
                                                                bool may_repeat);

}  // namespace logitkit
