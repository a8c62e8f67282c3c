// What both Hopper kernels are made of: warpgroup 0 produces, and one or two more consume.
#pragma once

#include "kernels/hopper/tile.h"
#include "kernels/hopper/wgmma.cuh"
#include "kernels/tiled/prefetch.cuh"
#include "kernels/tiled/producer.cuh"

namespace solgemm::internal::hopper {

inline constexpr int kMaxThreads = (1 + kMaxConsumers) * kWarpgroupThreads;
inline constexpr int kProducerRegisters = 40;
inline constexpr int kConsumerRegisters = 232;

template <typename Consumer, typename Transport, typename Layout>
__device__ __forceinline__ void run_roles(const KernelParams<Layout>& params) {
  prefetch_first_lines(params.weights.first_lines);
  const int warp = ptx::warp();
  const int consuming_threads = static_cast<int>(blockDim.x) - kWarpgroupThreads;
  const bool produces = warp < kWarpgroupWarps;
  if (produces) {
    const int readers = consuming_threads / kWarpThreads * params.tiled.schedule.cluster;
    prepare_ring(params.tiled, params.maps, warp, kWarpgroupWarps, readers);
  }
  // Outside the roles' branches: with no cluster this is a __syncthreads.
  ptx::cluster_arrive_relaxed();
  ptx::cluster_wait();
  if (produces) {
    if constexpr (Consumer::kNeedsMoreRegisters) ptx::shrink_registers<kProducerRegisters>();
    if (warp < kProducerWarps && ptx::elect_one()) Producer<Transport, Layout>(params).run(warp);
  } else {
    ptx::let_next_kernel_start();
    if constexpr (Consumer::kNeedsMoreRegisters) ptx::grow_registers<kConsumerRegisters>();
    Consumer(params, warp - kWarpgroupWarps).run();
  }
}

}  // namespace solgemm::internal::hopper
