// How every kernel decodes packed weights without a branch. Exceptions are first scattered into XOR
// masks in shared memory: a nibble for each weight of a stage, zero but for the exceptions'.
#pragma once

#include <cuda_runtime.h>

#include "formats/packed/layout.h"
#include "plan/geometry.h"

namespace solgemm::internal {

// Within a box's masks, for a word of the nibbles of a group of 8 rows. The four words that a lane
// needs for 16 rows are one vector.
__device__ constexpr uint32_t mask_word_offset(uint32_t group, uint32_t word) {
  return (group / 2 * packed::kMaskBytes) + (word / 2 * kVectorBytes) + (group % 2 * 8) +
         (word % 2 * 4);
}

// What an exception sets in its word.
__device__ inline uint32_t mask_bits(packed::Exception exception) {
  return __funnelshift_l(exception.xor_bits(), exception.xor_bits(), 4 * exception.nibble());
}

// Fills in a lane's two registers of an A fragment, for the upper or lower 8 of its rows.
__device__ __forceinline__ void decode_slice(uint32_t (&fragment)[4], int half, int slice,
                                             uint32_t low, uint32_t nibbles, uint32_t masks,
                                             uint32_t bases) {
  const uint32_t high = packed::high_bytes(nibbles, slice, bases) ^
                        (packed::rotated_for(slice, masks) & ~packed::kNibbleMask);
  fragment[half] = packed::weight_pair(low, high, 0);
  fragment[half + 2] = packed::weight_pair(low, high, 1);
}

}  // namespace solgemm::internal
