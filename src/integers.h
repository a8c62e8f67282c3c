#pragma once

#include "host_device.h"

namespace solgemm::internal {

template <typename Integer>
SOLGEMM_HOST_DEVICE constexpr Integer ceil_div(Integer value, Integer divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename Integer>
SOLGEMM_HOST_DEVICE constexpr Integer round_up(Integer value, Integer step) {
  return ceil_div(value, step) * step;
}

}  // namespace solgemm::internal
