#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "plan/geometry.h"

namespace solgemm::internal {

// A descriptor's operand so many bytes further on, and there the `slice`th 16 elements of K.
__host__ __device__ constexpr uint64_t moved(uint64_t descriptor, uint32_t bytes, int slice) {
  return descriptor + ((bytes + (slice * 2 * kMmaK)) >> 4);
}

// How wgmma finds a K-major operand with the 128-byte swizzle: the box at `address`, and in it the
// `slice`th 16 elements of K. Blackwell's descriptor adds one bit.
__host__ __device__ constexpr uint64_t operand_descriptor(uint32_t address, uint32_t group_stride,
                                                          int slice) {
  constexpr uint32_t kAddressMask = 0x3FFFF;  // drops the CTA's rank
  constexpr uint32_t kUnusedLeadingOffset = 1U << 16;
  constexpr uint32_t kSwizzle128 = 1U << 30;
  const uint32_t low = ((address & kAddressMask) >> 4) | kUnusedLeadingOffset;
  const uint32_t high = (group_stride >> 4) | kSwizzle128;
  return moved((uint64_t{high} << 32) | low, 0, slice);
}

}  // namespace solgemm::internal
