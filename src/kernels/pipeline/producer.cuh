#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/schedule/scheduler.cuh"
#include "kernels/weights/dense.cuh"

namespace solgemm::internal {

// Issuing a copy keeps a thread busy for over a hundred clocks, more than small tiles can spare. So
// one warp fetches the weights and the others take turns at the boxes of tokens.
inline constexpr int kProducerWarps = 3;

// By each of `warps` warps, so that the first copy starts soon. A cluster barrier must follow.
__device__ inline void prepare_ring(const TiledParams& params, int warp, int warps, int readers,
                                    int fillers = 1) {
  if (ptx::elect_one()) {
#pragma unroll 1
    for (int stage = warp; stage < params.stages; stage += warps) {
      Ring::init_barriers(params, stage, fillers, readers);
    }
    ptx::fence_barrier_init();
  }
  __syncwarp();
}

// The role that fills the ring. The weights' Layout has a fetch_weights, in kernels/weights/.
template <typename Transport, typename Layout, bool kInParts = false>
class Producer {
 public:
  static constexpr int kWarps = std::min(kProducerWarps, kWarpgroupWarps - Layout::kMenders);

  __device__ explicit Producer(const KernelParams<Layout>& all)
      : all_(all), params_(all.tiled), ring_(all.tiled), walk_(params_.schedule) {}

  // By whole warps, which need not wait for the ring.
  __device__ void begin(int warp) {
    if (ptx::elect_one()) {
      if (warp == 0) ptx::prefetch_tensor_map(&all_.maps.weights);
      if (warp == 1) ptx::prefetch_tensor_map(&all_.maps.tokens);
      if (warp == 2) ptx::prefetch_tensor_map(&all_.maps.second_weights);
    }
    tile_ = walk_.tile();
  }

  // By one thread of each producer warp, once the barriers of the whole cluster exist.
  __device__ void run(int warp) {
    if (warp == 0) {
      stream_weights();
    } else if (warp <= params_.stage_boxes) {
      stream_tokens(warp - 1);
    }
  }

 private:
  [[nodiscard]] __device__ int first_box() const { return own_part<kInParts>() * params_.boxes; }

  __device__ void next_tile() {
    walk_.advance();
    tile_ = walk_.tile();
  }

  // Does not wait for the kernel before: only constant weights let this one overlap it. Returns
  // when every stage is empty again, after which no CTA signals this one's ring.
  __device__ void stream_weights() {
    const uint64_t policy = ptx::cache_policy(params_.weights_streamed);
    for (; !walk_.done(); next_tile()) {
      const uint32_t token_bytes = walk_.in_tail() ? params_.tail_token_bytes : params_.token_bytes;
#pragma unroll 1
      for (int box = 0; box < params_.boxes; box += params_.run_boxes) {
        // The run's first stage waits for all of its weights.
        const ptx::TmaCopy copy{&all_.maps.weights, ring_.weights(), ring_.full_barrier(), policy};
        uint32_t weight_bytes = params_.run_stages * params_.shared.weight_stage_bytes;
        int stage = 0;
#pragma unroll 1
        do {
          ring_.wait_empty();
          Transport::expect(ring_.full_barrier(), weight_bytes + token_bytes);
          weight_bytes = 0;
          ring_.advance();
        } while (++stage < params_.run_stages);
        fetch_weights<Transport>(all_, copy, first_box() + box, tile_.column);
      }
    }
#pragma unroll 1
    for (int stage = 0; stage < params_.stages; ++stage, ring_.advance()) ring_.wait_empty();
  }

  __device__ void stream_tokens(int first_own_box) {
    const uint64_t policy = ptx::cache_policy(params_.tokens_streamed);
    Ring replaced = ring_.replaced();
    ptx::wait_for_previous_kernel();
    for (; !walk_.done(); next_tile()) {
      const CUtensorMap* map = walk_.in_tail() ? &all_.maps.tail_tokens : &all_.maps.tokens;
#pragma unroll 1
      for (int box = 0; box < params_.boxes; box += params_.stage_boxes, ring_.advance()) {
        replaced.wait_empty();
        replaced.advance();
        int own = first_own_box;
#pragma unroll 1
        do {
          const uint32_t destination = ring_.tokens() + (own * params_.shared.token_box_bytes);
          Transport::load_tokens(params_, {map, destination, ring_.full_barrier(), policy},
                                 (first_box() + box + own) * kBoxK, tile_);
          own += kWarps - 1;
        } while (own < params_.stage_boxes);
      }
    }
  }

  const KernelParams<Layout>& all_;
  const TiledParams& params_;
  Ring ring_;
  TileWalk walk_;
  Tile tile_{};
};

}  // namespace solgemm::internal
