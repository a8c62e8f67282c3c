// What every Hopper kernel is made of. Warpgroup 0 has the producer's warps and the weights' helper
// warps. One or two more warpgroups are consumers, whose class says what the kernel multiplies.
#pragma once

#include "kernels/pipeline/prefetch.cuh"
#include "kernels/pipeline/producer.cuh"
#include "kernels/pipeline/transport.cuh"
#include "kernels/ptx/wgmma.cuh"
#include "kernels/schedule/static_scheduler.cuh"
#include "kernels/tiled_params.h"
#include "kernels/tokens/tma_loader.cuh"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::hopper {

inline constexpr int kMaxThreads = (1 + kMaxConsumers) * kWarpgroupThreads;
inline constexpr int kRegistersAtLaunch = 168;  // of a thread, which is all an SM has

__device__ inline int consumer_warps() {
  return (static_cast<int>(blockDim.x) / kWarpThreads) - kWarpgroupWarps;
}

// The consumers, as SplitReduction sees them.
template <int kWidth>
struct ReducingWarps {
  static constexpr int kBarrier = 0;

  __device__ static int warps() { return consumer_warps(); }
  __device__ static int width(const auto& /*params*/) { return kWidth; }
};

template <typename Consumer, typename Transport, typename Params>
__device__ __forceinline__ void run_roles(const Params& params) {
  using OwnProducer = Producer<Params, typename Consumer::Scheduler, Transport>;
  constexpr bool kHasHelpers = Params::Weights::kHelperWarps > 0;
  constexpr int kGained = Consumer::kRegisters - kRegistersAtLaunch;
  prefetch_first_lines<typename Consumer::Scheduler>(params.weights.first_lines, params.pipeline);
  const int warp = ptx::warp();
  const int helper = warp - OwnProducer::kWarps;
  Consumer consumer(params, warp - kWarpgroupWarps);
  OwnProducer producer(params);
  if (warp < kWarpgroupWarps) {
    producer.begin(warp);
    if constexpr (kHasHelpers) {
      if (helper >= 0) typename Consumer::Helper(params, helper).begin();
    }
  } else {
    consumer.begin();
    const int warps = consumer_warps();
    prepare_ring(params.pipeline, warp - kWarpgroupWarps, warps, warps * params.schedule.cluster,
                 OwnProducer::fillers(params.pipeline));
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
      producer.run(warp);
    } else if constexpr (kHasHelpers) {
      typename Consumer::Helper(params, helper).run();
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
