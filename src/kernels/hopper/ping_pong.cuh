#pragma once

#include "kernels/pipeline/params.h"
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

// If the pipeline asks for it, the warpgroups take a tile's last stages one after the other, so
// that each activates and rounds under the other's MMAs.
template <int kWidth>
struct Stagger {
  const Pipeline& pipeline;
  int warp;  // of the consumers

  __device__ void begin() const {
    if (is_on()) ping_pong().begin();
  }

  // Calls multiply_until(end) until a tile's stages are all started. This is a loop so that the
  // MMAs' code stands once.
  template <typename Mmas, typename Multiply>
  __device__ __forceinline__ void multiply(Mmas& mmas, const Multiply& multiply_until) const {
    int end = is_on() ? pipeline.steps - pipeline.stagger_steps : pipeline.steps;
#pragma unroll 1
    while (true) {
      multiply_until(end);
      if (!is_on() || end == pipeline.steps) break;
      if (warp >= kWarpgroupWarps) mmas.drain();  // frees its stage before it waits
      ping_pong().acquire();
      end = pipeline.steps;
    }
    if (is_on()) ping_pong().release();
  }

  __device__ void end() const {
    if (is_on()) ping_pong().end();
  }

 private:
  [[nodiscard]] __device__ bool is_on() const {
    return kWidth >= kNarrowestStaggered && pipeline.stagger_steps != 0;
  }

  [[nodiscard]] __device__ PingPong ping_pong() const { return PingPong(warp / kWarpgroupWarps); }
};

}  // namespace solgemm::internal::hopper
