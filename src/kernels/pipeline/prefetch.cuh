#pragma once

#include "kernels/pipeline/params.h"
#include "kernels/ptx/memory.cuh"

namespace solgemm::internal {

// A kernel needs about a microsecond to start its first copy. So its first instructions put DRAM to
// work on the lines that the first wave begins with, one to each thread from the second warpgroup
// on. L2 is coherent, so this is safe even while the kernel before is writing them.
template <typename Scheduler, int kCount>
__device__ void prefetch_first_lines(const FirstLines (&all)[kCount], const Pipeline& pipeline) {
  const uint32_t warpgroup = threadIdx.x / kWarpgroupThreads;
  if (warpgroup == 0) return;
  const uint32_t in_grid = ((warpgroup - 1) * gridDim.x) + blockIdx.x;
  const uint32_t thread = (in_grid * kWarpgroupThreads) + (threadIdx.x % kWarpgroupThreads);
  const uint32_t first_box = Scheduler::split() * pipeline.boxes;
#pragma unroll
  for (const FirstLines& lines : all) {
    const uint32_t place = thread >> lines.boxes_log2;
    const uint32_t box = first_box + thread - (place << lines.boxes_log2);
    if (place < lines.count && (!Scheduler::kSplitK || box < pipeline.whole_boxes)) {
      ptx::prefetch_line(static_cast<const uint8_t*>(lines.data) + (place * lines.stride) +
                         (box * lines.box_stride));
    }
  }
}

}  // namespace solgemm::internal
