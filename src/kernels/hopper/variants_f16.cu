#include "kernels/hopper/variants.cuh"

namespace solgemm::internal::hopper {

const void* f16_variant(const Plan& plan) { return variant<__half>(plan); }

}  // namespace solgemm::internal::hopper
