// A CTA of the modelled GPU: the Blackwell kernel's threads, and those that play its tensor cores.
#pragma once

// First, since it replaces the waits in the kernel's source.
#include "blackwell/model/sabotage.cuh"
// Then that source.
#include "kernels/blackwell/kernel.cuh"

namespace solgemm::test::model {

namespace blackwell = internal::blackwell;
using internal::DenseCopy;
using internal::DenseParams;
using internal::Pipeline;

inline constexpr int kThreads = blackwell::kThreads + kCoreThreads;
static_assert(blackwell::kAllocationSlot + sizeof(uint32_t) <= kRelayBarriers);

__device__ inline void sync_cluster() {
  __threadfence();
  __syncwarp();
  ptx::cluster_arrive_relaxed();
  ptx::cluster_wait();
  __threadfence();
}

__device__ inline uint32_t weight_copy_bytes(const Pipeline& params, DenseCopy copy) {
  if (copy == DenseCopy::kByGroup) return internal::kGroupBytes;
  const bool by_box = copy == DenseCopy::kByBox;
  const int box_bytes = params.shared.weight_stage_bytes / params.stage_boxes;
  return box_bytes * (by_box ? 1 : params.run_boxes);
}

// Shared memory starts as NaN, so that whatever is read before it is written shows.
__device__ inline void power_on(const DenseParams& all, int group, bool plain) {
  const Pipeline& params = all.pipeline;
  auto* shared = static_cast<uint32_t*>(__cvta_shared_to_generic(internal::ptx::shared_base()));
  for (uint32_t i = threadIdx.x; i < params.shared.total_bytes / sizeof(uint32_t); i += kThreads) {
    shared[i] = ~0U;
  }
  hopper::fence_for_tma();
  __syncthreads();
  if (threadIdx.x != 0) return;
  Sm& sm = this_sm();
  sm.shared_start = internal::ptx::shared_base();
  sm.shared = params.shared;
  sm.params = &all;
  sm.plain = plain;
  sm.token_box_bytes = params.token_bytes / params.stage_boxes;
  sm.tail_box_bytes = params.tail_token_bytes / params.stage_boxes;
  sm.weight_copy_bytes = weight_copy_bytes(params, all.weights.copy);
  sm.edge_bytes = all.weights.edge_bytes;
  sm.run_stages = params.run_stages;
  sm.stage_stride = params.stage_boxes * all.weights.box_stride;
  expect(all.schedule.cluster == group, Misuse::kWrongGroup);
  expect(sm.shared_start % internal::kGroupBytes == 0, Misuse::kBadSharedDescriptor);
  if (group == 1) return;
  for (int loader = 0; loader < kLoaders; ++loader) ptx::init_barrier(relay_barrier(sm, loader), 1);
  ptx::fence_barrier_init();
}

// Half the CTAs of each cluster start late, the even and the odd by turns.
__device__ inline void start_late() {
  constexpr int kDelayNs = 30000;
  if (ptx::cluster_rank() % 2 == static_cast<int>(ptx::cluster_index() % 2)) __nanosleep(kDelayNs);
  this_sm().started = true;
  __threadfence();
  __syncwarp();
}

// A cluster barrier counts these warps too, so they pass the kernel's two without holding them up.
template <typename Variant>
__device__ void run_tensor_core() {
  if (Variant::in_cluster()) {
    sync_cluster();
    ptx::cluster_arrive_relaxed();
  }
  TensorCore<Variant::kCtas>().serve();
  __syncwarp();
  if (Variant::in_cluster()) ptx::cluster_wait();
}

__device__ inline void power_off() {
  const Sm& sm = this_sm();
  expect(sm.allocating_threads == internal::kWarpThreads && sm.stopped_allocating,
         Misuse::kBadAllocation);
  expect(sm.freeing_threads == internal::kWarpThreads && sm.columns == 0, Misuse::kNotFreed);
}

template <typename Variant>
__device__ void run_modelled(const DenseParams& params) {
  power_on(params, Variant::kCtas, Variant::kIsPlain);
  sync_cluster();
  if (threadIdx.x < blackwell::kThreads) {
    start_late();
    blackwell::run_role<Variant, Sabotaged<Tcgen05Model<Variant::kCtas>>>(params);
    __threadfence();
    if (threadIdx.x == blackwell::kMultiplyingWarp * internal::kWarpThreads) {
      this_sm().finished = true;
    }
  } else {
    run_tensor_core<Variant>();
  }
  sync_cluster();
  if (threadIdx.x == 0) power_off();
}

}  // namespace solgemm::test::model
