#include "kernels/portable/variants/find.cuh"

namespace solgemm::internal::portable {

const void* bf16_kernel(const Variant& variant) {
  return find_kernel<__nv_bfloat16, WeightFormat::kDense>(variant);
}

}  // namespace solgemm::internal::portable
