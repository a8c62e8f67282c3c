// The sm_80 instructions of the portable kernel. Shared memory goes by 32-bit addresses.
#pragma once

#include <cstdint>

#include "kernels/numbers.cuh"

namespace solgemm::internal::portable {

__device__ inline void copy_async(uint32_t target, const void* source) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
               :
               : "r"(target), "l"(__cvta_generic_to_global(source))
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

template <int kGroupsLeft>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kGroupsLeft) : "memory");
}

__device__ inline void store_shared(uint32_t target, const uint32_t (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "r"(target), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// A warp's 16 rows by 16 of K, as 8 x 8 quarters: rows 0-7 then 8-15, for each half of K.
struct Fragment {
  uint32_t quarter[4];
};

// Lane i gives the address of row i % 16, half i / 16.
__device__ inline Fragment load_fragment(uint32_t source) {
  Fragment fragment;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment.quarter[0]), "=r"(fragment.quarter[1]), "=r"(fragment.quarter[2]),
                 "=r"(fragment.quarter[3])
               : "r"(source)
               : "memory");
  return fragment;
}

// Adds the products of 16 tokens and 8 weight rows, the lower or upper `half` of their fragment.
// Lane i's four sums are of tokens i / 4 and i / 4 + 8, and for each the rows 2 * (i % 4) and the
// next.
template <typename Element>
// NOLINTNEXTLINE(readability-non-const-parameter): the asm writes it
__device__ inline void multiply(float* sums, const Fragment& tokens, const Fragment& weights,
                                int half) {
#define SOLGEMM_MMA(type)                                                                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                    \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])              \
               : "r"(tokens.quarter[0]), "r"(tokens.quarter[1]), "r"(tokens.quarter[2]), \
                 "r"(tokens.quarter[3]), "r"(weights.quarter[half]),                     \
                 "r"(weights.quarter[half + 2]))
  if constexpr (kIsBf16<Element>) {
    SOLGEMM_MMA("bf16");
  } else {
    SOLGEMM_MMA("f16");
  }
#undef SOLGEMM_MMA
}

}  // namespace solgemm::internal::portable
