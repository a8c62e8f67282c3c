#include "kernels/portable/variants/lookup.cuh"

SOLGEMM_INSTANTIATE_PORTABLE(SOLGEMM_F16, kDense);
