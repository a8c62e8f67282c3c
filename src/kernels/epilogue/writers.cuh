// Rounded results pass through shared memory, so that they reach C in whole lines. There is a
// writer for each form of tile. Both take subtiles of 16 weight rows by 16 tokens from a warp's
// fragment.
#pragma once

#include "kernels/epilogue/stores.cuh"
#include "kernels/pipeline/ring.cuh"
#include "kernels/ptx/numbers.cuh"

namespace solgemm::internal {

inline constexpr int kSubtileRows = 16;
inline constexpr int kSubtileTokens = 16;

// Four results: of two neighbours along the MMA's N side, at m and at m + 8.
template <typename Element>
__device__ uint2 round_four(const float* results) {
  return {round_pair<Element>(results[0], results[1]), round_pair<Element>(results[2], results[3])};
}

// Turns a warpgroup's finished subtiles round in shared memory and writes them to C in whole
// lines, a chunk of kRows weight rows at a time. Each warp stages two subtiles of every chunk.
template <int kRows, typename Params, int kBuffers = 2>
class SwappedWriter {
  using Output = Params::Output;
  using Cursor = OutputCursor<Output>;

 public:
  static constexpr int kTokens = kChunkBytes / (2 * kRows);

  // `warp` counts those that store. Its subtiles start at `row` of the chunk's rows.
  __device__ SwappedWriter(const Params& params, int warp, uint32_t row)
      : params_(params), warpgroup_(warp / kWarpgroupWarps) {
    const uint32_t buffer =
        ptx::shared_base() + params.pipeline.shared.chunks + (warpgroup_ * kBuffers * kChunkBytes);
    const uint32_t lane = ptx::lane();
    const uint32_t vector = staged_vector(row, params.output.epilogue.gated());
    subtile_ = buffer + offset((lane / 16 * 8) + (lane % 8), vector);
    source_ = buffer + offset(own_token(), own_vector());
  }

  // The warpgroup's weight rows start at `first_row` of the tile.
  __device__ void begin(const Tile& tile, int first_row) {
    const Output& output = params_.output;
    const int group_columns = output.epilogue.gated() ? kRows / 2 : kRows;
    const int group_start = tile.column + (output.epilogue.gated() ? first_row / 2 : first_row);
    const int column = group_start + static_cast<int>(own_vector() * kVectorElements);
    const int token = tile.token + static_cast<int>(own_token());
    cursor_ = cursor_at(output, Target::c_of(output), tile, token, column);
    cursor_.columns_left = min(cursor_.columns_left, group_start + group_columns - column);
  }

  // The subtile starts at `token` of the chunk, and `row` past the warp's first: 0 or kSubtileRows.
  __device__ void stage(int token, int row, const uint2& early, const uint2& late) const {
    const uint32_t vectors = row / (params_.output.epilogue.gated() ? kSubtileRows : kGroupRows);
    stage_moved(token, vectors, early, late);
  }

  // By the whole warpgroup, once it has staged the tile's next chunk. With two buffers, the barrier
  // of the chunk after is what keeps this one from being overwritten too soon.
  template <bool kWholeVectors = false>
  __device__ void write() {
    write_chunk<kWholeVectors>(Target::c_of(params_.output), cursor_);
  }

  // For a caller that stages several chunks ahead, with tokens that count through all the buffers.
  // It orders its own use of them.
  __device__ void sync() const { ptx::sync_threads(1 + warpgroup_, kWarpgroupThreads); }

  template <bool kWholeVectors>
  __device__ void write_buffer(int buffer) {
    write_from<kWholeVectors>(source_ + (buffer * kChunkBytes), Target::c_of(params_.output),
                              cursor_);
  }

  // Goes back to the first buffer.
  __device__ void rewind() {
    if (to_other_buffer_ < 0) swap_buffers();
  }

  // Stages and writes a whole tile at once, or its next whole chunks, after begin.
  template <typename Element, bool kWholeVectors = false, int kCount>
  __device__ __forceinline__ void write_results(const float (&results)[kCount]) {
    write_all<Element, kWholeVectors>(Target::c_of(params_.output), cursor_, 0, results);
  }

  // The same for a gated tile's accumulators. The warp's weight rows start at `first_row` of the
  // tile.
  template <typename Element, bool kWholeVectors = false, int kCount>
  __device__ __forceinline__ void write_preactivations(const Tile& tile, int first_row,
                                                       const float (&accum)[kCount]) {
    const Target target = Target::preactivations_of(params_.output, own_vector() % 2 == 1);
    const int column = (first_row / kRows * kRows / 2) + (own_vector() / 2 * kVectorElements);
    Cursor cursor =
        cursor_at(params_.output, target, tile, tile.token + own_token(), tile.column + column);
    const uint32_t row = first_row % kRows;
    write_all<Element, kWholeVectors>(target, cursor,
                                      staged_vector(row, true) ^ staged_vector(row, false), accum);
  }

 private:
  static constexpr int kRowVectors = kRows / kVectorElements;
  static constexpr int kHalf = kTokens / 2;
  static_assert(kHalf * kRowVectors == kWarpgroupThreads, "a thread writes a vector of each half");

  // A gated subtile has no second row: that half goes to columns that are never written.
  __device__ static uint32_t staged_vector(uint32_t row, bool gated) {
    const uint32_t second_row = ptx::lane() / 8 % 2;
    return gated ? (row / kSubtileRows) + (second_row * kRowVectors / 2)
                 : (row / kGroupRows) + second_row;
  }

  __device__ void stage_moved(int token, uint32_t vectors, const uint2& early,
                              const uint2& late) const {
    ptx::store_matrices_transposed(
        (subtile_ ^ (vectors * kVectorBytes)) + (token * kRowVectors * kVectorBytes),
        {early.x, early.y, late.x, late.y});
  }

