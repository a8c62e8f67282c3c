#include "kernels/hopper/variants/lookup.cuh"

SOLGEMM_INSTANTIATE_KERNELS(SOLGEMM_F16, kDense, true, kAll);
SOLGEMM_INSTANTIATE_KERNELS(SOLGEMM_BF16, kDense, true, kAll);
SOLGEMM_INSTANTIATE_KERNELS(SOLGEMM_BF16, kPacked, true, kAll);
