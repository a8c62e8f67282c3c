#include "kernels/hopper/variants/lookup.cuh"

SOLGEMM_INSTANTIATE_KERNELS(SOLGEMM_F16, kDense, false, kAll);
