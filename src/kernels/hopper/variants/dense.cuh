#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/variants.h"

namespace solgemm::internal::hopper {

template <typename Element, typename TileForm, Epilogues kSet>
const void* variant_of_width(int width) {
  static constexpr Widths kWidths = widths_of(TileForm::kForm);
  static const auto kernels = []<int... kIndex>(std::integer_sequence<int, kIndex...> /*widths*/) {
    return std::array{
        &gemm_kernel<Element, kWidths.narrowest + (kIndex * kWidths.step), TileForm, kSet>...};
  }(std::make_integer_sequence<int, ((kMaxWidth - kWidths.narrowest) / kWidths.step) + 1>{});
  return reinterpret_cast<const void*>(kernels.at((width - kWidths.narrowest) / kWidths.step));
}

template <solgemm_dtype kDtype, Epilogues kSet>
const void* dense_variant(const Plan& plan) {
  using Element = std::conditional_t<kDtype == SOLGEMM_BF16, __nv_bfloat16, __half>;
  return with_form(plan.tile.form, [&](auto form) {
    return variant_of_width<Element, decltype(form), kSet>(mma_width(plan));
  });
}

}  // namespace solgemm::internal::hopper
