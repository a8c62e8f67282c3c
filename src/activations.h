// The gates' activations, for every back end. A new one needs a struct and a case here, and a name
// in solgemm_epilogue.
#pragma once

#include <cmath>
#include <cstdint>

#include "host_device.h"
#include "solgemm/solgemm.h"

namespace solgemm::internal {

// On a GPU these are instructions that no compiler flag changes, so every build has the same bits.
namespace arithmetic {
#ifdef __CUDA_ARCH__

__device__ inline float add(float x, float y) { return __fadd_rn(x, y); }
__device__ inline float multiply(float x, float y) { return __fmul_rn(x, y); }

__device__ inline float power_of_two(float x) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

__device__ inline float times_sigmoid(float x, float argument) {
  constexpr float kLog2E = 1.44269504088896341F;
  const float divisor = add(1.0F, power_of_two(multiply(argument, -kLog2E)));
  float sigmoid = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(divisor));
  return multiply(x, sigmoid);
}

#else

inline float add(float x, float y) { return x + y; }
inline float multiply(float x, float y) { return x * y; }
inline float power_of_two(float x) { return std::exp2(x); }
inline float times_sigmoid(float x, float argument) { return x / (1 + std::exp(-argument)); }

#endif
}  // namespace arithmetic

struct Silu {
  SOLGEMM_HOST_DEVICE static float of(float x) { return arithmetic::times_sigmoid(x, x); }
};

// Calls `use` with the activation of a solgemm_epilogue. Returns false if it has none.
template <typename Use>
SOLGEMM_HOST_DEVICE constexpr bool with_activation(int32_t epilogue, const Use& use) {
  if (epilogue == SOLGEMM_SWIGLU) {
    use(Silu{});
  } else {
    return false;
  }
  return true;
}

}  // namespace solgemm::internal
