// How a stage's masks of packed weights lie in shared memory, in every kernel.
//
// Each group of rows that a tile reaches into has a slot. Under a gate the slots alternate, the up
// weight's first. A slot has room for all its mask vectors, and holds those that are in the pool,
// with no gaps. Before all that comes a directory, with an entry for each slot and box.
#pragma once

#include "formats/packed/pool.h"
#include "integers.h"
#include "plan/plan.h"

namespace solgemm::internal {

struct StageMasks {
  static constexpr int kMostSlots = 32;  // a lane fetches each
  static constexpr int kVectorBytes = sizeof(packed::MaskVector);
  // An entry has the unit's bitmap and, above it, the place of its first vector in the stage.
  static constexpr int kEntryBytes = 4;

  int slots;
  int directory_vectors;
  int bytes;

  static constexpr StageMasks of(const TilePlan& tile, int stage_boxes) {
    const int slots = (tile.rows / packed::kUnitRows) + (tile.skewed ? 1 : 0);
    const int directory = ceil_div(slots * stage_boxes * kEntryBytes, kVectorBytes);
    return {slots, directory,
            (directory + (slots * stage_boxes * packed::kUnitVectors)) * kVectorBytes};
  }
};

}  // namespace solgemm::internal