  template <bool kWholeVectors>
  __device__ static void write_from(uint32_t source, const Target& target, Cursor& cursor) {
    write_vectors<2, kHalf, kWholeVectors>(target, cursor, {source, source + (kChunkBytes / 2)});
    cursor.destination.skip_tokens(kTokens, target.stride);
    cursor.tokens_left -= kTokens;
  }

  template <bool kWholeVectors = false>
  __device__ void write_chunk(const Target& target, Cursor& cursor) {
    sync();
    write_from<kWholeVectors>(source_, target, cursor);
    swap_buffers();
  }

  __device__ void swap_buffers() {
    subtile_ += to_other_buffer_;
    source_ += to_other_buffer_;
    to_other_buffer_ = -to_other_buffer_;
  }

  template <typename Element, bool kWholeVectors = false, int kCount>
  __device__ __forceinline__ void write_all(const Target& target, Cursor& cursor, uint32_t vectors,
                                            const float (&accum)[kCount]) {
    constexpr int kWidth = 2 * kCount;
#pragma unroll
    for (int token = 0; token < kWidth; token += kSubtileTokens) {
      const int end = min(token + kSubtileTokens, kWidth);
      stage_moved(token % kTokens, vectors, round_four<Element>(&accum[token / 2]),
                  round_four<Element>(&accum[(end / 2) - 4]));
      if (end % kTokens == 0 || end == kWidth) write_chunk<kWholeVectors>(target, cursor);
    }
  }

  __device__ static uint32_t own_token() { return threadIdx.x % kWarpgroupThreads / kRowVectors; }
  __device__ static uint32_t own_vector() { return threadIdx.x % kRowVectors; }

  // The XOR spreads a column of vectors over all banks.
  __device__ static uint32_t offset(uint32_t token, uint32_t vector) {
    return ((token * kRowVectors) + (vector ^ (token % 8))) * kVectorBytes;
  }

  const Params& params_;
  int warpgroup_;
  uint32_t subtile_;  // where this lane stages
  uint32_t source_;   // and what it then writes
  int to_other_buffer_ = kChunkBytes;
  Cursor cursor_;
};

// A warp's 16 tokens are whole lines of C already, so it needs no barrier.
template <typename Params>
class PlainWriter {
  using Cursor = OutputCursor<typename Params::Output>;

 public:
  static constexpr int kColumns = kLineBytes / 2;

  // `warp` counts those that store.
  __device__ PlainWriter(const Params& params, int warp)
      : params_(params),
        buffer_(ptx::shared_base() + params.pipeline.shared.chunks +
                (warp * kSubtileTokens * kLineBytes)) {
    static_assert(kWarpgroupWarps * kSubtileTokens * kLineBytes == 2 * kChunkBytes);
  }

  // The warp's tokens start at `first_token` of the tile.
  __device__ void begin(const Tile& tile, int first_token) {
    cursor_ = cursor_at(params_.output, Target::c_of(params_.output), tile,
                        tile.token + first_token + (ptx::lane() / 8),
                        tile.column + (ptx::lane() % 8 * kVectorElements));
  }

  // The subtile starts at this group of 8 columns of the chunk.
  __device__ void stage(int group, const uint2& left, const uint2& right) const {
    const uint32_t lane = ptx::lane();
    ptx::store_matrices(
        address(lane % kSubtileTokens, lane / kSubtileTokens) ^ (group * kVectorBytes),
        {left.x, left.y, right.x, right.y});
  }

  template <bool kWholeVectors = false>
  __device__ void write() {
    write_chunk<kWholeVectors>(Target::c_of(params_.output), cursor_, kColumns);
  }

  // Stages and writes a gated tile's accumulators at once.
  template <typename Element, int kCount>
  __device__ __forceinline__ void write_preactivations(const Tile& tile, int first_token,
                                                       const float (&accum)[kCount]) {
    constexpr int kGroups = kCount / 4;
    constexpr int kChunkGroups = kColumns / kGroupRows;
    const int lane = ptx::lane();
    const Target target = Target::preactivations_of(params_.output, lane % 2 == 1);
    Cursor cursor = cursor_at(params_.output, target, tile, tile.token + first_token + (lane / 8),
                              tile.column + (lane % 8 / 2 * kVectorElements));
#pragma unroll
    for (int group = 0; group < kGroups; group += 2) {
      stage(group % kChunkGroups, round_four<Element>(&accum[4 * group]),
            round_four<Element>(&accum[4 * (group + 1)]));
      const int end = group + 2;
      if (end % kChunkGroups == 0 || end == kGroups) write_chunk(target, cursor, kColumns / 2);
    }
  }

 private:
  template <bool kWholeVectors = false>
  __device__ void write_chunk(const Target& target, Cursor& cursor, int columns) const {
    const uint32_t lane = ptx::lane();
    __syncwarp();
    const auto source = [&](uint32_t token) { return address(token + (lane / 8), lane % 8); };
    write_vectors<4, 4, kWholeVectors>(
        target, cursor, {source(0), source(4), source(0) + kGroupBytes, source(4) + kGroupBytes});
    __syncwarp();
    cursor.destination.skip_columns(columns);
    cursor.columns_left -= columns;
  }

  // The XOR spreads a column of vectors over all banks.
  [[nodiscard]] __device__ uint32_t address(uint32_t token, uint32_t vector) const {
    return buffer_ + (token * kLineBytes) + ((vector ^ (token % 8)) * kVectorBytes);
  }

  const Params& params_;
  uint32_t buffer_;
  Cursor cursor_;
};

}  // namespace solgemm::internal
