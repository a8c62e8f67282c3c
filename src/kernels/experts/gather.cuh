#pragma once

#include "kernels/experts/params.h"
#include "kernels/experts/scheduler.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::experts {

// One warp's share of gathering a tile's tokens by cp.async, which TMA cannot do. The warps take a
// few rows each in every pass. A line has kLineChunks of 16 bytes, and the 128-byte swizzle. The
// rows past a tile's tokens keep what they held: their results are never stored.
template <int kLineChunks, int kWarps, int kMostTokens>
class Gather {
 public:
  // `first` is at the CTA's first tile.
  __device__ Gather(const GatheredRows& source, const RoutedScheduler& first, int warp)
      : source_(source), warp_row_(warp * kWarpRows) {
    request_rows(first.tile());
  }

  // The next tile's rows are always on their way.
  __device__ __forceinline__ void open_tile(RoutedScheduler scheduler) {
    tokens_ = scheduler.tile().tokens;
#pragma unroll
    for (int i = 0; i < kRegisters; ++i) rows_[i] = next_rows_[i];
    scheduler.advance();
    request_rows(scheduler.tile());
  }

  // Of each token, the line that starts at element `k`. Past K it is zeros.
  __device__ __forceinline__ void copy(uint32_t lines, int k) const {
    const int chunk = ptx::lane() % kLineChunks;
    const int row = warp_row_ + lane_row();
    k += chunk * kVectorElements;
    Column column{lines + (((row * kLineChunks) + (chunk ^ (row % kGroupRows))) * kVectorBytes),
                  source_.data + (k * kElementBytes), source_.row_bytes, k < source_.k};
    ptx::pin(column.source);  // so that an address is one instruction
    ptx::pin(column.row_bytes);
    if (tokens_ <= kPassRows) return copy_passes<1>(column, 0);
#pragma unroll
    for (int pass = 0; pass < kPasses; pass += kPassesAtOnce) {
      if (pass > 0 && pass * kPassRows >= tokens_) break;
      copy_passes<kPassesAtOnce>(column, pass);
    }
  }

 private:
  static constexpr int kWarpRows = kWarpThreads / kLineChunks;
  static constexpr int kPassRows = kWarps * kWarpRows;
  static constexpr int kPasses = kMostTokens / kPassRows;
  static constexpr int kPassesAtOnce = 4;
  static constexpr int kRegisters = ceil_div(kPasses, kLineChunks);  // a lane has one row in each
  static_assert(kPassRows % kGroupRows == 0, "a lane's swizzle never changes");

  // A lane's chunks of every pass.
  struct Column {
    uint32_t target;
    const uint8_t* source;
    uint32_t row_bytes;
    bool exists;
  };

  __device__ static int lane_row() { return ptx::lane() / kLineChunks; }

  // The shuffles go together: one after the other, they would halve a wide tile's speed.
  template <int kCount>
  __device__ __forceinline__ void copy_passes(const Column& column, int first) const {
    int rows[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int pass = first + i;
      rows[i] = __shfl_sync(~0U, rows_[pass / kLineChunks],
                            (pass % kLineChunks * kWarpRows) + lane_row());
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      ptx::copy_chunk_or_zeros_if(
          rows[i] >= 0, column.exists,
          column.target + ((first + i) * kPassRows * kLineChunks * kVectorBytes),
          column.source + (uint64_t{static_cast<uint32_t>(rows[i])} * column.row_bytes));
    }
  }

  __device__ __forceinline__ void request_rows(const Tile& tile) {
#pragma unroll
    for (int i = 0; i < kRegisters; ++i) {
      const int pass = (i * kLineChunks) + (ptx::lane() / kWarpRows);
      const int token = (pass * kPassRows) + warp_row_ + (ptx::lane() % kWarpRows);
      const bool exists = token < tile.tokens;
      const int place = tile.token + token;
      next_rows_[i] = ptx::load_fresh_word_or(
          exists ? place : -1, exists && source_.rows != nullptr, source_.rows + place);
    }
  }

  const GatheredRows& source_;
  int warp_row_;
  int tokens_ = 0;
  int rows_[kRegisters] = {};
  int next_rows_[kRegisters] = {};
};

}  // namespace solgemm::internal::experts
