// The device side of dense weights: the producer's copies, and the consumers' MMA operand.
#pragma once

#include "kernels/tiled/ring.cuh"
#include "kernels/weights/dense.h"

namespace solgemm::internal {

// Fetches this CTA's share of a run, for the tile that starts at `column`.
template <typename Transport>
__device__ void fetch_weights(const DenseParams& params, ptx::TmaCopy copy, int first_box,
                              int column) {
  const DenseLayout& layout = params.weights;
  copy.destination += ptx::cluster_rank() * layout.rank_bytes;
  column += ptx::cluster_rank() * layout.rank_columns;
  if (layout.copy == DenseCopy::kWholeRun) {
    Transport::load_5d(copy, first_box, column / kGroupRows);
    return;
  }
#pragma unroll 1
  for (int box = first_box; box < first_box + params.tiled.run_boxes; ++box) {
    if (layout.copy == DenseCopy::kByBox) {
      Transport::load_2d(copy, box * kBoxK, column);
    } else {
      ptx::TmaCopy group_copy = copy;
#pragma unroll 1
      for (int group = 0; group < 2 * layout.share_columns / kGroupRows; ++group) {
        group_copy.map = group % 2 == 0 ? &params.maps.weights : &params.maps.up_weights;
        Transport::load_2d(group_copy, box * kBoxK, column + (group / 2 * kGroupRows));
        group_copy.destination += kGroupBytes;
      }
    }
    copy.destination += layout.box_stride;
  }
}

// The first box of the ring's current stage. Further boxes and groups are the layout's strides on.
__device__ inline uint32_t first_weight_box(const DenseLayout& layout, const Ring& ring) {
  return ring.weights() - (ring.place_in_run() * layout.stage_overlap);
}

}  // namespace solgemm::internal
