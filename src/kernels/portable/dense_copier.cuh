#pragma once

#include <cstdint>

#include "kernels/portable/ring.cuh"
#include "kernels/portable/schedule.cuh"

namespace solgemm::internal::portable {

__device__ inline int warpgroup_thread() {
  return static_cast<int>(threadIdx.x % kWarpgroupThreads);
}

// The rows that a tile has of one source, and where they go in a stage.
struct SourceRows {
  int64_t first;
  int count;  // rows past the edge are not copied: their accumulators are never stored
  uint32_t offset;
  uint32_t group_pitch;

  __device__ SourceRows(const Params& params, const WideTile& tile, int source, int group_bytes) {
    const WideOutput& output = params.output;
    const bool tokens = source == kTokens;
    first = tokens ? tile.token : tile.column;
    count = static_cast<int>(min((tokens ? output.rows : output.columns) - first,
                                 int64_t{tokens ? tile.tokens : tile.columns}));
    offset = tokens ? 0 : params.weights_offset + ((source - kFirst) * group_bytes);
    group_pitch = tokens ? group_bytes : group_bytes * output.epilogue.rows_per_column();
  }
};

// One producer's pieces of a tile's dense rows. A warpgroup takes whole groups of rows in each
// pass, so a thread's swizzle never changes.
template <int kDepth, int kPieceBytes>
struct Share {
  static constexpr int kLineBytes = kDepth * kElementSize;
  static constexpr int kAcross = kLineBytes / kPieceBytes < 16 ? kLineBytes / kPieceBytes : 16;
  static constexpr int kPieceStep = kAcross * kPieceBytes;
  static constexpr int kPassRows = kWarpgroupThreads / kAcross;

  const uint8_t* source;  // of its first piece, in the tile's first stage
  int64_t source_step;
  uint32_t target;  // in a stage
  uint32_t target_step;
  int passes;

  __device__ Share(const Params& params, const WideTile& tile, int which) {
    const InputMatrix& matrix = params.dense[which];
    const SourceRows rows(params, tile, which, kGroup * kLineBytes);
    const uint32_t row = warpgroup_thread() / kAcross;
    source = static_cast<const uint8_t*>(matrix.data) +
             ((rows.first + row) * matrix.stride * kElementSize) + place() +
             (tile.expert * params.expert_bytes);
    source_step = kPassRows * kElementSize * matrix.stride;
    target = rows.offset + (row / kGroup * rows.group_pitch) +
             chunk_offset<kLineBytes>(row % kGroup, place() / kVectorBytes) +
             (place() % kVectorBytes);
    target_step = kPassRows / kGroup * rows.group_pitch;
    passes = (rows.count + kPassRows - 1 - row) / kPassRows;
  }

  // Of its first piece in a line, in bytes.
  __device__ static int place() { return warpgroup_thread() % kAcross * kPieceBytes; }

  // Calls copy(target, source, place) for each piece of the tile's stage number `step`.
  template <typename Copy>
  __device__ __forceinline__ void for_each_piece(uint32_t stage, uint32_t step,
                                                 const Copy& copy) const {
    constexpr int kPassesAtOnce = kLineBytes > kPieceStep ? 2 : 4;
    const uint8_t* from = source + (uint64_t{step} * kLineBytes);
    uint32_t to = stage + target;
#pragma unroll 1
    for (int left = passes; left > 0; left -= kPassesAtOnce) {
#pragma unroll
      for (int pass = 0; pass < kPassesAtOnce; ++pass, to += target_step, from += source_step) {
#pragma unroll
        for (int on = 0; on < kLineBytes; on += kPieceStep) {
          if (pass < left) copy(to + on, from + on, place() + on);
        }
      }
    }
  }
};

// Rows on multiples of 16 bytes, and stages that end within K.
template <int kDepth>
class AlignedCopier {
 public:
  __device__ AlignedCopier(const Params& params, const WideTile& tile, int source)
      : share_(params, tile, source) {}

  template <typename... Policy>
  __device__ __forceinline__ void copy(uint32_t stage, uint32_t step, Policy... policy) const {
    share_.for_each_piece(stage, step, [&](uint32_t target, const uint8_t* source, int /*place*/) {
      ptx::copy_chunk(target, source, policy...);
    });
  }

 private:
  Share<kDepth, kVectorBytes> share_;
};

// Any rows and any stage. What lies past K arrives as zeros.
template <int kDepth>
class RaggedCopier {
 public:
  __device__ RaggedCopier(const Params& params, const WideTile& tile, int source)
      : params_(params), tile_(tile), source_(source) {}

  __device__ __forceinline__ void copy(uint32_t stage, uint32_t step) const {
    const uint64_t policy = ptx::cache_policy(source_ != kTokens && params_.streams_weights);
    const int64_t k_left = params_.k - (int64_t{step} * kDepth);
    const int bytes = static_cast<int>(min(k_left, int64_t{kDepth})) * kElementSize;
    const InputMatrix& matrix = params_.dense[source_];
    if ((reinterpret_cast<uintptr_t>(matrix.data) | (matrix.stride * kElementSize) | bytes) % 8 !=
        0) {
      copy_shifted(stage, step, k_left * kElementSize);
      return;
    }
    Halves(params_, tile_, source_)
        .for_each_piece(stage, step, [&](uint32_t target, const uint8_t* source, int place) {
          ptx::copy_or_zeros<8>(place < bytes, target, source, policy);
        });
  }

