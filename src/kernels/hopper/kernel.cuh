// What both Hopper kernels are made of: warpgroup 0 produces, and mends packed weights; one or two
// more consume.
#pragma once

#include "kernels/pipeline/prefetch.cuh"
#include "kernels/pipeline/producer.cuh"
#include "kernels/pipeline/transport.cuh"
#include "kernels/ptx/wgmma.cuh"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::hopper {

inline constexpr int kMaxThreads = (1 + kMaxConsumers) * kWarpgroupThreads;
inline constexpr int kRegistersAtLaunch = 168;  // of a thread, which is all an SM has

__device__ inline int consumer_warps() {
  return (static_cast<int>(blockDim.x) / kWarpThreads) - kWarpgroupWarps;
}

template <typename Consumer, typename Transport, typename Layout>
__device__ __forceinline__ void run_roles(const KernelParams<Layout>& params) {
  using OwnProducer = Producer<Transport, Layout, Consumer::kInParts>;
  constexpr int kGained = Consumer::kRegisters - kRegistersAtLaunch;
  prefetch_first_lines<Consumer::kInParts>(params.weights.first_lines, params.tiled);
  const int warp = ptx::warp();
  const int mender = warp - OwnProducer::kWarps;
  Consumer consumer(params, warp - kWarpgroupWarps);
  OwnProducer producer(params);
  if (warp < kWarpgroupWarps) {
    producer.begin(warp);
    if constexpr (Layout::kMenders > 0) {
      if (mender >= 0) typename Consumer::OwnMender(params, mender).begin();
    }
  } else {
    consumer.begin();
    const int warps = consumer_warps();
    prepare_ring(params.tiled, warp - kWarpgroupWarps, warps, warps * params.tiled.schedule.cluster,
                 1 + Layout::kMenders);
  }
  // Outside the roles' branches: with no cluster this is a __syncthreads.
  ptx::cluster_arrive_relaxed();
  ptx::cluster_wait();
  // Spelt so that the compiler puts the producer's code first. A kernel's first instructions arrive
  // soonest, and that is worth 1% of a small call.
  if (warp / kWarpgroupWarps == 1 || warp / kWarpgroupWarps == 2) {
    if constexpr (kGained > 0) ptx::grow_registers<Consumer::kRegisters>();
    consumer.run();
  } else {
    if constexpr (kGained > 0) {
      ptx::shrink_registers<kRegistersAtLaunch - (kMaxConsumers * kGained)>();
    }
    if (warp < OwnProducer::kWarps) {
      if (ptx::elect_one()) producer.run(warp);
    } else if constexpr (Layout::kMenders > 0) {
      typename Consumer::OwnMender(params, mender).run();
    }
  }
}

template <typename Consumer, typename Transport>
__global__ void __launch_bounds__(kMaxThreads, 1)
    gemm_kernel(const __grid_constant__ typename Consumer::Params params) {
  run_roles<Consumer, Transport>(params);
}

template <typename Consumer, typename Transport = MulticastTransport<typename Consumer::OwnForm>>
const void* address_of() {
  return reinterpret_cast<const void*>(&gemm_kernel<Consumer, Transport>);
}

}  // namespace solgemm::internal::hopper
