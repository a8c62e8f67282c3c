#pragma once

#include <algorithm>

#include "kernels/pipeline/ring.cuh"
#include "kernels/ptx/tma.cuh"

namespace solgemm::internal {

// Issuing a copy keeps a thread busy for over a hundred clocks, more than small tiles can spare. So
// one warp fetches the weights, and the others share the boxes of tokens.
inline constexpr int kProducerWarps = 3;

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
  static constexpr int kWarps =
      std::min(kProducerWarps, kWarpgroupWarps - Params::Weights::kHelperWarps);

  // The arrivals that fill a stage.
  __device__ static int fillers(const Pipeline& pipeline) {
    return 1 + (Params::Weights::kHelperWarps * Params::Weights::kHelperArrivals) +
           (TokenLoader::kArrivalsPerBox * pipeline.stage_boxes);
  }

  __device__ explicit Producer(const Params& params)
      : params_(params),
        pipeline_(params.pipeline),
        ring_(params.pipeline),
        scheduler_(params.schedule) {}

  // By whole warps, which need not wait for the ring.
  __device__ void begin(int warp) {
    if (ptx::elect_one()) {
      if (warp == 0) ptx::prefetch_tensor_map(&params_.weight_maps.first);
      if (warp == 1) TokenLoader::prefetch(params_.tokens);
      if (warp == 2) ptx::prefetch_tensor_map(&params_.weight_maps.second);
    }
    tile_ = scheduler_.tile();
  }

  // By whole warps, once the barriers of the whole cluster exist.
  __device__ void run(int warp) {
    if (!(TokenLoader::kByWholeWarps && warp > 0) && !ptx::elect_one()) return;
    if (warp == 0) {
      stream_weights();
    } else if (warp <= pipeline_.stage_boxes) {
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

  __device__ void stream_tokens(int first_own_box) {
    const uint64_t policy = ptx::cache_policy(pipeline_.tokens_streamed);
    const uint32_t box_bytes = pipeline_.shared.token_box_bytes;
    Ring replaced = ring_.replaced();
    ptx::wait_for_previous_kernel();
    for (; !scheduler_.done(); next_tile()) {
      const TokenLoader loader(params_.tokens, scheduler_);
#pragma unroll 1
      for (int box = 0; box < pipeline_.boxes; box += pipeline_.stage_boxes, ring_.advance()) {
        replaced.wait_empty();
        replaced.advance();
        uint32_t destination = ring_.tokens() + (first_own_box * box_bytes);
        int k = (first_box() + box + first_own_box) * kBoxK;
        const int end_k = (first_box() + box + pipeline_.stage_boxes) * kBoxK;
#pragma unroll 1
        do {
          loader.template load<Transport>(params_.schedule, destination, ring_.full_barrier(),
                                          policy, k, tile_);
          destination += (kWarps - 1) * box_bytes;
          k += (kWarps - 1) * kBoxK;
        } while (k < end_k);
      }
    }
  }

  const Params& params_;
  const Pipeline& pipeline_;
  Ring ring_;
  Scheduler scheduler_;
  decltype(scheduler_.tile()) tile_{};
};

}  // namespace solgemm::internal
