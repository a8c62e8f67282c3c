// mma.sync, and the instructions that move its fragments.
#pragma once

#include <cstdint>

#include "kernels/ptx/numbers.cuh"

namespace solgemm::internal::ptx {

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

// Of 8 x 8 elements, of which lane i has two in row i / 4.
__device__ inline uint32_t transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Adds the products of 16 weight rows and 8 tokens, the lower or upper `half` of their fragment.
// Lane i's four accumulators are of rows i / 4 and i / 4 + 8, and for each the tokens 2 * (i % 4)
// and the next.
template <typename Element>
// NOLINTNEXTLINE(readability-non-const-parameter): the asm writes it
__device__ inline void mma(float* accum, const Fragment& weights, const Fragment& tokens,
                           int half) {
#define SOLGEMM_MMA(type)                                                                   \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                       \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
               : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])             \
               : "r"(weights.quarter[0]), "r"(weights.quarter[1]), "r"(weights.quarter[2]), \
                 "r"(weights.quarter[3]), "r"(tokens.quarter[half]),                        \
                 "r"(tokens.quarter[half + 2]))
  if constexpr (kIsBf16<Element>) {
    SOLGEMM_MMA("bf16");
  } else {
    SOLGEMM_MMA("f16");
  }
#undef SOLGEMM_MMA
}

}  // namespace solgemm::internal::ptx
