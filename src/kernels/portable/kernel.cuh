// The mma.sync kernel: one tile of C per CTA, through a ring of cp.async stages. Each element has
// one fp32 accumulator and takes K in ascending steps of 16, so no tile shape changes its bits.
//
// For SwiGLU a tile's weight rows alternate, 8 of the gate and 8 of the up weight, which brings
// both halves of an output to one thread.
#pragma once

#include <cstdint>

#include "kernels/numbers.cuh"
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

// One thread's share of copying `kTileRows` rows into a stage. Whatever lies outside the matrix
// arrives as zeros and is never read.
template <typename Tile, int kTileRows>
class Loader {
 public:
  // `row_start` gives a tile row's first element, or null past the matrix's edge.
  template <typename RowStart>
  __device__ explicit Loader(const RowStart& row_start) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      rows_[pass] = row_start(row(pass));
      aligned_ = aligned_ && reinterpret_cast<uintptr_t>(rows_[pass]) % kChunkBytes == 0;
    }
  }

  __device__ void load(uint32_t target, int64_t first_k, int64_t k) const {
    const int64_t start = first_k + chunk() * kChunk;
    const int count = static_cast<int>(max(int64_t{0}, min(k - start, int64_t{kChunk})));
    const int64_t offset = count == 0 ? 0 : start;
    if (aligned_ && count == kChunk) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (rows_[pass] == nullptr) continue;
        copy_async(target + Tile::offset(row(pass), chunk()), rows_[pass] + offset);
      }
    } else {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (rows_[pass] == nullptr) continue;
        copy_elements(target + Tile::offset(row(pass), chunk()), rows_[pass] + offset, count);
      }
    }
  }

  // Rows past the edge are the same in every step, so they are written once.
  __device__ void clear_missing_rows(uint32_t target) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (rows_[pass] == nullptr) store_shared(target + Tile::offset(row(pass), chunk()), {});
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

  __device__ static void copy_elements(uint32_t target, const uint16_t* source, int count) {
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) words[i / 2] |= uint32_t{source[i]} << (i % 2 * 16);
    }
    store_shared(target, words);
  }

  const uint16_t* rows_[kPasses] = {};
  bool aligned_ = true;
};

// One warp's part of the tile.
template <typename Element, typename Tile>
class Accumulator {
 public:
  __device__ void add_stage(uint32_t stage) {
#pragma unroll
    for (int step = 0; step < Tile::kDepth / kFragment; ++step) {
      const auto load = [&](uint32_t operand, int first_row) {
        return load_fragment(
            operand + Tile::offset(first_row + lane() % kFragment, 2 * step + lane() / kFragment));
      };
      Fragment tokens[kTokenFragments];
#pragma unroll
      for (int t = 0; t < kTokenFragments; ++t) tokens[t] = load(stage, first_token(t));
#pragma unroll
      for (int r = 0; r < kRowFragments; ++r) {
        const Fragment weights = load(stage + Tile::kWeightsOffset, first_row(r));
#pragma unroll
        for (int t = 0; t < kTokenFragments; ++t) {
          multiply<Element>(sums_[r][0][t], tokens[t], weights, 0);
          multiply<Element>(sums_[r][1][t], tokens[t], weights, 1);
        }
      }
    }
  }

  __device__ void store(const Problem& problem, int64_t tile_token, int64_t tile_column) {
#pragma unroll
    for (int r = 0; r < kRowFragments; ++r) {
      auto& [lower, upper] = sums_[r];
      const int64_t column = tile_column +
                             (problem.shape.epilogue.gated() ? first_row(r) / 2 : first_row(r)) +
                             lane() % 4 * 2;
      add_bias(lower, problem, 0, column);
      if (problem.shape.epilogue.gated()) {
        add_bias(upper, problem, problem.shape.n, column);
        gate(lower, upper);
      } else {
        add_bias(upper, problem, 0, column + 8);
        store_columns(upper, problem, tile_token, column + 8);
      }
      store_columns(lower, problem, tile_token, column);
    }
  }

 private:
  static constexpr int kRowFragments = Tile::kWarpRows / kFragment;
  static constexpr int kTokenFragments = Tile::kWarpTokens / kFragment;
  static constexpr int kWarpsAcross = Tile::kRows / Tile::kWarpRows;

  // A thread's sums for two adjacent columns: the even ones are the first column's.
  using ColumnPair = float[kTokenFragments][4];

  __device__ static int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
  __device__ static int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
  __device__ static int first_row(int fragment) {
    return warp() % kWarpsAcross * Tile::kWarpRows + fragment * kFragment;
  }
  __device__ static int first_token(int fragment) {
    return warp() / kWarpsAcross * Tile::kWarpTokens + fragment * kFragment;
  }

