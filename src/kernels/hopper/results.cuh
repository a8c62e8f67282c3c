// A tile's finished results, which wait in registers and leave for C a chunk at a time. There is a
// class for each operand order; for each tile call expect, take, and store_chunk in order.
// Registers have no run-time index, so in store_chunk every patch has its own predicated
// instruction.
#pragma once

#include "kernels/hopper/tile.h"
#include "kernels/tiled/epilogue.cuh"

namespace solgemm::internal::hopper {

// A warp holds 16 weight rows by kWidth tokens.
template <typename Element, int kWidth>
class SwappedResults {
  using Writer = ChunkWriter<kMmaRows>;

 public:
  static constexpr int kChunks = ceil_div(kWidth, Writer::kTokens);

  // `warp` counts those that multiply.
  __device__ SwappedResults(const TiledParams& params, int warp)
      : params_(params), warp_(warp), writer_(params, warp, warp % kWarpgroupWarps * kPatchRows) {}

  __device__ void expect(const Tile& tile) {
    bias_ = load_row_bias<Element>(params_.output, tile, warp_ * kPatchRows);
    writer_.begin(tile, warp_ / kWarpgroupWarps * kMmaRows);
  }

  template <bool kSwiglu>
  __device__ void take(const float (&sums)[kWidth / 2]) {
#pragma unroll
    for (int half = 0; half < kHalfPatches; ++half) {
      halves_[half] =
          finish_sums<Element, kSwiglu>(&sums[4 * half], bias_, params_.output.up_first);
    }
  }

  __device__ void store_chunk(int chunk) {
#pragma unroll
    for (int half = 0; half < kHalfPatches; half += 2) {
      const int token = half * kPatchTokens / 2;
      if (token / Writer::kTokens != chunk) continue;
      writer_.stage(token % Writer::kTokens, 0, halves_[half],
                    halves_[min(half + 1, kHalfPatches - 1)]);
    }
    writer_.write();
  }

 private:
  static constexpr int kHalfPatches = 2 * kWidth / kPatchTokens;

  const TiledParams& params_;
  int warp_;
  Writer writer_;
  RowBias bias_;
  uint2 halves_[kHalfPatches] = {};
};

// A warp holds 16 tokens by kWidth weight rows. Those are whole lines of C, so it needs no barrier.
template <typename Element, int kWidth>
class PlainResults {
  static constexpr int kChunkColumns = kLineBytes / 2;

 public:
  static constexpr int kChunks = ceil_div(kWidth, kChunkColumns);

  __device__ PlainResults(const TiledParams& params, int warp)
      : params_(params),
        warp_(warp),
        buffer_(shared_base() + params.shared.chunks + (warp * kPatchTokens * kLineBytes)) {
    static_assert(kWarpgroupWarps * kPatchTokens * kLineBytes == 2 * kChunkBytes);
  }

  __device__ void expect(const Tile& tile) {
    tile_ = tile;
    cursor_ = cursor_at(params_, tile, tile.token + (warp_ * kPatchTokens) + (ptx::lane() / 8),
                        tile.column + (ptx::lane() % 8 * kVectorElements));
  }

  template <bool kSwiglu>
  __device__ void take(float (&sums)[kWidth / 2]) {
    add_bias(sums);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (kSwiglu && group >= kGroups / 2) {
        groups_[group] = {};  // never written to C, and this frees their registers
      } else if (kSwiglu) {
        const float* pair = &sums[8 * group];
        const bool up_first = params_.output.up_first;
        groups_[group] = {pack_swiglu<Element>({pair[0], pair[1]}, {pair[4], pair[5]}, up_first),
                          pack_swiglu<Element>({pair[2], pair[3]}, {pair[6], pair[7]}, up_first)};
      } else {
        const float* own = &sums[4 * group];
        groups_[group] = {pack<Element>(own[0], own[1]), pack<Element>(own[2], own[3])};
      }
    }
  }

  __device__ void store_chunk(int chunk) {
    constexpr int kChunkGroups = kChunkColumns / kGroupRows;
    const uint32_t lane = ptx::lane();
    const uint32_t patch = address(lane % kPatchTokens, lane / kPatchTokens);
#pragma unroll
    for (int group = 0; group < kGroups; group += 2) {
      if (group / kChunkGroups != chunk) continue;
      ptx::store_matrices(
          patch ^ (group % kChunkGroups * kVectorBytes),
          {groups_[group].x, groups_[group].y, groups_[group + 1].x, groups_[group + 1].y});
    }
    __syncwarp();
    const auto source = [&](uint32_t token) { return address(token + (lane / 8), lane % 8); };
    write_vectors<4, 4>(params_.output, cursor_, {source(0), source(4), source(8), source(12)});
    __syncwarp();
    cursor_.destination += kChunkColumns;
    cursor_.columns_left -= kChunkColumns;
  }

 private:
  static constexpr int kGroups = kWidth / kGroupRows;

  // A lane has two weight rows of every 8, so the warp loads each bias once and passes it round.
  __device__ void add_bias(float (&sums)[kWidth / 2]) const {
    if (params_.output.bias == nullptr) {
#pragma unroll
      for (float& sum : sums) sum = __fadd_rn(sum, 0.0F);
      return;
    }
    float biases[(kWidth + kWarpThreads - 1) / kWarpThreads];
#pragma unroll
    for (int row = 0; row < kWidth; row += kWarpThreads) {
      biases[row / kWarpThreads] = bias_of_row<Element>(params_.output, tile_, row + ptx::lane());
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = group * kGroupRows;
        const float bias = __shfl_sync(~0U, biases[row / kWarpThreads],
                                       (row % kWarpThreads) + (ptx::lane() % 4 * 2) + i);
        sums[(4 * group) + i] = __fadd_rn(sums[(4 * group) + i], bias);
        sums[(4 * group) + i + 2] = __fadd_rn(sums[(4 * group) + i + 2], bias);
      }
    }
  }

  // The XOR spreads a column of vectors over all banks.
  [[nodiscard]] __device__ uint32_t address(uint32_t token, uint32_t vector) const {
    return buffer_ + (token * kLineBytes) + ((vector ^ (token % 8)) * kVectorBytes);
  }

  const TiledParams& params_;
  int warp_;
  uint32_t buffer_;
  Tile tile_{};
  OutputCursor cursor_;
  uint2 groups_[kGroups] = {};
};

}  // namespace solgemm::internal::hopper
