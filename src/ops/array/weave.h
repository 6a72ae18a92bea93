#pragma once

// Alone, a walk over a few columns of many rows uses only part of each cache line. Such walks are
// *woven*: they go down their rows together.

#include <span>
#include <vector>

#include "ops/array/walk.h"

namespace logitkit::arrays {

/// A woven walk has rank 1 or 2, and this is its last axis.
inline const Axis& rows_of(const Walk& walk) { return walk.axes[greater(walk.rank - 1, 0)]; }

inline Axis columns_of(const Walk& walk) { return walk.rank == 2 ? walk.axes[0] : Axis{}; }

inline bool is_narrow(const Walk& walk) {
  constexpr std::int64_t kNarrowBytes = 128;
  constexpr std::int64_t kLeastRows = 128;
  const Axis& rows = rows_of(walk);
  if (rows.size < kLeastRows || walk.rank > 2) return false;
  if (walk.rank == 2) return walk.axes[0].size * size_of(walk.to_type) < kNarrowBytes;
  return rows.step.to != size_of(walk.to_type) || rows.step.from != size_of(walk.from_type);
}

struct SortedWalks {
  std::vector<const Walk*> woven;  ///< None or several, of equal rows and types.
  std::vector<const Walk*> others;
};

inline SortedWalks sort_out(std::span<const Walk> walks) {
  SortedWalks sorted;
  sorted.others.reserve(walks.size());
  for (const Walk& walk : walks) {
    const Walk& model = sorted.woven.empty() ? walk : *sorted.woven[0];
    const bool weaves = is_narrow(walk) && rows_of(walk).size == rows_of(model).size &&
                        walk.from_type == model.from_type && walk.to_type == model.to_type;
    (weaves ? sorted.woven : sorted.others).push_back(&walk);
  }
  if (sorted.woven.size() == 1) {
    sorted.others.push_back(sorted.woven[0]);
    sorted.woven.clear();
  }
  return sorted;
}

}  // namespace logitkit::arrays
