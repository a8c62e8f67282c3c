#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/ptx/tma.cuh"

namespace solgemm::internal {

// By each of `warps` warps, so that the first copy starts soon. A cluster barrier must follow.
__device__ inline void prepare_ring(const Pipeline& pipeline, int warp, int warps, int readers,
                                    int fillers) {
  if (ptx::elect_one()) {
#pragma unroll 1
    for (int stage = warp; stage < pipeline.stages; stage += warps) {
      Ring::init_barriers(pipeline, stage, fillers, readers);
    }
    ptx::fence_barrier_init();
  }
  __syncwarp();
}

// The role that fills the ring. It keeps the barriers, and the policies' loaders issue the copies.
template <typename Params, typename Scheduler, typename Transport>
class Producer {
  using WeightLoader = Params::Weights::Loader;
  using TokenLoader = Params::Tokens::Loader;

 public:
  // The arrivals that fill a stage.
  __device__ static int fillers() {
    return 1 + (Params::Weights::kHelperWarps * Params::Weights::kHelperArrivals) +
           TokenLoader::kArrivals;
  }

  __device__ explicit Producer(const Params& params)
      : params_(params),
        pipeline_(params.pipeline),
        ring_(params.pipeline),
        scheduler_(params.schedule) {}

  // By whole warps.
  __device__ static void prefetch_maps(const Params& params, int warp) {
    if (ptx::elect_one()) {
      if (warp == 0) ptx::prefetch_tensor_map(&params.weight_maps.first);
      if (warp == 1) TokenLoader::prefetch(params.tokens);
      if (warp == 2) ptx::prefetch_tensor_map(&params.weight_maps.second);
    }
  }

  // By whole warps, which need not wait for the ring.
  __device__ void begin(int warp) {
    prefetch_maps(params_, warp);
    tile_ = scheduler_.tile();
  }

  // By whole warps, once the barriers of the whole cluster exist.
  __device__ void run(int warp) {
    if (!(TokenLoader::kByWholeWarps && warp > 0) && !ptx::elect_one()) return;
    if (warp == 0) {
      stream_weights();
    } else if (TokenLoader::takes_part(pipeline_, warp - 1)) {
      stream_tokens(warp - 1);
    }
  }

 private:
  [[nodiscard]] __device__ int first_box() const { return Scheduler::split() * pipeline_.boxes; }

  __device__ void next_tile() {
    scheduler_.advance();
    tile_ = scheduler_.tile();
  }

  // Does not wait for the kernel before: only constant weights let this one overlap it. Returns
  // when every stage is empty again, after which no CTA signals this one's ring.
  __device__ void stream_weights() {
    const uint64_t policy = ptx::cache_policy(pipeline_.weights_streamed);
    for (; !scheduler_.done(); next_tile()) {
      const uint32_t token_bytes =
          scheduler_.in_tail() ? pipeline_.tail_token_bytes : pipeline_.token_bytes;
#pragma unroll 1
      for (int box = 0; box < pipeline_.boxes; box += pipeline_.run_boxes) {
        // The run's first stage waits for all of its weights.
        const ptx::TmaCopy copy{&params_.weight_maps.first, ring_.weights(), ring_.full_barrier(),
                                policy};
        uint32_t weight_bytes = pipeline_.run_stages * pipeline_.shared.weight_stage_bytes;
        int stage = 0;
#pragma unroll 1
        do {
          ring_.wait_empty();
          Transport::expect(ring_.full_barrier(), weight_bytes + token_bytes);
          weight_bytes = 0;
          ring_.advance();
        } while (++stage < pipeline_.run_stages);
        WeightLoader::template load<Transport>(params_, copy, first_box() + box, tile_);
      }
    }
#pragma unroll 1
    for (int stage = 0; stage < pipeline_.stages; ++stage, ring_.advance()) ring_.wait_empty();
  }

  // `warp` counts those that load tokens.
  __device__ void stream_tokens(int warp) {
    TokenLoader loader(params_.tokens, pipeline_, scheduler_, warp);
    Ring replaced = ring_.replaced();
    ptx::wait_for_previous_kernel();
    for (; !scheduler_.done(); next_tile()) {
      loader.open_tile(scheduler_);
#pragma unroll 1
      for (int box = 0; box < pipeline_.boxes; box += pipeline_.stage_boxes, ring_.advance()) {
        replaced.wait_empty();
        replaced.advance();
        loader.template load<Transport>(params_.schedule, ring_, first_box() + box, tile_);
      }
    }
    loader.close(params_.schedule);
  }

  const Params& params_;
  const Pipeline& pipeline_;
  Ring ring_;
  Scheduler scheduler_;
  decltype(scheduler_.tile()) tile_{};
};

}  // namespace solgemm::internal
