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

  __device__ void begin() { fetcher_.request_first_tile(column()); }

  __device__ __forceinline__ void run() {
    fetcher_.read_header();
    Ring ring(params_.pipeline);
    Ring replaced = ring.replaced();
#pragma unroll 1
    while (!scheduler_.done()) {
      scheduler_.advance();
      fetcher_.open_tile(column());
#pragma unroll 1
      for (int step = 0; step < params_.pipeline.steps; ++step) {
        fetcher_.next_stage([&] {
          replaced.wait_empty();
          replaced.advance();
          fetcher_.fetch(ring.masks());
          __syncwarp();
          ptx::arrive_after_copies(ring.full_barrier());
          if (ptx::elect_one()) ptx::arrive(ring.full_barrier());  // for the directory
          ring.advance();
        });
      }
    }
    ptx::wait_for_copies();
  }

 private:
  [[nodiscard]] __device__ int64_t column() const {
    return scheduler_.done() ? MaskFetcher<kBoxes>::kNoTile : scheduler_.tile().column;
  }

  const Params& params_;
  Scheduler scheduler_;
  MaskFetcher<kBoxes> fetcher_;
};

}  // namespace solgemm::internal
