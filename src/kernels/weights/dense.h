// Dense weights in a tuned kernel: how they are fetched, and how they then lie in a stage.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/weights/setup.h"

namespace solgemm::internal {

// All three give the MMA the same rows in the same order.
enum class DenseCopy : uint8_t {
  kWholeRun,  // one copy that walks 8 rows at a time along K, which DRAM likes best
  kByBox,     // ragged K: a copy for each box, but for the inner runs
  kByGroup    // a copy for each 8 rows of each box: gated weights that one map cannot span
};

struct DenseLoader;

struct DenseWeights {
  struct Maps {
    CUtensorMap first;
    CUtensorMap second;  // of the up weights or of the inner runs; otherwise the same as the first
    CUtensorMap edge_groups;
    CUtensorMap edge_rows;
  };
  using Loader = DenseLoader;
  static constexpr int kHelperWarps = 0;
  static constexpr int kHelperArrivals = 0;

  static WeightsSetup<DenseWeights> set_up(const WeightsRequest& request);

  FirstLines first_lines[3];  // weights, up weights and tokens
  int share_columns;          // what one CTA fetches of a tile's weights, as columns of C
  int rank_columns;           // from one CTA's share to the next; 0 if weights are not shared
  int rank_bytes;             // the same in a stage; 0 if it holds one share
  int box_stride;
  int group_stride;
  int stage_overlap;  // the stages of a run interleave if one copy fetches them
  // A map of groups cannot end inside one. So if N does, the share that starts at `edge_column`
  // takes two copies: of its whole groups, which fill `edge_bytes`, and of the rest.
  int edge_column;
  int edge_bytes;
  // TMA zero-fills a partial box only if K is the map's innermost dimension, and such a map copies
  // one box at a time. So the runs before a ragged K's end, the inner runs, use another map.
  int end_of_inner_runs;  // the first box from which a run is not whole boxes
  DenseCopy copy;
};

}  // namespace solgemm::internal
