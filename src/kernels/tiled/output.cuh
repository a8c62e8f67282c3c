// The last step of a 16-bit result: it goes from shared memory to C.
#pragma once

#include "kernels/tiled/schedule.cuh"

namespace solgemm::internal {

// C, or one of the preactivations.
struct Target {
  uint16_t* data;
  int64_t stride;
  bool aligned;

  __device__ static Target c_of(const Output& output) {
    return {static_cast<uint16_t*>(output.data), output.stride, output.aligned};
  }

  // The one that the first or second 8 of a gated tile's 16 rows belong to.
  __device__ static Target preactivations_of(const Output& output, bool second) {
    const Epilogue& epilogue = output.epilogue;
    return {second == output.up_first ? epilogue.gate_sums : epilogue.up_sums, epilogue.sums_stride,
            output.sums_aligned};
  }
};

// A thread's place in a target, and how much of its tile is left from there.
struct OutputCursor {
  uint16_t* destination = nullptr;
  int tokens_left = 0;
  int columns_left = 0;
};

__device__ inline OutputCursor cursor_at(const Output& output, const Target& target,
                                         const Tile& tile, int token, int column) {
  return {target.data + (token * target.stride) + column,
          min(output.rows, tile.token + tile.tokens) - token,
          min(output.columns, tile.column + tile.columns) - column};
}

// Writes a vector to each of kCount tokens, kTokenStep apart, as far as the tile reaches.
template <int kCount, int kTokenStep>
__device__ void write_vectors(const Target& target, const OutputCursor& cursor,
                              const uint32_t (&sources)[kCount]) {
  const auto destination = [&](int i) {
    return cursor.destination + (int64_t{i} * kTokenStep * target.stride);
  };
  if (target.aligned && cursor.columns_left >= kVectorElements) {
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
