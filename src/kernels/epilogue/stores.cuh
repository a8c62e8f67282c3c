// The last step of a 16-bit result: it goes from shared memory to C.
#pragma once

#include "kernels/epilogue/output.h"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/schedule/tile.h"
#include "plan/geometry.h"

namespace solgemm::internal {

// C, or one of the preactivations.
struct Target {
  uint16_t* data;
  int64_t stride;
  int alignment;
  bool in_lines;  // 8 neighbouring lanes have the 8 vectors of a line

  template <typename Output>
  __device__ static Target c_of(const Output& output) {
    return {static_cast<uint16_t*>(output.data), output.stride, output.alignment, true};
  }

  // The one that the first or second 8 of a gated tile's 16 rows belong to.
  template <typename Output>
  __device__ static Target preactivations_of(const Output& output, bool second) {
    const Epilogue& epilogue = output.epilogue;
    return {second == output.up_first ? epilogue.gate_preactivations : epilogue.up_preactivations,
            epilogue.preactivation_stride, output.preactivation_alignment, false};
  }
};

// A thread's place in a target, and how much of its tile is left from there.
template <typename Output>
struct OutputCursor {
  Output::template Cursor<uint16_t> destination{};
  int tokens_left = 0;
  int columns_left = 0;
};

template <typename Output>
__device__ OutputCursor<Output> cursor_at(const Output& output, const Target& target,
                                          const Tile& tile, int token, int column) {
  return {output.row_map.at(target.data, target.stride, token, column),
          min(output.rows, tile.token + tile.tokens) - token,
          min(output.columns, tile.column + tile.columns) - column};
}

// Writes a vector to each of kCount tokens, kTokenStep apart, as far as the tile reaches.
// `kWholeVectors` promises in_whole_vectors(), and leaves out the code for all else.
template <int kCount, int kTokenStep, bool kWholeVectors, typename Output>
__device__ void write_vectors(const Target& target, const OutputCursor<Output>& cursor,
                              const uint32_t (&sources)[kCount]) {
  const auto destination = [&](int i) {
    return cursor.destination.address(int64_t{i} * kTokenStep, target.stride);
  };
  const bool whole = cursor.columns_left >= kVectorElements;
  if (kWholeVectors || (target.alignment == kVectorBytes && whole)) {
    uint4 vectors[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = ptx::load_shared_vector(sources[i]);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (whole && i * kTokenStep < cursor.tokens_left) {
        ptx::store_global_vector(destination(i), vectors[i]);
      }
    }
    return;
  }
  // In smaller pieces. The lanes of a line deal them out in turn, so that sectors are written
  // whole.
  constexpr int kSwizzles = ceil_div(kGroupRows, kTokenStep);
  const bool aligned = target.alignment == kVectorBytes;
  const int lanes = target.in_lines && !aligned ? kLineBytes / kVectorBytes : 1;
  const int piece = aligned ? 2 : target.alignment;
  const int own = ptx::lane() & (lanes - 1);
  const int end = min((lanes - own) * kVectorElements, cursor.columns_left);
#pragma unroll 1
  for (int column = own * ((piece / 2) - kVectorElements); column < end;
       column += lanes * piece / 2) {
    // From the lane's own vector, in a swizzled line.
    const uint32_t move = (own * kVectorBytes) ^ ((own * kVectorBytes) + (2 * column));
    auto target_piece = cursor.destination;
    target_piece.skip_columns(column);
#pragma unroll
    for (int i = 0; i < kCount; ++i, target_piece.skip_tokens(kTokenStep, target.stride)) {
      const uint32_t alike = sources[i % kSwizzles];  // so that no other needs a register
      ptx::copy_to_global(target_piece.address(0, target.stride),
                          (alike ^ move) + (sources[i] - alike),
                          i * kTokenStep < cursor.tokens_left ? piece : 0);
    }
  }
}

}  // namespace solgemm::internal
