// Copies between slots in host memory.

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "ops/sampler/backend.h"
#include "ops/sampler/cpu/slots.h"

namespace logitkit {
namespace {

using sampling::Slot;
using sampling::SlotHeader;
using sampling::SlotLayout;

void copy_body(const SlotHeader& header, const void* from, const SlotLayout& from_layout, void* to,
               const SlotLayout& to_layout) {
  for (int index = 0; index < sampling::kPartCount; ++index) {
    const sampling::Part part = part_of(from_layout, header, index);
    std::memcpy(static_cast<std::byte*>(to) + part_of(to_layout, header, index).offset,
                static_cast<const std::byte*>(from) + part.offset, part.bytes);
  }
}

struct Move {
  std::int64_t dst;
  std::int64_t src;
  SlotHeader header;
  Move* overwriter = nullptr;  ///< The move whose `dst` is this one's `src`.
  int readers = 0;             ///< How many moves have yet to read this one's `dst`.
  bool done = false;
};

/// Sorted by `dst`, and linked.
std::vector<Move> plan_moves(const sampling::CopyCall& call) {
  std::vector<Move> moves;
  for (std::int64_t pair = 0; pair < call.pairs; ++pair) {
    const std::int64_t dst = call.dst.integer(pair);
    const std::int64_t src = call.src.integer(pair);
    if (dst == -1 || src == -1) continue;
    moves.push_back({.dst = dst,
                     .src = src,
                     .header = copied_header(call, nullptr, pair, dst, src),
                     .done = call.within_table && dst == src});
  }
  std::ranges::sort(moves, {}, &Move::dst);
  for (Move& move : moves) {
    const auto found = std::ranges::lower_bound(moves, move.src, {}, &Move::dst);
    if (!call.within_table || found == moves.end() || found->dst != move.src) continue;
    move.overwriter = &*found;
    ++found->readers;
  }
  return moves;
}

}  // namespace

cpu::ScratchSlot::ScratchSlot(int vocab_size, int capacity)
    : layout_(vocab_size, capacity),
      body_(std::make_unique_for_overwrite<std::byte[]>(layout_.bytes)) {}

Slot cpu::ScratchSlot::take(const sampling::SlotTable& table, const Slot& slot) {
  header_ = *slot.header;
  copy_body(header_, slot.recent, table.layout(), body_.get(), layout_);
  return layout_.slot(&header_, body_.get());
}

void cpu::ScratchSlot::give(const sampling::SlotTable& table, const Slot& slot) const {
  copy_body(header_, body_.get(), layout_, slot.recent, table.layout());
}

/// A slot is overwritten once all who need it have read it. What that leaves are cycles, each of
/// which is opened with one spare slot.
void sampling::run_on_cpu(const Context& /*context*/, const CopyCall& call) {
  std::vector<Move> moves = plan_moves(call);
  int capacity = 0;
  for (const Move& move : moves) capacity = greater(capacity, move.header.entry_count);
  cpu::ScratchSlot spare(call.to.vocab_size(), capacity);

  const auto run_from = [&](Move* move, const Move* opened) {
    for (; move != nullptr && !move->done && move->readers == 0; move = move->overwriter) {
      if (opened != nullptr && move->overwriter == opened) {
        spare.give(call.to, call.to[move->dst]);
      } else {
        copy_body(move->header, call.from.body(move->src), call.from.layout(),
                  call.to.body(move->dst), call.to.layout());
      }
      move->done = true;
      if (move->overwriter != nullptr) --move->overwriter->readers;
    }
  };
  for (Move& move : moves) run_from(&move, nullptr);
  for (Move& move : moves) {
    if (move.done) continue;
    spare.take(call.to, call.to[move.dst]);
    move.readers = 0;
    run_from(&move, &move);
  }
  for (const Move& move : moves) *call.to[move.dst].header = move.header;
  for (std::int64_t pair = 0; pair < call.pairs; ++pair) {
    const bool skipped = call.dst.integer(pair) == -1 || call.src.integer(pair) == -1;
    call.status.write(pair, static_cast<int>(skipped ? Status::kSkipped : Status::kOk));
  }
}

}  // namespace logitkit
