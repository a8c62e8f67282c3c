#pragma once

#include "kernels/tiled/ring.cuh"
#include "kernels/tiled/schedule.cuh"

namespace solgemm::internal {

// Issuing a copy keeps a thread busy for over a hundred clocks, more than small tiles can spare. So
// one warp fetches the weights and the others take turns at the boxes of tokens.
inline constexpr int kLoadingWarps = 3;

// By each of `warps` warps, so that the first copy starts soon. A cluster barrier must follow.
__device__ inline void prepare_loading(const TiledParams& params, int warp, int warps,
                                       int readers) {
  if (ptx::elect_one()) {
    if (warp < 2) ptx::prefetch_tensor_map(warp == 0 ? &params.weights : &params.tokens);
#pragma unroll 1
    for (int stage = warp; stage < params.stages; stage += warps) {
      Ring::init_barriers(params, stage, readers);
    }
    ptx::fence_barrier_init();
  }
  __syncwarp();
}

// The role that fills the ring. A Transport says how copies travel and whom they signal:
//   expect(barrier, bytes)                   announces the bytes that one CTA's stage holds
//   load_2d(copy, k, row), load_5d(copy, box, row_group)     fetch this CTA's share of the weights
//   load_tokens(params, copy, k, tile)       fetches this CTA's share of a box of the token tile
template <typename Transport>
class Loader {
 public:
  __device__ explicit Loader(const TiledParams& params) : params_(params), ring_(params) {}

  // By one thread of each loading warp, once the barriers of the whole cluster exist.
  __device__ void run(int warp) {
    if (warp == 0) {
      stream_weights();
    } else if (warp <= params_.stage_boxes) {
      stream_tokens(warp - 1);
    }
  }

 private:
  // Does not wait for the kernel before: only constant weights let this one overlap it. Returns
  // when every stage is empty again, after which no CTA signals this one's ring.
  __device__ void stream_weights() {
    const uint64_t policy =
        params_.weights_streamed ? ptx::evict_first_policy() : ptx::evict_unchanged_policy();
    const uint32_t share_offset = ptx::cluster_rank() * params_.weight_rank_bytes;
    for (TileWalk walk(params_.schedule); !walk.done(); walk.advance()) {
      const int column = walk.tile().column + (ptx::cluster_rank() * params_.weight_rank_columns);
      const uint32_t token_bytes =
          walk.in_tail() ? params_.tail_stage_bytes : params_.shared.token_stage_bytes;
#pragma unroll 1
      for (int box = 0; box < params_.boxes; box += params_.run_boxes) {
        // The run's first stage waits for all of its weights.
        const ptx::TmaCopy copy{&params_.weights, ring_.weights() + share_offset,
                                ring_.full_barrier(), policy};
        uint32_t weight_bytes = params_.run_stages * params_.shared.weight_stage_bytes;
        int stage = 0;
#pragma unroll 1
        do {
          ring_.wait_empty();
          Transport::expect(ring_.full_barrier(), weight_bytes + token_bytes);
          weight_bytes = 0;
          ring_.advance();
        } while (++stage < params_.run_stages);
        load_weights(copy, box, column);
      }
    }
#pragma unroll 1
    for (int stage = 0; stage < params_.stages; ++stage, ring_.advance()) ring_.wait_empty();
  }

  __device__ void stream_tokens(int first_own_box) {
    const uint64_t policy = ptx::evict_unchanged_policy();
    // The stage whose old tokens lie where the next are to go.
    Ring replaced = ring_;
#pragma unroll 1
    for (int stage = params_.token_stages; stage < params_.stages; ++stage) replaced.advance();
    ptx::wait_for_previous_kernel();
    for (TileWalk walk(params_.schedule); !walk.done(); walk.advance()) {
      const Tile tile = walk.tile();
      const CUtensorMap* map = walk.in_tail() ? &params_.tail_tokens : &params_.tokens;
#pragma unroll 1
      for (int box = 0; box < params_.boxes; box += params_.stage_boxes, ring_.advance()) {
        replaced.wait_empty();
        replaced.advance();
        int own = first_own_box;
#pragma unroll 1
        do {
          const uint32_t destination = ring_.tokens() + (own * params_.shared.token_box_bytes);
          Transport::load_tokens(params_, {map, destination, ring_.full_barrier(), policy},
                                 (box + own) * kBoxK, tile);
          own += kLoadingWarps - 1;
        } while (own < params_.stage_boxes);
      }
    }
  }

  __device__ void load_weights(ptx::TmaCopy copy, int first_box, int column) const {
    if (params_.weight_copy == WeightCopy::kWholeRun) {
      Transport::load_5d(copy, first_box, column / kGroupRows);
      return;
    }
#pragma unroll 1
    for (int box = first_box; box < first_box + params_.run_boxes; ++box) {
      if (params_.weight_copy == WeightCopy::kByBox) {
        Transport::load_2d(copy, box * kBoxK, column);
      } else {
        load_gate_and_up_groups(copy, box * kBoxK, column);
      }
      copy.destination += params_.weight_box_stride;
    }
  }

  __device__ void load_gate_and_up_groups(ptx::TmaCopy copy, int k, int column) const {
#pragma unroll 1
    for (int group = 0; group < 2 * params_.weight_share_columns / kGroupRows; ++group) {
      copy.map = group % 2 == 0 ? &params_.weights : &params_.up_weights;
      Transport::load_2d(copy, k, column + (group / 2 * kGroupRows));
      copy.destination += kGroupBytes;
    }
  }

  const TiledParams& params_;
  Ring ring_;
};

// Every CTA waits on its own barriers and holds the whole token tile, of which it fetches a share
// for the whole cluster.
struct MulticastTransport {
  __device__ static void expect(uint32_t barrier, uint32_t bytes) {
    ptx::arrive_expecting(barrier, bytes);
  }

  __device__ static void load_2d(const ptx::TmaCopy& copy, int k, int row) {
    ptx::tma_load_2d(copy, k, row);
  }

  __device__ static void load_5d(const ptx::TmaCopy& copy, int box, int row_group) {
    ptx::tma_load_5d(copy, box, row_group);
  }

  __device__ static void load_tokens(const TiledParams& params, ptx::TmaCopy copy, int k,
                                     const Tile& tile) {
    if (params.schedule.cluster == 1) {
      ptx::tma_load_2d(copy, k, tile.token);
      return;
    }
    const int share_start = ptx::cluster_rank() * (tile.tokens / 2);  // a cluster is a pair
    copy.destination += share_start * kLineBytes;
    ptx::tma_multicast_2d(copy, k, tile.token + share_start);
  }
};

}  // namespace solgemm::internal
