// The arithmetic that every GPU kernel's epilogue shares. `Element` is __half or __nv_bfloat16.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace solgemm::internal {

template <typename Element>
inline constexpr bool kIsBf16 = std::is_same_v<Element, __nv_bfloat16>;

__device__ inline float to_float(__half value) { return __half2float(value); }
__device__ inline float to_float(__nv_bfloat16 value) { return __bfloat162float(value); }

// Rounds two values to nearest; `low` lands at the lower address.
template <typename Element>
__device__ inline uint32_t pack(float low, float high) {
  uint32_t pair = 0;
  if constexpr (kIsBf16<Element>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// silu(gate) * up, in instructions that no compiler flag changes, so every build has the same bits.
__device__ inline float swiglu(float gate, float up) {
  constexpr float kLog2E = 1.44269504088896341F;
  float decay = 0;
  float sigmoid = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(decay) : "f"(__fmul_rn(gate, -kLog2E)));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(__fadd_rn(1.0F, decay)));
  return __fmul_rn(__fmul_rn(gate, sigmoid), up);
}

}  // namespace solgemm::internal
