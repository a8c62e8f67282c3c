// The device side of dense weights: the producer's copies, and the consumers' MMA operand.
#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/weights/dense.h"

namespace solgemm::internal {

template <typename Transport>
__device__ void fetch_edge(const DenseParams& params, ptx::TmaCopy copy, int k, int box) {
  copy.map = &params.maps.edge_groups;
  if (params.weights.edge_bytes > 0) Transport::load_5d(copy, {k, box, 0, 0});
  copy.map = &params.maps.edge_rows;
  copy.destination += params.weights.edge_bytes;
  Transport::load_5d(copy, {k, box, 0, 0});
}

template <typename Transport>
__device__ void fetch_by_group(const DenseParams& params, ptx::TmaCopy copy, int k, int column) {
#pragma unroll 1
  for (int group = 0; group < 2 * params.weights.share_columns / kGroupRows; ++group) {
    copy.map = group % 2 == 0 ? &params.maps.weights : &params.maps.second_weights;
    Transport::load_2d(copy, k, column + (group / 2 * kGroupRows));
    copy.destination += kGroupBytes;
  }
}

// Fetches this CTA's share of a run, for the tile that starts at `column`.
template <typename Transport>
__device__ void fetch_weights(const DenseParams& params, ptx::TmaCopy copy, int first_box,
                              int column) {
  const DenseLayout& layout = params.weights;
  copy.destination += ptx::cluster_rank() * layout.rank_bytes;
  column += ptx::cluster_rank() * layout.rank_columns;
  const bool whole_run = layout.copy == DenseCopy::kWholeRun;
  if (whole_run && column != layout.edge_column) {
    Transport::load_5d(copy, {0, first_box, 0, column / kGroupRows});
    return;
  }
  if (first_box < layout.end_of_inner_runs && column != layout.edge_column) {
    copy.map = &params.maps.second_weights;
    Transport::load_5d(copy, {0, 0, column / kGroupRows, first_box});
    return;
  }
  const int end = first_box + (whole_run ? 1 : params.tiled.run_boxes);
#pragma unroll 1
  for (int box = first_box; box < end; ++box, copy.destination += layout.box_stride) {
    if (column == layout.edge_column) {
      fetch_edge<Transport>(params, copy, whole_run ? 0 : box * kBoxK, whole_run ? box : 0);
    } else if (layout.copy == DenseCopy::kByBox) {
      Transport::load_5d(copy, {box * kBoxK, 0, 0, column / kGroupRows});
    } else {
      fetch_by_group<Transport>(params, copy, box * kBoxK, column);
    }
  }
}

// The first box of the ring's current stage. Further boxes and groups are the layout's strides on.
__device__ inline uint32_t first_weight_box(const DenseLayout& layout, const Ring& ring) {
  return ring.weights() - (ring.place_in_run() * layout.stage_overlap);
}

}  // namespace solgemm::internal
