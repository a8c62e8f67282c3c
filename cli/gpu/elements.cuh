// The tool's kernels take the element type at run time, which keeps each to one instance.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>

#include "solgemm/solgemm.h"

namespace solgemm::cli {

inline constexpr int kBlockThreads = 256;

__device__ inline float decode(uint16_t bits, solgemm_dtype dtype) {
  return dtype == SOLGEMM_F16 ? __half2float(__ushort_as_half(bits))
                              : __bfloat162float(__ushort_as_bfloat16(bits));
}

__device__ inline uint16_t encode(float value, solgemm_dtype dtype) {
  return dtype == SOLGEMM_F16 ? __half_as_ushort(__float2half_rn(value))
                              : __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

__device__ inline int64_t thread_index() {
  return (int64_t{blockIdx.x} * blockDim.x) + threadIdx.x;
}
__device__ inline int64_t thread_count() { return int64_t{gridDim.x} * blockDim.x; }

// For a kernel that strides over `count` items.
inline unsigned blocks_for(int64_t count, int64_t most_blocks = 1 << 16) {
  return std::clamp<int64_t>((count + kBlockThreads - 1) / kBlockThreads, 1, most_blocks);
}

}  // namespace solgemm::cli
