// The portable kernel's tile in shared memory, and how its rows get there.
#pragma once

#include <cstdint>

#include "kernels/portable/instructions.cuh"
#include "kernels/portable/plan.h"
#include "problem.h"

namespace solgemm::internal::portable {

inline constexpr int kWarpSize = 32;
inline constexpr int kFragment = 16;  // rows of a fragment, and its depth
inline constexpr int kChunk = 8;      // elements of one copy
inline constexpr int kChunkBytes = 16;

template <int kIndex>
struct Config {
  static constexpr int kRows = kPortableTiles[kIndex].rows;
  static constexpr int kTokens = kPortableTiles[kIndex].tokens;
  static constexpr int kDepth = kPortableTiles[kIndex].depth;
  static constexpr int kStages = kPortableTiles[kIndex].stages;
  static constexpr int kWarpRows = kPortableTiles[kIndex].warp_rows;
  static constexpr int kWarpTokens = kPortableTiles[kIndex].warp_tokens;
  static constexpr int kThreads = (kRows / kWarpRows) * (kTokens / kWarpTokens) * kWarpSize;
  static constexpr int kRowChunks = kDepth / kChunk;
  static constexpr int kRowBytes = kRowChunks * kChunkBytes;
  static constexpr int kWeightsOffset = kTokens * kRowBytes;  // a stage holds the tokens first
  static constexpr int kStageBytes = (kTokens + kRows) * kRowBytes;

  // Swizzled, so that a chunk of 8 rows in turn lies in 8 different groups of banks.
  __device__ static uint32_t offset(uint32_t row, uint32_t chunk) {
    const uint32_t twist = kRowChunks >= 8 ? row % 8 : row / 2 % 4;
    return row * kRowBytes + (chunk ^ twist) * kChunkBytes;
  }
  static_assert(kRowChunks == 4 || kRowChunks % 8 == 0);
};

// A row of a dense matrix; missing if it lies past the edge.
struct DenseRow {
  const uint16_t* start = nullptr;

  DenseRow() = default;
  __device__ DenseRow(const InputMatrix& matrix, int64_t row)
      : start(static_cast<const uint16_t*>(matrix.data) + row * matrix.stride) {}

  [[nodiscard]] __device__ bool missing() const { return start == nullptr; }
  [[nodiscard]] __device__ bool aligned() const {
    return reinterpret_cast<uintptr_t>(start) % kChunkBytes == 0;
  }

  __device__ void copy_chunk(uint32_t target, int64_t k) const { copy_async(target, start + k); }

  __device__ void copy_elements(uint32_t target, int64_t k, int count) const {
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) words[i / 2] |= uint32_t{start[k + i]} << (i % 2 * 16);
    }
    store_shared(target, words);
  }
};

// The same of a packed one, which is decoded on its way to shared memory.
struct PackedRow {
  const packed::Matrix* matrix = nullptr;
  int64_t row = 0;

  PackedRow() = default;
  __device__ PackedRow(const packed::Matrix& matrix, int64_t row) : matrix(&matrix), row(row) {}

  [[nodiscard]] __device__ bool missing() const { return matrix == nullptr; }
  [[nodiscard]] __device__ static bool aligned() { return true; }

  __device__ void copy_chunk(uint32_t target, int64_t k) const { decode(*this, target, k); }

  // What follows the row's end in its chunk is finite, and meets zeros.
  __device__ void copy_elements(uint32_t target, int64_t k, int count) const {
    if (count == 0) {
      store_shared(target, {});
    } else {
      decode(*this, target, k);
    }
  }

 private:
  __device__ __noinline__ static void decode(PackedRow own, uint32_t target, int64_t k) {
    store_shared(target, own.matrix->vector(own.row, k).pairs);
  }
};

// One thread's share of copying `kTileRows` rows into a stage. Whatever lies outside the matrix
// arrives as zeros and is never read.
template <typename Tile, int kTileRows, typename Row>
class Loader {
 public:
  // `find` gives the Row of a tile's row.
  template <typename Find>
  __device__ explicit Loader(const Find& find) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      rows_[pass] = find(row(pass));
      aligned_ = aligned_ && rows_[pass].aligned();
    }
  }

  __device__ void load(uint32_t target, int64_t first_k, int64_t k) const {
    const int64_t start = first_k + chunk() * kChunk;
    const int count = static_cast<int>(max(int64_t{0}, min(k - start, int64_t{kChunk})));
    if (aligned_ && count == kChunk) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (rows_[pass].missing()) continue;
        rows_[pass].copy_chunk(target + Tile::offset(row(pass), chunk()), start);
      }
    } else {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (rows_[pass].missing()) continue;
        rows_[pass].copy_elements(target + Tile::offset(row(pass), chunk()), start, count);
      }
    }
  }

  // Rows past the edge are the same in every step, so they are written once.
  __device__ void clear_missing_rows(uint32_t target) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (rows_[pass].missing()) store_shared(target + Tile::offset(row(pass), chunk()), {});
    }
  }

 private:
  static constexpr int kRowsPerPass = Tile::kThreads / Tile::kRowChunks;
  static constexpr int kPasses = kTileRows / kRowsPerPass;
  static_assert(kTileRows % kRowsPerPass == 0);

  __device__ static int chunk() { return static_cast<int>(threadIdx.x % Tile::kRowChunks); }
  __device__ static int row(int pass) {
    return pass * kRowsPerPass + static_cast<int>(threadIdx.x / Tile::kRowChunks);
  }

  Row rows_[kPasses];
  bool aligned_ = true;
};

}  // namespace solgemm::internal::portable
