// What becomes of the fp32 sums, and the one function that does it on every back end.
#pragma once

#include <cstdint>

#include "activations.h"
#include "host_device.h"
#include "solgemm/solgemm.h"

namespace solgemm::internal {

struct Epilogue {
  solgemm_epilogue gate = SOLGEMM_LINEAR;  // otherwise C = activation(gate) * up
  bool f32_output = false;
  const void* bias = nullptr;  // null, or a value for each weight row, the gate's first

  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr bool gated() const { return gate != SOLGEMM_LINEAR; }

  // The weight rows behind each column of C.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int rows_per_column() const {
    return gated() ? 2 : 1;
  }
};

}  // namespace solgemm::internal
