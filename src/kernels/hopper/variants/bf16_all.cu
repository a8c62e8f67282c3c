#include "kernels/hopper/variants/dense.cuh"

namespace solgemm::internal::hopper {

template const void* dense_variant<SOLGEMM_BF16, Epilogues::kAll>(const Plan& plan);

}  // namespace solgemm::internal::hopper
