// Conversions and special functions. `Element` is __half or __nv_bfloat16.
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
__device__ inline uint32_t round_pair(float low, float high) {
  uint32_t pair = 0;
  if constexpr (kIsBf16<Element>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

namespace ptx {

__device__ inline float approximate_exp2(float x) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

__device__ inline float approximate_reciprocal(float x) {
  float reciprocal = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

}  // namespace ptx

// Predicated, since a branch around each of a thread's accumulators would triple the time to
// compile. NOLINTNEXTLINE(readability-non-const-parameter): the asm writes it
__device__ inline void store_if(bool wanted, float* target, float value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f32 [%1], %2; }" ::"r"(int{wanted}),
      "l"(target), "f"(value));
}

template <typename Element>
__device__ void store_if(bool wanted, Element* target, float value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(int{wanted}),
      "l"(target), "h"(static_cast<uint16_t>(round_pair<Element>(value, 0))));
}

}  // namespace solgemm::internal
