// Words in registers.
#pragma once

#include <cstdint>

namespace solgemm::internal::ptx {

// In one instruction. From C++ the compiler makes two, with a constant for each.
__device__ inline uint32_t select_bits(uint32_t choice, uint32_t where_set, uint32_t elsewhere) {
  uint32_t bits = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(bits) : "r"(choice), "r"(where_set), "r"(elsewhere));
  return bits;
}

// Whatever a register holds, for no instruction at all.
__device__ inline uint32_t any_bits() {
  uint32_t bits;  // NOLINT(cppcoreguidelines-init-variables)
  asm volatile("" : "=r"(bits));
  return bits;
}

}  // namespace solgemm::internal::ptx
