// A Transport says how the producer's copies travel, and whom they signal:
//   expect(barrier, bytes)                 announces the bytes that one CTA's stage holds
//   load_2d, load_3d, load_5d              fetch this CTA's share of the weights
//   load_tokens(schedule, copy, k, tile)   fetches this CTA's share of a box of the token tile
#pragma once

#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/tma.cuh"
#include "kernels/schedule/tile.h"
#include "plan/geometry.h"

namespace solgemm::internal {

// Every CTA waits on its own barriers. It holds the whole of the MMA's N operand, of which it
// fetches a share for the whole cluster.
template <typename TileForm>
struct MulticastTransport {
  static constexpr bool kSharesWeights = TileForm::operands(false, true).weights;

  __device__ static void expect(uint32_t barrier, uint32_t bytes) {
    ptx::arrive_expecting(barrier, bytes);
  }

  __device__ static void load_2d(const ptx::TmaCopy& copy, int k, int row) {
    if (kSharesWeights && ptx::cluster_size() > 1) {
      ptx::tma_multicast_2d(copy, k, row);
    } else {
      ptx::tma_load_2d(copy, k, row);
    }
  }

  __device__ static void load_3d(const ptx::TmaCopy& copy, int row_group, int box)
    requires(!kSharesWeights)
  {
    ptx::tma_load_3d(copy, row_group, box);
  }

  __device__ static void load_5d(const ptx::TmaCopy& copy, int4 corner) {
    if (kSharesWeights && ptx::cluster_size() > 1) {
      ptx::tma_multicast_5d(copy, corner);
    } else {
      ptx::tma_load_5d(copy, corner);
    }
  }

  template <typename Schedule>
  __device__ static void load_tokens(const Schedule& schedule, ptx::TmaCopy copy, int k,
                                     const Tile& tile) {
    // Outside the branch, so that it also stays outside the caller's loop.
    const bool alone = kSharesWeights || schedule.cluster == 1;
    const int share_start =
        alone ? 0 : ptx::cluster_rank() * (min(tile.tokens, schedule.all_tokens + 1) >> 1);
    copy.destination += share_start * kLineBytes;
    if (alone) {
      ptx::tma_load_2d(copy, k, tile.token + share_start);
    } else {
      ptx::tma_multicast_2d(copy, k, tile.token + share_start);
    }
  }
};

}  // namespace solgemm::internal
