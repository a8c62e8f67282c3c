#include "kernels/hopper/variants/packed.cuh"

namespace solgemm::internal::hopper {

template const void* packed_variant<Epilogues::kUsual>(const Plan& plan);

}  // namespace solgemm::internal::hopper