  __device__ static void add_bias(ColumnPair& sums, const Problem& problem, int64_t first,
                                  int64_t column) {
    if (problem.shape.epilogue.bias == nullptr) return;
    const Element* bias = static_cast<const Element*>(problem.shape.epilogue.bias) + first;
    const float pair[2] = {column < problem.shape.n ? to_float(bias[column]) : 0.0F,
                           column + 1 < problem.shape.n ? to_float(bias[column + 1]) : 0.0F};
#pragma unroll
    for (int i = 0; i < kTokenFragments * 4; ++i) {
      sums[i / 4][i % 4] = __fadd_rn(sums[i / 4][i % 4], pair[i % 2]);
    }
  }

  __device__ static void gate(ColumnPair& gates, const ColumnPair& ups) {
#pragma unroll
    for (int i = 0; i < kTokenFragments * 4; ++i) {
      gates[i / 4][i % 4] = swiglu(gates[i / 4][i % 4], ups[i / 4][i % 4]);
    }
  }

  __device__ static void store_columns(const ColumnPair& sums, const Problem& problem,
                                       int64_t tile_token, int64_t column) {
    if (column >= problem.shape.n) return;
    const bool both = column + 1 < problem.shape.n;
#pragma unroll
    for (int i = 0; i < kTokenFragments * 2; ++i) {
      const int64_t token = tile_token + first_token(i / 2) + i % 2 * 8 + lane() / 4;
      if (token >= problem.shape.m) break;
      const uint32_t pair = pack<Element>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
      uint16_t* target =
          static_cast<uint16_t*>(problem.output) + token * problem.output_stride + column;
      if (both && reinterpret_cast<uintptr_t>(target) % sizeof pair == 0) {
        *reinterpret_cast<uint32_t*>(target) = pair;
      } else {
        target[0] = static_cast<uint16_t>(pair);
        if (both) target[1] = static_cast<uint16_t>(pair >> 16);
      }
    }
  }

  ColumnPair sums_[kRowFragments][2] = {};
};

struct TileIndex {
  uint32_t token;
  uint32_t column;
};

// CTAs sweep the columns in bands of a few token tiles, so that both operands stay in L2.
__device__ inline TileIndex tile_of_block(const PortableGrid& grid) {
  const auto token_tiles = static_cast<uint32_t>(grid.token_tiles);
  const uint32_t band_height = min(token_tiles, 16U);
  const uint32_t band_tiles = band_height * static_cast<uint32_t>(grid.column_tiles);
  const uint32_t band_start = blockIdx.x / band_tiles * band_height;
  const uint32_t height = min(band_height, token_tiles - band_start);
  const uint32_t place = blockIdx.x % band_tiles;
  return {.token = band_start + place % height, .column = place / height};
}

__device__ inline const uint16_t* row_or_null(const InputMatrix& matrix, int64_t row,
                                              int64_t rows) {
  return row < rows ? static_cast<const uint16_t*>(matrix.data) + row * matrix.stride : nullptr;
}

template <typename Element, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads)
    portable_gemm(const Problem problem, const PortableGrid grid) {
  __shared__ __align__(128) uint8_t stages[Tile::kStages * Tile::kStageBytes];
  const auto ring = static_cast<uint32_t>(__cvta_generic_to_shared(stages));
  const auto stage = [ring](int slot) { return ring + slot * Tile::kStageBytes; };

  const Shape& shape = problem.shape;
  const TileIndex tile = tile_of_block(grid);
  const int64_t first_token = int64_t{tile.token} * Tile::kTokens;
  const int64_t first_column =
      int64_t{tile.column} * (shape.epilogue.gated() ? Tile::kRows / 2 : Tile::kRows);

  const Loader<Tile, Tile::kTokens> tokens(
      [&](int row) { return row_or_null(problem.tokens, first_token + row, shape.m); });
  const Loader<Tile, Tile::kRows> weights([&](int row) {
    const int64_t column = first_column + (shape.epilogue.gated() ? row / 16 * 8 + row % 8 : row);
    if (shape.epilogue.gated() && row % 16 >= 8)
      return row_or_null(problem.up_weights, column, shape.n);
    return row_or_null(problem.weights, column, shape.n);
  });
#pragma unroll 1
  for (int slot = 0; slot < Tile::kStages; ++slot) {
    tokens.clear_missing_rows(stage(slot));
    weights.clear_missing_rows(stage(slot) + Tile::kWeightsOffset);
  }

  // Each turn loads one stage, and multiplies the one that was loaded kStages - 1 turns before.
  constexpr int kLead = (Tile::kStages - 1) * Tile::kDepth;
  Accumulator<Element, Tile> sums;
  int slot = 0;
#pragma unroll 1
  for (int64_t first_k = 0; first_k < shape.k + kLead; first_k += Tile::kDepth) {
    wait_for_copies<Tile::kStages - 2>();
    __syncthreads();  // the oldest stage is whole, and no warp still reads the one to be refilled
    if (first_k < shape.k) {
      tokens.load(stage(slot), first_k, shape.k);
      weights.load(stage(slot) + Tile::kWeightsOffset, first_k, shape.k);
    }
    commit_copies();
    slot = slot + 1 == Tile::kStages ? 0 : slot + 1;
    if (first_k >= kLead) sums.add_stage(stage(slot));
  }
  sums.store(problem, first_token, first_column);
}

}  // namespace solgemm::internal::portable
