#include "kernels/hopper/variants/lookup.cuh"

SOLGEMM_INSTANTIATE_KERNELS(SOLGEMM_BF16, kPacked, false, kAll);
