#pragma once

// Picks, loads and launches one of a family of kernels that give each row a cluster.

#include "core/check.h"
#include "core/dispatch.h"
#include "cuda/cluster.cuh"
#include "cuda/host_arguments.h"
#include "cuda/launch.h"
#include "ops/sampler/cuda/readers.cuh"

namespace logitkit::cuda {

/// A cluster's blocks have a multiprocessor each, and so twice the registers of lone blocks, which
/// run in pairs so that one's loads cover the other's draw.
template <class Team>
inline constexpr int kBlocksPerMultiprocessor = std::is_same_v<Team, Cluster> ? 1 : 2;

/// `Family::kernel<Reader, Team>()` is the kernel.
template <class Family>
class RowKernels {
 public:
  /// Loads the kernels on the current device, the first time. A capacity of zeros means that the
  /// code loaded has no clusters, as compute_80's has not even on a Hopper card.
  static ClusterCapacity load(Device device) {
    static PerDevice<ClusterCapacity> capacities;
    return capacities.get(device, [] {
      for (const bool clustered : {false, true}) {
        prepare(pick(DType::kFloat32, true, clustered));
        for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
          prepare(pick(dtype, false, clustered));
        }
      }
      HostArguments::load_kernels();
      const auto typical = pick(DType::kBFloat16, false, true);
      ClusterCapacity capacity{};
      for (unsigned step = 0; cuda::load(typical).ptxVersion >= 90 && step < capacity.size();
           ++step) {
        capacity[step] =
            active_clusters(reinterpret_cast<const void*>(typical), {.blocks = 1U << step,
                                                                     .threads = kDrawThreads,
                                                                     .shared_bytes = sizeof(Shared),
                                                                     .cluster = 1U << step});
      }
      return capacity;
    });
  }

  template <class Call, class... Arguments>
  static void launch(const Context& context, const Call& call, const Arguments&... arguments) {
    const ClusterCapacity capacity = load(context.device());
    const int tiles = sampling::tile_count(call.vocab_size);
    const auto cluster = static_cast<unsigned>(cluster_size_for(call.rows, tiles, capacity));
    const LaunchShape shape{.blocks = static_cast<unsigned>(call.rows) * greater(cluster, 1U),
                            .threads = kDrawThreads,
                            .shared_bytes = Shared::bytes_for(tiles),
                            .cluster = cluster,
                            .starts_early = capacity[0] > 0};
    cuda::launch(pick(call.logits.first.dtype, call.transforms(), cluster > 0), shape, context,
                 call, arguments...);
  }

 private:
  template <class Team>
  static auto pick(DType dtype, bool transforms) {
    constexpr bool kRoomy = std::is_same_v<Team, Cluster>;
    return dispatch_float(dtype, [&]<class T>(std::type_identity<T>) {
      if (transforms) return Family::template kernel<TransformingReader<kRoomy>, Team>();
      return Family::template kernel<PlainReader<T, kRoomy>, Team>();
    });
  }

  static auto pick(DType dtype, bool transforms, bool clustered) {
    return clustered ? pick<Cluster>(dtype, transforms) : pick<LoneBlock>(dtype, transforms);
  }

  template <class Kernel>
  static void prepare(Kernel kernel) {
    // Every card is held to sm_86's limit, so that testing on any one shows an excess.
    constexpr std::size_t kMostBytes = 99 << 10;
    if (cuda::load(kernel).sharedSizeBytes + sizeof(Shared) > kMostBytes) {
      fail(Error::Kind::kRuntime, "CUDA", "a kernel was built with over 99 KB of shared memory");
    }
    allow_shared_bytes(reinterpret_cast<const void*>(kernel), sizeof(Shared));
  }
};

}  // namespace logitkit::cuda
