#pragma once

#include <array>
#include <utility>

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/variants.h"

namespace solgemm::internal::hopper {

template <typename Element, bool kSwapped>
const void* variant_of_width(int width) {
  static constexpr Widths kWidths = kSwapped ? kSwappedWidths : kPlainWidths;
  static const auto kernels = []<int... kIndex>(std::integer_sequence<int, kIndex...> /*widths*/) {
    return std::array{
        &gemm_kernel<Element, kWidths.narrowest + (kIndex * kWidths.step), kSwapped>...};
  }(std::make_integer_sequence<int, ((kMaxWidth - kWidths.narrowest) / kWidths.step) + 1>{});
  return reinterpret_cast<const void*>(kernels.at((width - kWidths.narrowest) / kWidths.step));
}

template <typename Element>
const void* variant(const Plan& plan) {
  return plan.swapped ? variant_of_width<Element, true>(mma_width(plan))
                      : variant_of_width<Element, false>(mma_width(plan));
}

}  // namespace solgemm::internal::hopper
