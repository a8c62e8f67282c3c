// The device side of dense weights: the producer's copies, and the consumers' MMA operand.
#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/ptx/tma.cuh"
#include "kernels/schedule/tile.h"
#include "kernels/weights/dense.h"

namespace solgemm::internal {

struct DenseLoader {
  // Fetches this CTA's share of a run of the tile's weights.
  template <typename Transport, typename Params>
  __device__ static void load(const Params& params, ptx::TmaCopy copy, int first_box,
                              const Tile& tile) {
    const DenseWeights& layout = params.weights;
    copy.destination += ptx::cluster_rank() * layout.rank_bytes;
    const int column = tile.column + (ptx::cluster_rank() * layout.rank_columns);
    const bool whole_run = layout.copy == DenseCopy::kWholeRun;
    if (whole_run && column != layout.edge_column) {
      Transport::load_5d(copy, {0, first_box, 0, column / kGroupRows});
      return;
    }
    if (first_box < layout.end_of_inner_runs && column != layout.edge_column) {
      copy.map = &params.weight_maps.second;
      Transport::load_5d(copy, {0, 0, column / kGroupRows, first_box});
      return;
    }
    const int end = first_box + (whole_run ? 1 : params.pipeline.run_boxes);
#pragma unroll 1
    for (int box = first_box; box < end; ++box, copy.destination += layout.box_stride) {
      if (column == layout.edge_column) {
        load_edge<Transport>(params, copy, whole_run ? 0 : box * kBoxK, whole_run ? box : 0);
      } else if (layout.copy == DenseCopy::kByBox) {
        Transport::load_5d(copy, {box * kBoxK, 0, 0, column / kGroupRows});
      } else {
        load_by_group<Transport>(params, copy, box * kBoxK, column);
      }
    }
  }

 private:
  template <typename Transport, typename Params>
  __device__ static void load_edge(const Params& params, ptx::TmaCopy copy, int k, int box) {
    copy.map = &params.weight_maps.edge_groups;
    if (params.weights.edge_bytes > 0) Transport::load_5d(copy, {k, box, 0, 0});
    copy.map = &params.weight_maps.edge_rows;
    copy.destination += params.weights.edge_bytes;
    Transport::load_5d(copy, {k, box, 0, 0});
  }

  template <typename Transport, typename Params>
  __device__ static void load_by_group(const Params& params, ptx::TmaCopy copy, int k, int column) {
#pragma unroll 1
    for (int group = 0; group < 2 * params.weights.share_columns / kGroupRows; ++group) {
      copy.map = group % 2 == 0 ? &params.weight_maps.first : &params.weight_maps.second;
      Transport::load_2d(copy, k, column + (group / 2 * kGroupRows));
      copy.destination += kGroupBytes;
    }
  }
};

// The first box of the ring's current stage. Further boxes and groups are the layout's strides on.
__device__ inline uint32_t first_weight_box(const DenseWeights& layout, const Ring& ring) {
  return ring.weights() - (ring.place_in_run() * layout.stage_overlap);
}

}  // namespace solgemm::internal
