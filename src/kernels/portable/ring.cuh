#pragma once

#include <cstdint>

#include "kernels/portable/params.h"
#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/mma.cuh"

namespace solgemm::internal::portable {

using ptx::lane;

// A ragged stage is partly copied and partly stored, and so are masks. Their producers arrive once
// for each. One arrival that the copies hold open would do, but synccheck miscounts it.
__device__ inline bool arrives_twice(const Params& params) {
  return params.aligned_stages < params.tile_stages || params.masks_offset < params.stage_bytes;
}

// By the whole CTA. Each thread of a warpgroup arrives on a stage's full barrier, and each thread
// of a consumer on its empty one: racecheck cannot follow one lane that arrives for its warp.
__device__ inline void set_up_ring(const Params& params) {
  if (static_cast<int>(threadIdx.x) < 2 * params.stages) {
    ptx::init_barrier(ptx::shared_base() + (8 * threadIdx.x),
                      threadIdx.x % 2 == 0 ? kWarpgroupThreads * (arrives_twice(params) ? 2 : 1)
                                           : params.consumers * kWarpThreads);
  }
  __syncthreads();
}

// One thread's place in the ring of stages.
class Ring {
 public:
  __device__ explicit Ring(const Params& params) : params_(params) {}

  [[nodiscard]] __device__ uint32_t stage() const {
    return ptx::shared_base() + kRingBarrierBytes + (slot_ * params_.stage_bytes);
  }
  [[nodiscard]] __device__ uint32_t full() const { return ptx::shared_base() + (16 * slot_); }
  [[nodiscard]] __device__ bool is_full() const { return ptx::phase_is_over(full(), parity_); }

  __device__ void wait_until_full() const {
    while (!is_full()) {
    }
    __syncwarp();
  }

  // Asleep, since a producer mostly waits and shares its scheduler with consumers.
  __device__ void wait_until_empty() const {
    while (!ptx::phase_is_over(empty(), parity_ ^ 1)) __nanosleep(32);
  }

  __device__ void release() const {
    __syncwarp();
    // Always true. Without a condition here, the widest variant spills on 8.0.
    if (params_.consumers > 0) ptx::arrive(empty());
  }

  __device__ void advance() {
    const bool wraps = slot_ + 1 == params_.stages;
    slot_ = wraps ? 0 : slot_ + 1;
    parity_ ^= wraps ? 1 : 0;
  }

 private:
  [[nodiscard]] __device__ uint32_t empty() const { return full() + 8; }

  const Params& params_;
  int slot_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace solgemm::internal::portable
