// The gates' activations, for every back end. A new one needs a struct and a case here, and a name
// in solgemm_epilogue.
#pragma once

#include <cmath>
#include <cstdint>

#include "host_device.h"
#include "solgemm/solgemm.h"
#ifdef __CUDA_ARCH__
#include "kernels/ptx/numbers.cuh"
#endif

namespace solgemm::internal {

// On a GPU these are instructions that no compiler flag changes, so every build has the same bits.
namespace arithmetic {
#ifdef __CUDA_ARCH__

__device__ inline float add(float x, float y) { return __fadd_rn(x, y); }
__device__ inline float multiply(float x, float y) { return __fmul_rn(x, y); }

__device__ inline float power_of_two(float x) { return ptx::approximate_exp2(x); }

__device__ inline float times_sigmoid(float x, float argument) {
  constexpr float kLog2E = 1.44269504088896341F;
  const float divisor = add(1.0F, power_of_two(multiply(argument, -kLog2E)));
  return multiply(x, ptx::approximate_reciprocal(divisor));
}

#else

inline float add(float x, float y) { return x + y; }
inline float multiply(float x, float y) { return x * y; }
inline float power_of_two(float x) { return std::exp2(x); }
inline float times_sigmoid(float x, float argument) { return x / (1 + std::exp(-argument)); }

#endif
// From the highest term down. A loop over an array of them may stay a loop, in local memory.
template <typename... Terms>
SOLGEMM_HOST_DEVICE SOLGEMM_INLINE float polynomial(float x, float sum, Terms... lower_terms) {
  ((sum = fmaf(sum, x, lower_terms)), ...);
  return sum;
}

}  // namespace arithmetic

struct Silu {
  SOLGEMM_HOST_DEVICE static float of(float x) { return arithmetic::times_sigmoid(x, x); }
};

// x times the normal distribution function, whose tail is 2 to a polynomial in |x|. That costs a
// tile no more than Silu does. The fit is within 1e-7 of the tail, and falls to zero with it.
struct Gelu {
  SOLGEMM_HOST_DEVICE static float of(float x) {
    const float exponent = arithmetic::polynomial(
        fabsf(x), -9.94675474e-07F, 1.7123195e-05F, -8.17020191e-05F, -3.79621779e-04F,
        7.3583289e-03F, -5.26781604e-02F, -4.59157765e-01F, -1.1511097F, -1.0F);
    const float tail = arithmetic::power_of_two(exponent);
    return arithmetic::multiply(x, x > 0 ? arithmetic::add(1.0F, -tail) : tail);
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision for negative x.
struct GeluTanh {
  SOLGEMM_HOST_DEVICE static float of(float x) {
    constexpr float kLinear = 1.5957691216057308F;  // 2 * sqrt(2 / pi)
    constexpr float kCubic = 0.07135481627260025F;  // 0.044715 times that
    const float factor = fmaf(arithmetic::multiply(x, x), kCubic, kLinear);
    return arithmetic::times_sigmoid(x, arithmetic::multiply(x, factor));
  }
};

// For experts with no gate. It keeps a NaN, as PyTorch's does.
struct SquaredRelu {
  SOLGEMM_HOST_DEVICE static float of(float x) { return x <= 0 ? 0 : arithmetic::multiply(x, x); }
};

// Calls `use` with the activation of a solgemm_epilogue. Returns false if it has none.
template <typename Use>
SOLGEMM_HOST_DEVICE constexpr bool with_activation(int32_t epilogue, const Use& use) {
  if (epilogue == SOLGEMM_SWIGLU) {
    use(Silu{});
  } else if (epilogue == SOLGEMM_GEGLU) {
    use(Gelu{});
  } else if (epilogue == SOLGEMM_GEGLU_TANH) {
    use(GeluTanh{});
  } else {
    return false;
  }
  return true;
}

}  // namespace solgemm::internal
