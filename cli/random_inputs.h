// Each input element is a function of its index, so any thread on either back end can make it.
#pragma once

#include <cmath>
#include <cstdint>

#include "case.h"
#include "host_device.h"

namespace solgemm::cli {

struct NormalSequence {
  uint64_t seed = 0;
  float deviation = 1;

  // SplitMix64, then Box and Muller's transform.
  SOLGEMM_HOST_DEVICE float operator()(uint64_t index) const {
    uint64_t bits = ((seed << 40) + index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    bits ^= bits >> 31;
    constexpr float kFullTurn = 6.2831853F;
    const float radial = static_cast<float>(static_cast<int32_t>(bits >> 40) + 1) * 0x1p-24F;
    const float turn = static_cast<float>(static_cast<int32_t>(bits & 0xffffff)) * 0x1p-24F;
    return deviation * sqrtf(-2 * logf(radial)) * cosf(kFullTurn * turn);
  }
};

inline constexpr NormalSequence kTokenValues{.seed = 1};
inline constexpr NormalSequence kBiasValues{.seed = 2};

// Standard normal, as in the official problem. For SwiGLU they are scaled as a real layer's are,
// since the product of two such sums would overflow fp16.
inline NormalSequence weight_values(const Case& problem, uint64_t variant = 0) {
  const bool scaled = problem.epilogue == Epilogue::kSwiglu;
  return {.seed = 3 + variant,
          .deviation = scaled ? 1 / std::sqrt(static_cast<float>(problem.k)) : 1};
}

}  // namespace solgemm::cli
