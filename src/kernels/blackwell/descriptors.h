// What tcgen05.mma is told about its operands and its shape.
#pragma once

#include "kernels/pipeline/descriptor.h"

namespace solgemm::internal::blackwell {

__host__ __device__ constexpr uint64_t shared_descriptor(uint32_t address, uint32_t group_stride) {
  constexpr uint64_t kVersion = uint64_t{1} << 46;
  return operand_descriptor(address, group_stride, 0) | kVersion;
}

// The same operand further along K. Within shared memory, the address field cannot overflow.
__host__ __device__ constexpr uint64_t advanced(uint64_t descriptor, uint32_t bytes) {
  return (descriptor >> 32 << 32) | (static_cast<uint32_t>(descriptor) + (bytes >> 4));
}

// fp32 accumulators of two K-major operands. In a pair, `m` and `n` are those of both CTAs.
__host__ __device__ constexpr uint32_t instruction_descriptor(bool bf16, uint32_t m, uint32_t n) {
  constexpr uint32_t kAccumInF32 = 1U << 4;
  constexpr uint32_t kOperandsInBf16 = (1U << 7) | (1U << 10);
  return kAccumInF32 | (bf16 ? kOperandsInBf16 : 0) | ((n / 8) << 17) | ((m / 16) << 24);
}

}  // namespace solgemm::internal::blackwell
