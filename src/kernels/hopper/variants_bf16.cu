#include "kernels/hopper/variants.cuh"

namespace solgemm::internal::hopper {

const void* bf16_variant(const Plan& plan) { return variant<__nv_bfloat16>(plan); }

}  // namespace solgemm::internal::hopper
