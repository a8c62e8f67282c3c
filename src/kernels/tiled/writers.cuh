// Rounded results pass through shared memory, so that they reach C in whole lines. There is a
// writer for each form of tile. Both take patches of 16 weight rows by 16 tokens from a warp's
// fragment.
#pragma once

#include "kernels/tiled/output.cuh"
#include "kernels/tiled/ring.cuh"
#include "kernels/tiled/schedule.cuh"

namespace solgemm::internal {

inline constexpr int kPatchRows = 16;
inline constexpr int kPatchTokens = 16;

// Turns a warpgroup's finished patches round in shared memory and writes them to C in whole lines,
// a chunk of kRows weight rows at a time. Each warp stages two patches of every chunk.
template <int kRows>
class SwappedWriter {
 public:
  static constexpr int kTokens = kChunkBytes / (2 * kRows);

  // `warp` counts those that store. Its patches start at `row` of the chunk's rows.
  __device__ SwappedWriter(const TiledParams& params, int warp, uint32_t row)
      : params_(params), warpgroup_(warp / kWarpgroupWarps) {
    const uint32_t buffer = shared_base() + params.shared.chunks + (warpgroup_ * 2 * kChunkBytes);
    const uint32_t lane = ptx::lane();
    const uint32_t second_row = lane / 8 % 2;
    // A gated patch has no second row: that half goes to columns that are never written.
    const uint32_t vector = params.output.epilogue.gated()
                                ? (row / kPatchRows) + (second_row * kRowVectors / 2)
                                : (row / kGroupRows) + second_row;
    patch_ = buffer + offset((lane / 16 * 8) + (lane % 8), vector);
    source_ = buffer + offset(own_token(), own_vector());
  }

  // The warpgroup's weight rows start at `first_row` of the tile.
  __device__ void begin(const Tile& tile, int first_row) {
    const Output& output = params_.output;
    const int group_columns = output.epilogue.gated() ? kRows / 2 : kRows;
    const int group_start = tile.column + (output.epilogue.gated() ? first_row / 2 : first_row);
    const int column = group_start + static_cast<int>(own_vector() * kVectorElements);
    const int token = tile.token + static_cast<int>(own_token());
    cursor_ = cursor_at(output, tile, token, column);
    cursor_.columns_left = min(cursor_.columns_left, group_start + group_columns - column);
  }

  // The patch starts at `token` of the chunk, and `row` past the warp's first: 0 or kPatchRows.
  __device__ void stage(int token, int row, const uint2& early, const uint2& late) const {
    const uint32_t vectors = row / (params_.output.epilogue.gated() ? kPatchRows : kGroupRows);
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

// A warp's 16 tokens are whole lines of C already, so it needs no barrier.
class PlainWriter {
 public:
  static constexpr int kColumns = kLineBytes / 2;

  // `warp` counts those that store.
  __device__ PlainWriter(const TiledParams& params, int warp)
      : params_(params),
        buffer_(shared_base() + params.shared.chunks + (warp * kPatchTokens * kLineBytes)) {
    static_assert(kWarpgroupWarps * kPatchTokens * kLineBytes == 2 * kChunkBytes);
  }

  // The warp's tokens start at `first_token` of the tile.
  __device__ void begin(const Tile& tile, int first_token) {
    cursor_ = cursor_at(params_.output, tile, tile.token + first_token + (ptx::lane() / 8),
                        tile.column + (ptx::lane() % 8 * kVectorElements));
  }

  // The patch starts at this group of 8 columns of the chunk.
  __device__ void stage(int group, const uint2& left, const uint2& right) const {
    const uint32_t lane = ptx::lane();
    ptx::store_matrices(address(lane % kPatchTokens, lane / kPatchTokens) ^ (group * kVectorBytes),
                        {left.x, left.y, right.x, right.y});
  }

  __device__ void write() {
    const uint32_t lane = ptx::lane();
    __syncwarp();
    const auto source = [&](uint32_t token) { return address(token + (lane / 8), lane % 8); };
    write_vectors<4, 4>(params_.output, cursor_, {source(0), source(4), source(8), source(12)});
    __syncwarp();
    cursor_.destination += kColumns;
    cursor_.columns_left -= kColumns;
  }

 private:
  // The XOR spreads a column of vectors over all banks.
  [[nodiscard]] __device__ uint32_t address(uint32_t token, uint32_t vector) const {
    return buffer_ + (token * kLineBytes) + ((vector ^ (token % 8)) * kVectorBytes);
  }

  const TiledParams& params_;
  uint32_t buffer_;
  OutputCursor cursor_;
};

}  // namespace solgemm::internal
