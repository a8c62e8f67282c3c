#pragma once

#include "kernels/ptx/threads.cuh"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::hopper {

// Two consumers whose MMAs mingle would end together, and both decode or round while the tensor
// cores idle. So they alternate, the first warpgroup first.
class PingPong {
 public:
  __device__ explicit PingPong(int warpgroup)
      : wanted_(blockDim.x > kThreads), warpgroup_(warpgroup) {}

  __device__ void begin() const {
    if (warpgroup_ == 1) release();
  }

  __device__ void acquire() const {
    if (wanted_) ptx::sync_threads(kFirstBarrier + warpgroup_, kThreads);
  }

  __device__ void release() const {
    if (wanted_) ptx::arrive_threads(kFirstBarrier + 1 - warpgroup_, kThreads);
  }

  // Acquires once more, so that no barrier is left half full.
  __device__ void end() const {
    if (warpgroup_ == 0) acquire();
  }

 private:
  static constexpr int kThreads = kUsualConsumers * kWarpgroupThreads;
  static constexpr int kFirstBarrier = 1 + kUsualConsumers;  // after the writers'

  bool wanted_;
  int warpgroup_;
};

}  // namespace solgemm::internal::hopper
