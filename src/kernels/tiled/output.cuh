// The last step of a 16-bit result: it goes from shared memory to C.
#pragma once

#include "kernels/tiled/schedule.cuh"

namespace solgemm::internal {

// A thread's place in C, and how much of its tile is left from there.
struct OutputCursor {
  uint16_t* destination = nullptr;
  int tokens_left = 0;
  int columns_left = 0;
};

__device__ inline OutputCursor cursor_at(const Output& output, const Tile& tile, int token,
                                         int column) {
  return {static_cast<uint16_t*>(output.data) + (token * output.stride) + column,
          min(output.rows, tile.token + tile.tokens) - token,
          min(output.columns, tile.column + tile.columns) - column};
}

// Writes a vector to each of kCount tokens, kTokenStep apart, as far as the tile reaches.
template <int kCount, int kTokenStep>
__device__ void write_vectors(const Output& output, const OutputCursor& cursor,
                              const uint32_t (&sources)[kCount]) {
  const auto destination = [&](int i) {
    return cursor.destination + (int64_t{i} * kTokenStep * output.stride);
  };
  if (output.aligned && cursor.columns_left >= kVectorElements) {
    uint4 vectors[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = ptx::load_shared_vector(sources[i]);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i * kTokenStep < cursor.tokens_left) {
        ptx::store_global_vector(destination(i), vectors[i]);
      }
    }
    return;
  }
#pragma unroll 1
  for (int column = 0; column < min(cursor.columns_left, kVectorElements); ++column) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint16_t element = ptx::load_shared_element(sources[i] + (2 * column));
      if (i * kTokenStep < cursor.tokens_left) destination(i)[column] = element;
    }
  }
}

}  // namespace solgemm::internal
