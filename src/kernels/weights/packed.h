// Packed weights in a tuned kernel: how they are fetched, and how they then lie in a stage. A stage
// holds whole units, box by box; a gated one holds all of the gate's, then all of the up weight's.
// Each stage of tokens has its StageMasks.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/weights/packed_index.h"
#include "kernels/weights/setup.h"

namespace solgemm::internal {

struct PackedLoader;

struct PackedWeights {
  struct Maps {
    CUtensorMap first;
    CUtensorMap second;  // of the up weights; otherwise the same as the first
  };
  using Loader = PackedLoader;
  static constexpr bool kStacked = false;  // whether tiles differ in their expert
  static constexpr int kHelperWarps = 1;
  static constexpr int kHelperArrivals = kWarpThreads + 1;

  static WeightsSetup<PackedWeights> set_up(const WeightsRequest& request);

  FirstLines first_lines[5];  // the index and the units of both weights, and the tokens
  PackedIndex index;
  int tile_groups;  // of each weight, in a tile
  int up_offset;    // within a stage
  int box_stride;   // the same
};

}  // namespace solgemm::internal
