// For the arithmetic that the CPU back end and the kernels share.
#pragma once

#ifdef __CUDACC__
#define SOLGEMM_HOST_DEVICE __host__ __device__
#define SOLGEMM_INLINE __forceinline__
#else
#define SOLGEMM_HOST_DEVICE
#define SOLGEMM_INLINE inline
#endif

#ifdef __CUDA_ARCH__
#define SOLGEMM_UNROLL _Pragma("unroll")
#else
#define SOLGEMM_UNROLL
#endif
