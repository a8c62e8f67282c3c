// What every Hopper kernel is made of. Warpgroup 0 has the producer's warps and the weights' helper
// warps. Up to three more warpgroups are consumers, whose class says what the kernel multiplies.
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

// Of a thread, if so many consumers and the producer's warpgroup share all that an SM has.
template <int kConsumers>
inline constexpr int kRegistersAtLaunch = 65536 / ((1 + kConsumers) * kWarpgroupThreads) / 8 * 8;

inline constexpr int kUsualRegisters = kRegistersAtLaunch<kUsualConsumers>;

struct NoHelper {
  __device__ explicit NoHelper(const auto& /*params*/) {}
  __device__ static void begin() {}
  __device__ static void run() {}
};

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

// By every consumer warp.
template <typename OwnProducer, typename Params>
__device__ __forceinline__ void set_up_ring(const Params& params, int warp) {
  const int warps = consumer_warps();
  prepare_ring(params.pipeline, warp - kWarpgroupWarps, warps,
               warps * params.schedule.cluster * ReleaseOf<Params>::kArrivals,
               OwnProducer::fillers());
}

// `kHasRing` if the kernel has set up the ring already, and the CTA has met since.
template <typename Consumer, typename Transport, bool kHasRing = false, typename Params>
__device__ __forceinline__ void run_roles(const Params& params) {
  using OwnProducer = Producer<Params, typename Consumer::Scheduler, Transport>;
  constexpr int kAtLaunch = kRegistersAtLaunch<Consumer::kMostConsumers>;
  constexpr int kGained = Consumer::kRegisters - kAtLaunch;
  const int warp = ptx::warp();
  Consumer consumer(params, warp - kWarpgroupWarps);
  OwnProducer producer(params);
  typename Consumer::Helper helper(params);
  if (warp < kProducerWarps) {
    producer.begin(warp);
  } else if (warp < kWarpgroupWarps) {
    helper.begin();
  } else {
    consumer.begin();
    if constexpr (!kHasRing) set_up_ring<OwnProducer>(params, warp);
  }
  // Outside the roles' branches: with no cluster this is a __syncthreads.
  if constexpr (!kHasRing) {
    ptx::cluster_arrive_relaxed();
    ptx::cluster_wait();
  }
  // Spelt so that the compiler puts the producer's code first. A kernel's first instructions arrive
  // soonest, and that is worth 1% of a small call.
  const int warpgroup = warp / kWarpgroupWarps;
  if (warpgroup == 1 || warpgroup == 2 || warpgroup == Consumer::kMostConsumers) {
    if constexpr (kGained > 0) ptx::grow_registers<Consumer::kRegisters>();
    consumer.run();
  } else {
    if constexpr (kGained > 0) {
      ptx::shrink_registers<kAtLaunch - (Consumer::kMostConsumers * kGained)>();
    }
    if (warp < kProducerWarps) {
      producer.run(warp);
    } else {
      helper.run();
    }
  }
}

template <typename Consumer, typename Transport>
__global__ void __launch_bounds__((1 + Consumer::kMostConsumers) * kWarpgroupThreads, 1)
    gemm_kernel(const __grid_constant__ typename Consumer::Params params) {
  prefetch_first_lines<typename Consumer::Scheduler>(params.weights.first_lines, params.pipeline);
  run_roles<Consumer, Transport>(params);
}

template <typename Consumer, typename Transport = MulticastTransport<typename Consumer::OwnForm>>
const void* address_of() {
  return reinterpret_cast<const void*>(&gemm_kernel<Consumer, Transport>);
}

}  // namespace solgemm::internal::hopper
