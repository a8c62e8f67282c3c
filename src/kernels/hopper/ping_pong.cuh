#pragma once

#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/ptx/tma.cuh"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::hopper {

// Two consumers whose MMAs mingle would end together, and both decode or round while the tensor
// cores idle. So they take turns, the first warpgroup first.
class Turns {
 public:
  __device__ explicit Turns(int warpgroup)
      : wanted_(blockDim.x > kThreads), warpgroup_(warpgroup) {}

  __device__ void begin() const {
    if (warpgroup_ == 1) pass();
  }

  __device__ void take() const {
    if (wanted_) ptx::sync_threads(kFirstBarrier + warpgroup_, kThreads);
  }

  __device__ void pass() const {
    if (wanted_) ptx::arrive_threads(kFirstBarrier + 1 - warpgroup_, kThreads);
  }

  // Takes the last turn that was passed, so that no barrier is left half full.
  __device__ void end() const {
    if (warpgroup_ == 0) take();
  }

 private:
  static constexpr int kThreads = kMaxConsumers * kWarpgroupThreads;
  static constexpr int kFirstBarrier = 1 + kMaxConsumers;  // after the writers'

  bool wanted_;
  int warpgroup_;
};

}  // namespace solgemm::internal::hopper
