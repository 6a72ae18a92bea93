// The element-wise ops on the GPU.

#include "cuda/math.cuh"
#include "ops/reduce/cuda/reduce.h"
#include "ops/reduce/cuda/walker.cuh"
#include "ops/softmax/backend.h"

namespace logitkit::cuda {
namespace {

template <int kQuads, bool kAcross>
__global__ void __launch_bounds__(kSweepThreads)
    map_kernel(const __grid_constant__ Tiling tiling, Map map,
               const __grid_constant__ Sweep sweep) {
  using OwnWalker = Walker<kQuads, kAcross>;
  const OwnWalker walker(sweep, tiling);
  auto tile = walker.locate(walker.seat().split);
  walker.start();

  float shifts[OwnWalker::kLines] = {};
  float totals[OwnWalker::kLines] = {};
  if (map >= Map::kNormalize) {
    walker.for_each_line([&](int line) {
      const Offsets at = walker.origin_of(line);
      shifts[line] = sweep.shift.read(at.shift);
      totals[line] = sweep.total.read(at.total);
    });
  }
  tile.load(sweep.x.data, sweep.x.dtype, walker.in_x(tile));
  if (map == Map::kExp) {
    tile.apply([](float x, int /*line*/) { return expf(x); });
  } else if (map == Map::kTanh) {
    tile.apply([](float x, int /*line*/) { return tanhf(x); });
  } else if (map == Map::kSoftcap) {
#pragma unroll
    for (auto& line : tile.values) softcap<Infinities::kSaturate>(line, sweep.total.constant);
  } else if (map == Map::kNormalize) {
    tile.apply([&](float x, int line) {
      float quotient;  // Within 2 ulp. The exact division is slow for zeros, which masks leave.
      asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(x), "f"(totals[line]));
      return quotient;
    });
  } else {
    tile.apply([&](float x, int line) { return x + shifts[line] - totals[line]; });
  }
  walker.store(tile);
}

template <int kQuads, bool kAcross>
void launch_map(const Context& context, Map map, const Sweep& sweep) {
  launch_sweep<map_kernel<kQuads, kAcross>>(context, sweep, tile_map(sweep, kQuads), map);
}

}  // namespace
}  // namespace logitkit::cuda

void logitkit::map_on_cuda(const Context& context, Map map, const Sweep& sweep) {
  const cuda::DeviceGuard guard(context.device());
  // 32 bytes a thread keep memory busy. An array too small for that is done sooner with fewer.
  constexpr std::int64_t kSmall = 1 << 19;
  if (sweep.across) {
    cuda::launch_map<4, true>(context, map, sweep);
  } else if (sweep.x.dtype == DType::kFloat32 || sweep.elements() <= kSmall) {
    cuda::launch_map<2, false>(context, map, sweep);
  } else {
    cuda::launch_map<4, false>(context, map, sweep);
  }
}
