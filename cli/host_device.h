#pragma once

// Marks arithmetic that the CPU's and the GPU's checks share.
#ifdef __CUDACC__
#define SOLGEMM_HOST_DEVICE __host__ __device__
#else
#define SOLGEMM_HOST_DEVICE
#endif
