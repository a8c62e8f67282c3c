#pragma once

#include "kernels/experts/schedule.h"
#include "kernels/ptx/memory.cuh"
#include "plan/geometry.h"

namespace solgemm::internal::experts {

// By so many threads.
__device__ inline void prefetch_piece(const WeightsAhead& ahead, int expert, uint32_t piece,
                                      uint32_t thread, uint32_t threads) {
  const uint8_t* data = ahead.data + (expert * ahead.expert_bytes);
  const uint32_t first = ahead.first_line + (piece * ahead.piece_lines);
#pragma unroll 1
  for (uint32_t line = first + thread; line < first + ahead.piece_lines; line += threads) {
    ptx::prefetch_line(data +
                       (uint64_t{line < ahead.lines ? line : line - ahead.lines} * kLineBytes));
  }
}

}  // namespace solgemm::internal::experts
