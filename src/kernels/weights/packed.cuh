// The producer's copies of packed weights.
#pragma once

#include "kernels/ptx/tma.cuh"
#include "kernels/schedule/tile.h"
#include "kernels/weights/packed.h"

namespace solgemm::internal {

struct PackedLoader {
  // Fetches a stage of the tile's weights.
  template <typename Transport, typename Params>
  __device__ static void load(const Params& params, ptx::TmaCopy copy, int first_box,
                              const Tile& tile) {
    Transport::load_3d(copy, tile.column / kGroupRows, first_box);
    if (!params.output.epilogue.gated()) return;
    copy.map = &params.weight_maps.second;
    copy.destination += params.weights.up_offset;
    Transport::load_3d(copy, tile.column / kGroupRows, first_box);
  }
};

}  // namespace solgemm::internal
