#pragma once

#include "kernels/portable/kernel.cuh"
#include "kernels/portable/variants.h"

namespace solgemm::internal::portable {

template <typename Element, WeightFormat kFormat, int kIndex = 0>
const void* find_kernel([[maybe_unused]] const Variant& variant) {
  if constexpr (kIndex == kVariants.size()) {
    return nullptr;
  } else {
    if constexpr (kVariants[kIndex].format == kFormat) {
      if (variant == kVariants[kIndex]) {
        return reinterpret_cast<const void*>(portable_gemm<Element, kIndex>);
      }
    }
    return find_kernel<Element, kFormat, kIndex + 1>(variant);
  }
}

}  // namespace solgemm::internal::portable
