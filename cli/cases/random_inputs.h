// Each input element is a function of its index, so any thread on either back end can make it.
#pragma once

#include <cmath>
#include <cstdint>

#include "cases/case.h"
#include "common/sampling.h"
#include "host_device.h"

namespace solgemm::cli {

// With the 0.01% that normal values have by themselves, these make a trained model's 0.03%.
inline constexpr common::Exceptions kTrainedExceptions{.scattered = 0x1p-13F, .bunched = 0.05F};

struct NormalSequence {
  uint64_t seed = 0;
  float deviation = 1;
  int64_t row_length = 1;
  common::Exceptions zeros{};

  // Box and Muller's transform takes the top and bottom 24 bits, which leaves the middle 16.
  SOLGEMM_HOST_DEVICE float operator()(uint64_t index) const {
    const uint64_t bits = common::scramble((seed << 40) + index + 1);
    if (zeros.bunched > 0 && zeros.include(index / row_length, index % row_length, bits >> 24)) {
      return 0;
    }
    constexpr float kFullTurn = 6.2831853F;
    const float radial = static_cast<float>(static_cast<int32_t>(bits >> 40) + 1) * 0x1p-24F;
    const float turn = static_cast<float>(static_cast<int32_t>(bits & 0xffffff)) * 0x1p-24F;
    return deviation * sqrtf(-2 * logf(radial)) * cosf(kFullTurn * turn);
  }
};

inline constexpr NormalSequence kTokenValues{.seed = 1};
inline constexpr NormalSequence kBiasValues{.seed = 2};

// Standard normal, as in the official problem. Gated weights are scaled as a real layer's are,
// since the product of two such sums would overflow fp16.
inline NormalSequence weight_values(const Case& problem, uint64_t variant = 0) {
  return {.seed = 3 + variant,
          .deviation = problem.gated() ? 1 / std::sqrt(static_cast<float>(problem.k)) : 1,
          .row_length = problem.k,
          .zeros = problem.exceptions};
}

}  // namespace solgemm::cli
