#pragma once

#include "kernels/tiled/params.h"
#include "kernels/tiled/ptx.cuh"

namespace solgemm::internal {

// A kernel needs about a microsecond to start its first copy. So its first instructions put DRAM to
// work on the lines that the first wave begins with, one to each thread from the second warpgroup
// on. L2 is coherent, so this is safe even while the kernel before is writing them.
__device__ inline void prefetch_first_lines(const FirstLines& first) {
  const uint32_t warpgroup = threadIdx.x / kWarpgroupThreads;
  if (warpgroup == 0) return;
  const uint32_t in_grid = ((warpgroup - 1) * gridDim.x) + blockIdx.x;
  const uint32_t thread = (in_grid * kWarpgroupThreads) + (threadIdx.x % kWarpgroupThreads);
  const uint32_t row = thread >> first.lines_log2;
  const uint32_t k = (thread - (row << first.lines_log2)) * kBoxK;
#pragma unroll
  for (const FirstRows& rows : first.matrices) {
    if (row < rows.count) {
      ptx::prefetch_line(static_cast<const uint16_t*>(rows.matrix.data) +
                         (row * rows.matrix.stride) + k);
    }
  }
}

}  // namespace solgemm::internal
