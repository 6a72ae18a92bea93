// Finds what the filters keep of each row, for `probs` and `process`. Where that is a short list,
// it also drops every token from the row's output, so that memory stays busy while it searches.

#include "ops/sampler/cuda/fill.cuh"
#include "ops/sampler/cuda/kept.cuh"
#include "ops/sampler/cuda/kernels.h"
#include "ops/sampler/cuda/prologue.cuh"
#include "ops/sampler/cuda/row_kernels.cuh"
#include "ops/sampler/cuda/summarise.cuh"

namespace logitkit::cuda {
namespace {

using sampling::WriteCall;

/// Where the block's row is written.
__device__ __forceinline__ sampling::Line& output_line() {
  __shared__ uint4 storage[divide_up(sizeof(sampling::Line), sizeof(uint4))];
  return *reinterpret_cast<sampling::Line*>(storage);
}

/// A team's work on its row. It refers only to the kernel's parameters, and so takes no registers.
template <class Reader, class Team>
class Keeper {
 public:
  __device__ __forceinline__ Keeper(const WriteCall& call, const KeptRows& kept)
      : call_(call), kept_(kept) {}

  /// Each field is written as soon as it is known, to free its registers.
  __device__ __forceinline__ void run(Summariser<Reader, Team>& summariser, Status status) const {
    if (is_writer()) {
      row().status = status;
      row().is_blank = false;
    }
    if (status != Status::kOk) return;
    summariser.run();
    const sampling::Method& filters = shared().row.filters();
    const bool finishes = summariser.meet(shares_search<Team>() ? Team::size() : 1);
    if (filters.greedy || is_shortlisted(filters.top_k)) blank_ahead();
    if (!finishes) return;
    const Key best = summariser.join();
    Team::wait();  // Ends the barrier that `join` began.
    status = sampling::status_from_max(value_of(best));
    if (is_writer()) {
      row().status = status;
      row().softmax.weights = Weights::below(value_of(best), filters.scale);
    }
    if (status != Status::kOk) return;
    const KeptList found = filter(best);
    if (Team::rank() == 0) write(found);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ KeptRow& row() const {
    return kept_.rows[Team::index()];
  }

  static __device__ __forceinline__ bool is_writer() {
    return Team::rank() == 0 && thread_id() == kDrawThreads - 1;
  }

  /// Stages 7 to 10, given what `Summariser::join` found.
  [[nodiscard]] __device__ __forceinline__ KeptList filter(Key best) const {
    const sampling::Method& filters = shared().row.filters();
    if (filters.greedy) return {{list_first<Reader>(best), mass_of(1)}, 1};
    const float max = value_of(best);
    const TopK top_k = filters.top_k > 0 ? list_top<Reader>(filters.top_k, max, true) : TopK{};
    return find_kept<Reader, Team>(max, top_k, [&] { blank_ahead(); });
  }

  __device__ __forceinline__ void write(KeptList found) const {
    if (is_writer()) {
      row().softmax.floor = found.kept.floor;
      row().softmax.total = total_weight(found.kept);
      row().listed = found.listed;
    }
    Key* const keys = kept_.keys_of(Team::index());
    for_each_index(found.listed, [&](int index) { keys[index] = shared().shortlist[index]; });
    if (found.listed >= 0 && blanks_last()) blank();
  }

  /// Half of the blocks that work alone do, so that some write while the others search.
  static __device__ __forceinline__ bool blanks_last() {
    return Team::size() == 1 && Team::index() % 2 != 0;
  }

  /// The whole team calls this, for a row that will probably be listed.
  __device__ __forceinline__ void blank_ahead() const {
    if (!blanks_last()) blank();
  }

  /// The first block of several has the search to do, and leaves this to the others.
  __device__ __forceinline__ void blank() const {
    const sampling::Line& line = output_line();
    if (line.data == nullptr || line.data == shared().row.logits.data) return;
    if (is_writer()) row().is_blank = true;
    const int busy = Team::size() > 1 ? 1 : 0;
    if (Team::rank() < busy) return;
    inline_if<Reader::kIsRoomy>([busy, to_probs = call_.writes_probs] {
      fill(output_line(), to_probs, 0, shared().row.vocab_size,
           (Team::rank() - busy) * kDrawThreads + thread_id(),
           (Team::size() - busy) * kDrawThreads);
    });
  }

  const WriteCall& call_;
  const KeptRows& kept_;
};

template <class Reader, class Team>
__global__ void __launch_bounds__(kDrawThreads, kBlocksPerMultiprocessor<Team>)
    keep_kernel(const __grid_constant__ WriteCall call,
                const __grid_constant__ PackedArguments packed,
                const __grid_constant__ KeptRows kept) {
  if constexpr (!kHasCode<Team>) return;
  if (!Reader::kIsRoomy) prefetch_first_tiles<Reader>(call, Team::index());
  prefetch_parameter(call);
  const sampling::Place place = call.place_of(Team::index());
  clear_counts();
  prefetch_slot(call, packed.data(), place, Team::rank(), Team::size());
  wait_for_prior_kernel();
  admit_next_kernel();  // Only now: see `see_all_but_prior_kernel`.

  const bool bad = read_row(call, packed.data(), place, false,
                            [](sampling::Row& row) { sampling::ask_for_softmax(row); });
  if (thread_id() == kDrawThreads - kWarpSize) {
    output_line() = call.out_nesting.line(call.out, place.row, packed.data());
  }
  Summariser<Reader, Team> summariser(sampling::RowReader(call, packed.data(), place).logits(),
                                      call.vocab_size);
  Keeper<Reader, Team>(call, kept).run(summariser, settle_row<WriteCall>(bad));
}

struct KeepFamily {
  template <class Reader, class Team>
  static auto kernel() {
    return keep_kernel<Keeping<Reader>, Team>;
  }
};

}  // namespace

void load_keep_kernels(Device device) { RowKernels<KeepFamily>::load(device); }

void launch_keep(const Context& context, const WriteCall& call, const PackedArguments& packed,
                 KeptRows kept) {
  RowKernels<KeepFamily>::launch(context, call, packed, kept);
}

}  // namespace logitkit::cuda
