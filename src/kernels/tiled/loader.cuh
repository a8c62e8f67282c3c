#pragma once

#include "kernels/tiled/ring.cuh"
#include "kernels/tiled/schedule.cuh"

namespace solgemm::internal {

// The role that fills the ring. A Transport says how copies travel and whom they signal:
//   expect(barrier, bytes)                   announces the bytes that one CTA's stage holds
//   load_2d(copy, k, row), load_5d(copy, box, row_group)     fetch this CTA's weights
//   load_tokens(params, copy, k, token)      fetches this CTA's share of a box of the token tile
template <typename Transport>
class Loader {
 public:
  __device__ explicit Loader(const TiledParams& params)
      : params_(params),
        weight_policy_(params.weights_streamed ? ptx::evict_first_policy()
                                               : ptx::evict_unchanged_policy()) {}

  // Starts the first tile's weights. It reads no token, so it may overlap the kernel before.
  __device__ void load_early_weights() const {
    const Tile tile = TileWalk(params_.schedule).tile();
    Ring ring(params_);
#pragma unroll 1
    for (int step = 0; step < params_.early_steps; ++step, ring.advance()) {
      load_weights(ring, tile.column, step);
    }
  }

  // Returns when every stage is empty again, after which no CTA signals this one's ring.
  __device__ void load_the_rest() const {
    ptx::wait_for_previous_kernel();
    Ring ring(params_);
    int early_steps = params_.early_steps;
    TileWalk ahead(params_.schedule); int ahead_box = (params_.stages * params_.stage_boxes + params_.prefetch_boxes - 1) & -params_.prefetch_boxes, lead = ahead_box; // LAB
    for (TileWalk walk(params_.schedule); !walk.done(); walk.advance(), early_steps = 0) {
      const Tile tile = walk.tile();
#pragma unroll 1
      for (int step = 0; step < params_.steps; ++step, ring.advance()) {
        if (step >= early_steps) {
          ring.wait_empty();
          load_weights(ring, tile.column, step);
        }
        load_tokens(ring, tile.token, step);
        if (params_.prefetch_boxes) { lead -= params_.stage_boxes; // LAB
          if (lead <= params_.prefetch_lead && !ahead.done()) { // LAB
            asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global.L2::cache_hint [%0, {0,0,%1,0,%2}], %3;" ::"l"(&params_.up_weights), "r"(ahead_box), "r"(ahead.tile().column / 8), "l"(params_.lab & 512 ? ptx::evict_unchanged_policy() : ptx::evict_first_policy()) : "memory"); // LAB
            lead += params_.prefetch_boxes; ahead_box += params_.prefetch_boxes; // LAB
            if (ahead_box >= params_.steps * params_.stage_boxes) { ahead_box = 0; ahead.advance(); } } } // LAB
      }
    }
#pragma unroll 1
    for (int stage = 0; stage < params_.stages; ++stage, ring.advance()) ring.wait_empty();
  }

 private:
  __device__ void load_weights(const Ring& ring, int column, int step) const {
    Transport::expect(ring.full_barrier(),
                      params_.shared.weight_stage_bytes + params_.shared.token_stage_bytes);
    ptx::TmaCopy copy{&params_.weights, ring.weights(), ring.full_barrier(), weight_policy_};
    const int first_box = step * params_.stage_boxes;
    if (params_.weight_copy == WeightCopy::kWholeStage) {
      Transport::load_5d(copy, first_box, column / kGroupRows);
      return;
    }
#pragma unroll 1
    for (int box = first_box; box < first_box + params_.stage_boxes; ++box) {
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
    for (int group = 0; group < 2 * params_.schedule.tile_columns / kGroupRows; ++group) {
      copy.map = group % 2 == 0 ? &params_.weights : &params_.up_weights;
      Transport::load_2d(copy, k, column + (group / 2 * kGroupRows));
      copy.destination += kGroupBytes;
    }
  }

  __device__ void load_tokens(const Ring& ring, int token, int step) const {
    ptx::TmaCopy copy{&params_.tokens, ring.tokens(), ring.full_barrier(),
                      ptx::evict_unchanged_policy()};
    const int first_box = step * params_.stage_boxes;
#pragma unroll 1
    for (int box = first_box; box < first_box + params_.stage_boxes; ++box) {
      Transport::load_tokens(params_, copy, box * kBoxK, token);
      copy.destination += params_.shared.token_box_bytes;
    }
  }

  const TiledParams& params_;
  uint64_t weight_policy_;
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
                                     int token) {
    const int cluster = params.schedule.cluster;
    if (cluster == 1) {
      ptx::tma_load_2d(copy, k, token);
      return;
    }
    const int share_start = ptx::cluster_rank() * params.token_share;
    copy.destination += share_start * kLineBytes;
    ptx::tma_multicast_2d(copy, k, token + share_start, (1U << cluster) - 1);
  }
};

}  // namespace solgemm::internal
