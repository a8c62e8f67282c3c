// From fp32 sums to C. Sums come in patches of 16 weight rows by 16 tokens, spread over a warp as
// wgmma leaves them: lane l has rows l / 4 and l / 4 + 8 of tokens 2 * (l % 4) + {0, 1, 8, 9}.
#pragma once

#include "kernels/numbers.cuh"
#include "kernels/tiled/output.cuh"
#include "kernels/tiled/ring.cuh"
#include "kernels/tiled/schedule.cuh"

namespace solgemm::internal {

inline constexpr int kPatchRows = 16;
inline constexpr int kPatchTokens = 16;

// The bias of a lane's two weight rows.
struct RowBias {
  float first = 0;
  float second = 0;
};

// The bias of a tile's weight row; 0 where there is none. Never -0, so that adding it gives a zero
// the same sign however far a plan has padded K.
template <typename Element>
__device__ float bias_of_row(const Output& output, const Tile& tile, uint32_t row) {
  const uint32_t in_tile =
      output.swiglu ? (row / kPatchRows * kGroupRows) + (row % kGroupRows) : row;
  const int column = tile.column + static_cast<int>(in_tile);
  if (column >= output.columns) return 0;
  const bool up = output.swiglu && (row / kGroupRows % 2 == 0) == output.up_first;
  const auto* bias = static_cast<const Element*>(output.bias) + (up ? output.columns : 0);
  return __fadd_rn(to_float(bias[column]), 0.0F);
}

// `row` is the patch's first weight row within the tile.
template <typename Element>
__device__ RowBias load_row_bias(const Output& output, const Tile& tile, int row) {
  if (output.bias == nullptr) return {};
  const uint32_t own_row = row + (ptx::lane() / 4);
  return {bias_of_row<Element>(output, tile, own_row),
          bias_of_row<Element>(output, tile, own_row + kGroupRows)};
}

// Two neighbouring results of SwiGLU, from the sums of the two 8-row groups in the tile's order.
template <typename Element>
__device__ uint32_t pack_swiglu(const float2& first, const float2& second, bool up_first) {
  const float2 gate = up_first ? second : first;
  const float2 up = up_first ? first : second;
  return pack<Element>(swiglu(gate.x, up.x), swiglu(gate.y, up.y));
}

// Half a patch: four sums, of two tokens in the first row and then in the second.
template <typename Element, bool kSwiglu>
__device__ uint2 finish_sums(const float* sums, const RowBias& bias, bool up_first) {
  const float2 first{__fadd_rn(sums[0], bias.first), __fadd_rn(sums[1], bias.first)};
  const float2 second{__fadd_rn(sums[2], bias.second), __fadd_rn(sums[3], bias.second)};
  if constexpr (kSwiglu) {
    return {pack_swiglu<Element>(first, second, up_first), 0};
  } else {
    return {pack<Element>(first.x, first.y), pack<Element>(second.x, second.y)};
  }
}

// Turns a warpgroup's finished patches round in shared memory and writes them to C in whole lines,
// a chunk of kRows weight rows at a time. Each warp stages two patches of every chunk.
template <int kRows>
class ChunkWriter {
 public:
  static constexpr int kTokens = kChunkBytes / (2 * kRows);

  // `warp` counts those that store. Its patches start at `row` of the chunk's rows.
  __device__ ChunkWriter(const TiledParams& params, int warp, uint32_t row)
      : params_(params), warpgroup_(warp / kWarpgroupWarps) {
    const uint32_t buffer = shared_base() + params.shared.chunks + (warpgroup_ * 2 * kChunkBytes);
    const uint32_t lane = ptx::lane();
    const uint32_t second_row = lane / 8 % 2;
    // SwiGLU has no second row: that half goes to columns that are never written.
    const uint32_t vector = params.output.swiglu
                                ? (row / kPatchRows) + (second_row * kRowVectors / 2)
                                : (row / kGroupRows) + second_row;
    patch_ = buffer + offset((lane / 16 * 8) + (lane % 8), vector);
    source_ = buffer + offset(own_token(), own_vector());
  }

  // The warpgroup's weight rows start at `first_row` of the tile.
  __device__ void begin(const Tile& tile, int first_row) {
    const Output& output = params_.output;
    const int group_columns = output.swiglu ? kRows / 2 : kRows;
    const int group_start = tile.column + (output.swiglu ? first_row / 2 : first_row);
    const int column = group_start + static_cast<int>(own_vector() * kVectorElements);
    const int token = tile.token + static_cast<int>(own_token());
    cursor_ = cursor_at(params_, tile, token, column);
    cursor_.columns_left = min(cursor_.columns_left, group_start + group_columns - column);
  }

  // The patch starts at `token` of the chunk, and `row` past the warp's first: 0 or kPatchRows.
  __device__ void stage(int token, int row, const uint2& early, const uint2& late) const {
    const uint32_t vectors = row / (params_.output.swiglu ? kPatchRows : kGroupRows);
    ptx::store_matrices_transposed(
        (patch_ ^ (vectors * kVectorBytes)) + (token * kRowVectors * kVectorBytes),
        {early.x, early.y, late.x, late.y});
  }

  // By the whole warpgroup, once it has staged the tile's next chunk. With two buffers, the barrier
  // of the chunk after is what keeps this one from being overwritten too soon.
  __device__ void write() {
    ptx::sync_warpgroup(1 + warpgroup_);
    write_vectors<2, kHalf>(params_.output, cursor_, {source_, source_ + (kChunkBytes / 2)});
    cursor_.destination += kTokens * params_.output.stride;
    cursor_.tokens_left -= kTokens;
    patch_ += to_other_buffer_;
    source_ += to_other_buffer_;
    to_other_buffer_ = -to_other_buffer_;
  }

 private:
  static constexpr int kRowVectors = kRows / kVectorElements;
  static constexpr int kHalf = kTokens / 2;
  static_assert(kHalf * kRowVectors == kWarpgroupThreads, "a thread writes a vector of each half");

  __device__ static uint32_t own_token() { return threadIdx.x % kWarpgroupThreads / kRowVectors; }
  __device__ static uint32_t own_vector() { return threadIdx.x % kRowVectors; }

  // The XOR spreads a column of vectors over all banks.
  __device__ static uint32_t offset(uint32_t token, uint32_t vector) {
    return ((token * kRowVectors) + (vector ^ (token % 8))) * kVectorBytes;
  }

  const TiledParams& params_;
  int warpgroup_;
  uint32_t patch_;   // where this lane stages
  uint32_t source_;  // and what it then writes
  int to_other_buffer_ = kChunkBytes;
  OutputCursor cursor_;
};

}  // namespace solgemm::internal
