#include "kernels/hopper/variants/lookup.cuh"

SOLGEMM_INSTANTIATE_KERNELS(SOLGEMM_BF16, kDense, true, kUsual);
SOLGEMM_INSTANTIATE_KERNELS(SOLGEMM_BF16, kPacked, true, kUsual);