 private:
  static constexpr int kLineBytes = kDepth * kElementSize;
  static constexpr bool kPrefetches = kDepth >= 256;  // it slows the tiles that DRAM does not limit
  static constexpr int kAhead = 2 * kLineBytes;
  static constexpr int kFar = kAhead + kLineBytes;
  using Halves = Share<kDepth, kVectorBytes / 2>;
  using Chunks = Share<kDepth, kVectorBytes>;

  // The 16 bytes that start `shift` bytes into two chunks.
  __device__ static void store_shifted(uint32_t target, const uint4 (&chunks)[2], uint32_t shift,
                                       const uint32_t (&masks)[4]) {
    const auto& [low, high] = chunks;
    uint32_t words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
    uint32_t chunk[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      chunk[i] = __funnelshift_r(words[i], words[i + 1], 8 * shift) & masks[i];
    }
    ptx::store_shared_vector(target, chunk);
  }

  __device__ static void copy_elements(uint32_t target, const uint8_t* source, int bytes) {
    const auto* elements = reinterpret_cast<const uint16_t*>(source);
    uint32_t chunk[4] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i * kElementSize < bytes) chunk[i / 2] |= uint32_t{elements[i]} << (i % 2 * 16);
    }
    ptx::store_shared_vector(target, chunk);
  }

  // No copy can move a row within a chunk, so these pass through registers: each chunk is cut from
  // the two aligned ones around it. Rows 8 apart have the same shift.
  __device__ __forceinline__ void copy_shifted(uint32_t stage, uint32_t step,
                                               int64_t row_bytes_left) const {
    Chunks own(params_, tile_, source_);
    own.source += uint64_t{step} * kLineBytes;
    own.target += stage;
    const int bytes = static_cast<int>(min(row_bytes_left, int64_t{kFar})) - Chunks::place();
    if constexpr (kPrefetches) prefetch_ahead(own, bytes);
    if (bytes > 0) take_off_ends(own, bytes);
    copy_inner_chunks(own, bytes);
  }

  // Registers hold too little to hide DRAM's latency, so a thread for each row asks L2 ahead.
  __device__ __forceinline__ static void prefetch_ahead(const Chunks& own, int bytes) {
    if (Chunks::place() % 128 != 0) return;
#pragma unroll 1
    for (int pass = 0; pass < own.passes; ++pass) {
#pragma unroll
      for (int on = kAhead; on < kAhead + kLineBytes; on += Chunks::kPieceStep) {
        if (on < bytes) ptx::prefetch_line(own.source + (pass * own.source_step) + on);
      }
    }
  }

  // At either end of the matrix the aligned chunks would reach outside it.
  __device__ __forceinline__ void take_off_ends(Chunks& own, int bytes) const {
    const InputMatrix& matrix = params_.dense[source_];
    const int64_t rows = source_ == kTokens ? params_.output.rows : params_.output.columns;
    const auto* begin = static_cast<const uint8_t*>(matrix.data);
    const uint8_t* end = begin + ((((rows - 1) * matrix.stride) + params_.k) * kElementSize);
    const int last_piece = min(bytes - 1, kLineBytes - 1) / Chunks::kPieceStep * Chunks::kPieceStep;
#pragma unroll 1
    for (; own.passes > 0; --own.passes) {
      const uint8_t* low = own.source - shift_of(own.source);
      const int pass = low < begin ? 0 : own.passes - 1;
      if (low >= begin && low + (pass * own.source_step) + last_piece + (2 * kVectorBytes) <= end)
        return;
#pragma unroll 1
      for (int on = 0; on < kLineBytes; on += Chunks::kPieceStep) {
        copy_elements(own.target + (pass * own.target_step) + on,
                      own.source + (pass * own.source_step) + on, bytes - on);
      }
      if (pass == 0) {
        own.source += own.source_step;
        own.target += own.target_step;
      }
    }
  }

  __device__ __forceinline__ static void copy_inner_chunks(Chunks& own, int bytes) {
    constexpr int kPieces = kLineBytes / Chunks::kPieceStep;
    constexpr int kPassesAtOnce = 8 / kPieces;
    const uint32_t shift = shift_of(own.source);
    uint32_t masks[kPieces][4];
#pragma unroll
    for (int i = 0; i < 4 * kPieces; ++i) {
      const int place = (i / 4 * Chunks::kPieceStep) + (i % 4 * 4);
      masks[i / 4][i % 4] = __funnelshift_lc(~0U, 0, 8 * max(0, bytes - place));
    }
    own.source -= shift;
#pragma unroll 1
    for (; own.passes > 0; own.passes -= kPassesAtOnce) {
      uint4 chunks[kPassesAtOnce][kPieces][2];
#pragma unroll
      for (int pass = 0; pass < kPassesAtOnce; ++pass, own.source += own.source_step) {
#pragma unroll
        for (int i = 0; i < 2 * kPieces; ++i) {
          const int on = i / 2 * Chunks::kPieceStep;
          chunks[pass][i / 2][i % 2] = ptx::load_chunk_if(pass < own.passes && on < bytes,
                                                          own.source + on + (i % 2 * kVectorBytes));
        }
      }
#pragma unroll
      for (int pass = 0; pass < kPassesAtOnce; ++pass, own.target += own.target_step) {
        if (pass >= own.passes) break;
#pragma unroll
        for (int i = 0; i < kPieces; ++i) {
          store_shifted(own.target + (i * Chunks::kPieceStep), chunks[pass][i], shift, masks[i]);
        }
      }
    }
  }

  __device__ static uint32_t shift_of(const uint8_t* address) {
    return reinterpret_cast<uintptr_t>(address) % kVectorBytes;
  }

  const Params& params_;
  const WideTile& tile_;
  int source_;
};

}  // namespace solgemm::internal::portable
