#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/weights/mask_fetcher.cuh"
#include "kernels/weights/packed.cuh"

namespace solgemm::internal {

// The role of a tuned kernel that fetches the masks of each stage of tokens.
template <typename Params, typename Scheduler, int kBoxes>
class MaskWarp {
 public:
  __device__ explicit MaskWarp(const Params& params)
      : params_(params),
        scheduler_(params.schedule),
        fetcher_(params.weights.index, Scheduler::split() * params.pipeline.boxes,
                 params.pipeline.boxes) {}

  __device__ void begin() { fetcher_.request_first_tile(scheduler_); }

  __device__ __forceinline__ void run() {
    if constexpr (!kStacked) fetcher_.read_header();
    Ring ring(params_.pipeline);
    Ring replaced = ring.replaced();
#pragma unroll 1
    while (!scheduler_.done()) {
      scheduler_.advance();
      fetcher_.open_tile(scheduler_);
#pragma unroll 1
      for (int step = 0; step < params_.pipeline.steps; ++step) {
        fetcher_.next_stage([&] {
          replaced.wait_empty();
          replaced.advance();
          fetcher_.fetch(ring.masks());
          __syncwarp();
          ptx::arrive_after_copies(ring.full_barrier());
          // For the directory.
          if (kAllLanesArrive || ptx::elect_one()) ptx::arrive(ring.full_barrier());
          ring.advance();
        });
      }
    }
    ptx::wait_for_copies();
  }

 private:
  static constexpr bool kStacked = Params::Weights::kStacked;
  static constexpr bool kAllLanesArrive = Params::Weights::kHelperArrivals == 2 * kWarpThreads;

  const Params& params_;
  Scheduler scheduler_;
  MaskFetcher<kBoxes, kStacked> fetcher_;
};

}  // namespace solgemm::internal
