// The shared memory of packed weights' exceptions: each mender's walk, then the flips of each stage
// of tokens. Flips are a nibble for each weight, zero but for the exceptions'.
#pragma once

#include "plan/geometry.h"

namespace solgemm::internal {

inline constexpr int kMenderWarps = 2;
inline constexpr int kSlotBytes = kWarpThreads * sizeof(uint32_t);  // a word for each lane
inline constexpr int kFlipBytes = kWarpThreads * kVectorBytes;      // of 16 rows by a box

// Tiles with longer stages go along K faster, and have room to spare.
SOLGEMM_HOST_DEVICE constexpr int queue_slots(int stage_boxes) {
  return stage_boxes == 1 ? 16 : 32;
}

// Two queues of exceptions, then the start and the end of a list.
SOLGEMM_HOST_DEVICE constexpr int walk_bytes(int slots) { return ((2 * slots) + 2) * kSlotBytes; }

SOLGEMM_HOST_DEVICE constexpr int flips_offset(int stage_boxes) {
  return kMenderWarps * walk_bytes(queue_slots(stage_boxes));
}

// Within a box, for a word of the nibbles of one half of a decoder's rows. A lane's four words are
// one vector.
SOLGEMM_HOST_DEVICE constexpr uint32_t flip_word_offset(uint32_t half_slot, uint32_t word) {
  return (half_slot / 2 * kFlipBytes) + (word / 2 * kVectorBytes) + (half_slot % 2 * 8) +
         (word % 2 * 4);
}

}  // namespace solgemm::internal
