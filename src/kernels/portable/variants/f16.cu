#include "kernels/portable/variants/find.cuh"

namespace solgemm::internal::portable {

const void* f16_kernel(const Variant& variant) {
  return find_kernel<__half, WeightFormat::kDense>(variant);
}

}  // namespace solgemm::internal::portable
