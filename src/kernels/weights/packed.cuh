// The producer's copies of packed weights.
#pragma once

#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/ptx/tma.cuh"
#include "kernels/weights/packed.h"

namespace solgemm::internal {

// Fetches a stage of the tile that starts at `column`.
template <typename Transport>
__device__ void fetch_weights(const PackedParams& params, ptx::TmaCopy copy, int first_box,
                              int column) {
  Transport::load_3d(copy, column / kGroupRows, first_box);
  if (!params.tiled.output.epilogue.gated()) return;
  copy.map = &params.maps.second_weights;
  copy.destination += params.weights.up_offset;
  Transport::load_3d(copy, column / kGroupRows, first_box);
}

}  // namespace solgemm::internal
