// From fp32 sums to C. Sums come in patches of 16 weight rows by 16 tokens, spread over a warp as
// wgmma leaves them: lane l has rows l / 4 and l / 4 + 8 of tokens 2 * (l % 4) + {0, 1, 8, 9}.
#pragma once

#include "kernels/numbers.cuh"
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

// `row` is the patch's first weight row within the tile.
template <typename Element>
__device__ RowBias load_row_bias(const Output& output, const Tile& tile, int row) {
  if (output.bias == nullptr) return {};
  const auto* bias = static_cast<const Element*>(output.bias);
  const auto at = [&](int column, int offset) {
    return column < output.columns ? to_float(bias[int64_t{column} + offset]) : 0.0F;
  };
  const int column = tile.column + (output.swiglu ? row / 2 : row) + (ptx::lane() / 4);
  if (!output.swiglu) return {at(column, 0), at(column + kGroupRows, 0)};
  const float gate = at(column, 0);
  const float up = at(column, output.columns);
  return output.up_first ? RowBias{up, gate} : RowBias{gate, up};
}

// Half a patch: four sums, of two tokens in the first row and then in the second. A bias of zero
// is added too, so that the sign of a zero never depends on how far a plan pads K.
template <typename Element, bool kSwiglu>
__device__ uint2 finish_sums(const float* sums, const RowBias& bias, bool up_first) {
  const float2 first{__fadd_rn(sums[0], bias.first), __fadd_rn(sums[1], bias.first)};
  const float2 second{__fadd_rn(sums[2], bias.second), __fadd_rn(sums[3], bias.second)};
  if constexpr (kSwiglu) {
    const float2 gate = up_first ? second : first;
    const float2 up = up_first ? first : second;
    return {pack<Element>(swiglu(gate.x, up.x), swiglu(gate.y, up.y)), 0};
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

  // `warpgroup` counts those that store; its rows start at warpgroup * kRows within the tile.
  __device__ ChunkWriter(const TiledParams& params, int warpgroup)
      : params_(params),
        warpgroup_(warpgroup),
        buffer_(shared_base() + params.shared.chunks + (warpgroup * 2 * kChunkBytes)) {}

  __device__ void begin(const Tile& tile) {
    const Output& output = params_.output;
    const int group_columns = output.swiglu ? kRows / 2 : kRows;
    const int group_start = tile.column + (warpgroup_ * group_columns);
    const int column = group_start + static_cast<int>(own_vector() * kVectorElements);
    const int token = tile.token + static_cast<int>(own_token());
    const int tile_end = min(output.columns, tile.column + params_.schedule.tile_columns);
    columns_left_ = min(tile_end, group_start + group_columns) - column;
    tokens_left_ = min(output.rows, tile.token + params_.schedule.tile_tokens) - token;
    destination_ = output.data + (token * output.stride) + column;
  }

  // This lane's place in the next chunk, for the patch that starts at `row` of the chunk's rows.
  [[nodiscard]] __device__ uint32_t patch_address(uint32_t row) const {
    const uint32_t lane = ptx::lane();
    const uint32_t second_row = lane / 8 % 2;
    // SwiGLU has no second row: that half goes to columns that are never written.
    const uint32_t vector = params_.output.swiglu
                                ? (row / kPatchRows) + (second_row * kRowVectors / 2)
                                : (row / kGroupRows) + second_row;
    return address((lane / 16 * 8) + (lane % 8), vector);
  }

  // `token` is the patch's first within the chunk.
  __device__ static void stage(uint32_t patch_address, int token, const uint2& early,
                               const uint2& late) {
    ptx::store_matrices_transposed(patch_address + (token * kRowVectors * kVectorBytes),
                                   {early.x, early.y, late.x, late.y});
  }

  // By the whole warpgroup, once it has staged the tile's next chunk. With two buffers, the barrier
  // of the chunk after is what keeps this one from being overwritten too soon.
  __device__ void write() {
    ptx::sync_warpgroup(1 + warpgroup_);
    const Output& output = params_.output;
    const uint32_t source = address(own_token(), own_vector());
    uint16_t* const second_destination = destination_ + (kHalf * output.stride);
    if (output.aligned && columns_left_ >= kVectorElements) {
      const uint64_t policy =
          output.streamed ? ptx::evict_first_policy() : ptx::evict_unchanged_policy();
      const uint4 first = ptx::load_shared_vector(source);
      const uint4 second = ptx::load_shared_vector(source + (kChunkBytes / 2));
      if (tokens_left_ > 0) ptx::store_global_vector(destination_, first, policy);
      if (tokens_left_ > kHalf) ptx::store_global_vector(second_destination, second, policy);
    } else {
#pragma unroll 1
      for (int i = 0; i < min(columns_left_, kVectorElements); ++i) {
        const uint16_t first = ptx::load_shared_element(source + (2 * i));
        const uint16_t second = ptx::load_shared_element(source + (2 * i) + (kChunkBytes / 2));
        if (tokens_left_ > 0) destination_[i] = first;
        if (tokens_left_ > kHalf) second_destination[i] = second;
      }
    }
    destination_ += kTokens * output.stride;
    tokens_left_ -= kTokens;
    buffer_ += to_other_buffer_;
    to_other_buffer_ = -to_other_buffer_;
  }

 private:
  static constexpr int kVectorElements = 8;
  static constexpr int kVectorBytes = 16;
  static constexpr int kRowVectors = kRows / kVectorElements;
  static constexpr int kHalf = kTokens / 2;
  static_assert(kHalf * kRowVectors == kWarpgroupThreads, "a thread writes a vector of each half");

  __device__ static uint32_t own_token() { return threadIdx.x % kWarpgroupThreads / kRowVectors; }
  __device__ static uint32_t own_vector() { return threadIdx.x % kRowVectors; }

  // The XOR spreads a column of vectors over all banks.
  [[nodiscard]] __device__ uint32_t address(uint32_t token, uint32_t vector) const {
    return buffer_ + (((token * kRowVectors) + (vector ^ (token % 8))) * kVectorBytes);
  }

  const TiledParams& params_;
  int warpgroup_;
  uint32_t buffer_;
  int to_other_buffer_ = kChunkBytes;
  uint16_t* destination_ = nullptr;
  int columns_left_ = 0;
  int tokens_left_ = 0;
};

}  // namespace solgemm::internal
