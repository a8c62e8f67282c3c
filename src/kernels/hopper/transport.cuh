// How Hopper's loader fetches. Every CTA waits on its own barriers. It holds the whole of the MMA's
// N operand, of which it fetches a share for the whole cluster.
#pragma once

#include <type_traits>

#include "kernels/tiled/loader.cuh"

namespace solgemm::internal::hopper {

struct SharedWeightsTransport : MulticastTransport {
  __device__ static void load_2d(const ptx::TmaCopy& copy, int k, int row) {
    if (ptx::cluster_size() == 1) {
      ptx::tma_load_2d(copy, k, row);
    } else {
      ptx::tma_multicast_2d(copy, k, row);
    }
  }

  __device__ static void load_5d(const ptx::TmaCopy& copy, int box, int row_group) {
    if (ptx::cluster_size() == 1) {
      ptx::tma_load_5d(copy, box, row_group);
    } else {
      ptx::tma_multicast_5d(copy, box, row_group);
    }
  }

  __device__ static void load_tokens(const TiledParams& /*params*/, const ptx::TmaCopy& copy, int k,
                                     const Tile& tile) {
    ptx::tma_load_2d(copy, k, tile.token);
  }
};

template <bool kSwapped>
using TransportOf = std::conditional_t<kSwapped, MulticastTransport, SharedWeightsTransport>;

}  // namespace solgemm::internal::hopper
