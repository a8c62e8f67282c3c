#pragma once

#include "kernels/tiled/schedule.cuh"

namespace solgemm::internal {

// TMA must fetch a tensor map before it can fetch anything else. Idle threads put DRAM to work
// meanwhile on the lines that the first stage needs. L2 is coherent, so this is safe even while the
// kernel before is writing them.
__device__ inline void prefetch_first_lines(const TiledParams& params, int thread, int threads) {
  const Tile tile = TileWalk(params.schedule).tile();
  const FirstLines& first = params.first_lines;
  const auto prefetch = [&](const InputMatrix& matrix, int first_row, int rows, int lines_log2) {
#pragma unroll 1
    for (int i = thread; i < rows << lines_log2; i += threads) {
      const int line = i & ((1 << lines_log2) - 1);
      ptx::prefetch_line(static_cast<const uint16_t*>(matrix.data) +
                         ((first_row + (i >> lines_log2)) * matrix.stride) + (line * kBoxK));
    }
  };
  const int columns = min(params.schedule.tile_columns, params.output.columns - tile.column);
  prefetch(first.weights, tile.column, columns, first.lines_log2);
  if (params.output.swiglu) prefetch(first.up_weights, tile.column, columns, first.lines_log2);
  const int tokens = min(tile.tokens, params.output.rows - tile.token);
  prefetch(first.tokens, tile.token, tokens, 0);
}

}  // namespace solgemm::internal
