#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/ptx/tma.cuh"
#include "kernels/schedule/tile.h"
#include "kernels/tokens/tma_tokens.h"

namespace solgemm::internal {

// One warp's share of each stage's tokens: the warps take its boxes in turn. A loader is made
// before the wait for the kernel before, and used after it.
class TmaTokenLoader {
 public:
  static constexpr bool kByWholeWarps = false;  // or only one thread of each
  static constexpr int kArrivals = 0;           // on a stage's barrier, which counts TMA's bytes

  __device__ static void prefetch(const TmaTokens& tokens) {
    ptx::prefetch_tensor_map(&tokens.map);
  }

  __device__ static bool takes_part(const Pipeline& pipeline, int warp) {
    return warp < pipeline.stage_boxes;
  }

  __device__ TmaTokenLoader(const TmaTokens& tokens, const Pipeline& pipeline,
                            const auto& /*scheduler*/, int warp)
      : tokens_(tokens),
        pipeline_(pipeline),
        warp_(warp),
        policy_(ptx::cache_policy(pipeline.tokens_streamed)) {}

  __device__ void open_tile(const auto& scheduler) {
    map_ = scheduler.in_tail() ? &tokens_.tail_map : &tokens_.map;
  }

  template <typename Transport, typename Schedule>
  __device__ void load(const Schedule& schedule, const Ring& stage, int first_box,
                       const Tile& tile) const {
    const uint32_t box_bytes = pipeline_.shared.token_box_bytes;
    uint32_t destination = stage.tokens() + (warp_ * box_bytes);
    int k = (first_box + warp_) * kBoxK;
    const int end_k = (first_box + pipeline_.stage_boxes) * kBoxK;
#pragma unroll 1
    do {
      Transport::load_tokens(schedule, {map_, destination, stage.full_barrier(), policy_}, k, tile);
      destination += kTokenWarps * box_bytes;
      k += kTokenWarps * kBoxK;
    } while (k < end_k);
  }

  // After the last tile.
  __device__ static void close(const auto& /*schedule*/) {}

 private:
  const TmaTokens& tokens_;
  const Pipeline& pipeline_;
  int warp_;
  uint64_t policy_;
  const CUtensorMap* map_ = nullptr;
};

}  // namespace solgemm::internal
