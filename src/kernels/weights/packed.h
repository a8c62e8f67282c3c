// Packed weights in a tuned kernel: how they are fetched, and how they then lie in a stage. A stage
// holds whole units, box by box; a gated one holds all of the gate's, then all of the up weight's.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/weights/setup.h"
#include "plan/hopper/exception_scratch.h"

namespace solgemm::internal {

// What a kernel reads straight from a buffer.
struct PackedIndex {
  const uint8_t* bases;  // from the first row that the call uses
  const uint32_t* starts;
  const packed::SpillHeader* header;
  packed::ExceptionArray own_exceptions;
  int first_group;  // that the call uses
};

struct PackedLoader;

struct PackedWeights {
  struct Maps {
    CUtensorMap first;
    CUtensorMap second;  // of the up weights; otherwise the same as the first
  };
  using Loader = PackedLoader;
  static constexpr int kHelperWarps = kExceptionWarps;
  // A tile's place decides how many lists of exceptions it spans.
  static constexpr bool kTilesMayMove = false;

  static WeightsSetup<PackedWeights> set_up(const WeightsRequest& request);

  FirstLines first_lines[5];  // the index and the units of both weights, and the tokens
  PackedIndex indexes[2];     // of a decoder's first and second group of rows
  int groups;                 // of each weight
  int tile_groups;            // of each weight, in a tile
  int up_offset;              // within a stage
  int box_stride;             // the same
  int mask_box_stride;
  int list_lanes;  // of an exception warp, that share a list; a power of two
};

}  // namespace solgemm::internal
