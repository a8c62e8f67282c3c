#include "kernels/portable/variants/find.cuh"

namespace solgemm::internal::portable {

const void* packed_kernel(const Variant& variant) {
  return find_kernel<__nv_bfloat16, WeightFormat::kPacked>(variant);
}

}  // namespace solgemm::internal::portable
