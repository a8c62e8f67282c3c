#pragma once

#include <type_traits>

#include "kernels/portable/kernel.cuh"
#include "kernels/portable/launch.h"

namespace solgemm::internal::portable {

template <solgemm_dtype kDtype, WeightFormat kFormat, int kIndex>
const void* kernel_address([[maybe_unused]] const Variant& variant) {
  using Element = std::conditional_t<kDtype == SOLGEMM_BF16, __nv_bfloat16, __half>;
  if constexpr (kIndex == kVariants.size()) {
    return nullptr;
  } else {
    if constexpr (kVariants[kIndex].format == kFormat) {
      if (variant == kVariants[kIndex]) {
        return reinterpret_cast<const void*>(portable_gemm<Element, kIndex>);
      }
    }
    return kernel_address<kDtype, kFormat, kIndex + 1>(variant);
  }
}

#define SOLGEMM_INSTANTIATE_PORTABLE(dtype, format)                                            \
  template const void*                                                                         \
  solgemm::internal::portable::kernel_address<dtype, solgemm::internal::WeightFormat::format>( \
      const solgemm::internal::portable::Variant&)

}  // namespace solgemm::internal::portable
