#pragma once

#include <array>
#include <utility>

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/variants.h"

namespace solgemm::internal::hopper {

template <typename Element>
const void* variant(const Plan& plan) {
  static const auto kernels = []<int... kIndex>(std::integer_sequence<int, kIndex...> /*widths*/) {
    return std::array{&gemm_kernel<Element, (kIndex + 1) * kTokenStep>...};
  }(std::make_integer_sequence<int, kMaxTileTokens / kTokenStep>{});
  return reinterpret_cast<const void*>(kernels.at((plan.tile_tokens / kTokenStep) - 1));
}

}  // namespace solgemm::internal::hopper
