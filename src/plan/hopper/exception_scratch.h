// The shared memory of packed weights' exceptions: each exception warp's queues, then the XOR masks
// of each stage of tokens.
#pragma once

#include "plan/geometry.h"

namespace solgemm::internal {

inline constexpr int kExceptionWarps = 2;
inline constexpr int kSlotBytes = kWarpThreads * sizeof(uint32_t);  // a word for each lane

// Tiles with longer stages go along K faster, and have room to spare.
SOLGEMM_HOST_DEVICE constexpr int queue_slots(int stage_boxes) {
  return stage_boxes == 1 ? 16 : 32;
}

// Two queues of exceptions, then the start and the end of a list.
SOLGEMM_HOST_DEVICE constexpr int queue_bytes(int slots) { return ((2 * slots) + 2) * kSlotBytes; }

SOLGEMM_HOST_DEVICE constexpr int masks_offset(int stage_boxes) {
  return kExceptionWarps * queue_bytes(queue_slots(stage_boxes));
}

}  // namespace solgemm::internal
