// A storing warp's share of a tile, in each form. It leaves tensor memory a chunk at a time, which
// is two patches. For each tile call begin, and then for each chunk start_loads, stage and write.
#pragma once

#include "kernels/blackwell/accumulators.cuh"
#include "kernels/epilogue/fragment.cuh"
#include "kernels/epilogue/writers.cuh"

namespace solgemm::internal::blackwell {

inline constexpr int kPatches = kWarpThreads / kPatchRows;
inline constexpr int kPatchSums = kPatchRows * kPatchTokens / kWarpThreads;
static_assert(kLoadColumns == kPatchTokens && kLoadColumns == kPatchRows);

using Chunk = float[kPatches][kPatchSums];

// A warp may read only these lanes, and the 31 after.
__device__ inline int first_lane_of(int warp) { return warp % kWarpgroupWarps * kWarpThreads; }

// The weight rows in the warp's lanes, by its warpgroup's half of the tokens. An MMA of half the
// height fills only the first 16 lanes of each warp.
template <typename Variant, typename Isa>
class SwappedShare {
 public:
  static constexpr int kChunkColumns = kPatchTokens;

  __device__ SwappedShare(const TiledParams& params, int warp)
      : params_(params),
        warp_(warp),
        rows_(Variant::mma(params, 0).m / kWarpgroupWarps),
        writer_(params, warp, patch_row(0)) {}

  __device__ void begin(const Tile& tile) {
    tile_ = {tile};
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      bias_[patch] = load_row_bias<Element>(params_.output, tile, patch_row(patch));
    }
    first_ = first_token_of(warp_ / kWarpgroupWarps);
    end_ = first_token_of((warp_ / kWarpgroupWarps) + 1);
    writer_.begin({tile.column, tile.token + first_, tile.columns, end_ - first_}, 0);
  }

  [[nodiscard]] __device__ int first_column() const { return first_; }
  [[nodiscard]] __device__ int end_column() const { return end_; }
  [[nodiscard]] __device__ bool has_patch(int patch) const { return patch * kPatchRows < rows_; }

  [[nodiscard]] __device__ int patch_row(int patch) const {
    return (warp_ % kWarpgroupWarps * rows_) + (patch * kPatchRows);
  }

  // A tile's last 8 tokens come with 8 more columns of its accumulator, which are never stored.
  __device__ void start_loads(const Accumulators<Variant, Isa>& accumulators, int column,
                              Chunk& sums) const {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      if (!has_patch(patch)) continue;
      Isa::start_load(accumulators.address(first_lane_of(warp_) + (patch * kPatchRows), column),
                      sums[patch]);
    }
  }

  __device__ void stage(int column, Chunk& sums) const {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      if (!has_patch(patch)) continue;
      float (&own)[kPatchSums] = sums[patch];
      finish_sums<Element>(
          params_.output,
          SwappedFragment<FoundTile>{{tile_, {patch_row(patch), column}}, bias_[patch]}, own);
      __syncwarp();
      if (params_.output.epilogue.f32_output) continue;
      writer_.stage(0, patch * kPatchRows, round_four<Element>(own),
                    round_four<Element>(own + (kPatchSums / 2)));
    }
  }

  __device__ void write(int /*column*/) {
    if (!params_.output.epilogue.f32_output) writer_.write();
    __syncwarp();
  }

 private:
  using Element = Variant::Element;
  static_assert(SwappedWriter<kLanes>::kTokens == kChunkColumns);

  [[nodiscard]] __device__ int first_token_of(int warpgroup) const {
    const int tokens = tile_.found.tokens;
    return min(tokens,
               ceil_div(tokens, kChunkColumns) * warpgroup / kStoringWarpgroups * kChunkColumns);
  }

  const TiledParams& params_;
  int warp_;
  int rows_;
  SwappedWriter<kLanes> writer_;
  FoundTile tile_{};
  RowBias bias_[kPatches];
  int first_ = 0;
  int end_ = 0;
};

// 16 tokens of the warp's lanes, the two warpgroups taking 16 each, by all the weight rows.
template <typename Variant, typename Isa>
class PlainShare {
 public:
  static constexpr int kChunkColumns = kPatches * kPatchRows;

  __device__ PlainShare(const TiledParams& params, int warp)
      : output_(params.output),
        first_token_(first_lane_of(warp) + (warp / kWarpgroupWarps * kPatchTokens)),
        width_(Variant::mma(params, 0).n),
        writer_(params, warp) {}

  __device__ void begin(const Tile& tile) {
    tile_ = {tile};
    writer_.begin(tile, first_token_);
  }

  [[nodiscard]] __device__ static int first_column() { return 0; }
  [[nodiscard]] __device__ int end_column() const { return width_; }

  __device__ void start_loads(const Accumulators<Variant, Isa>& accumulators, int column,
                              Chunk& sums) const {
    Isa::start_load(accumulators.address(first_token_, column), sums[0]);
    if (column + kPatchRows == width_) return;
    Isa::start_load(accumulators.address(first_token_, column + kPatchRows), sums[1]);
  }

  __device__ void stage(int column, Chunk& sums) const {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      const BySide<int> corner{first_token_, column + (patch * kPatchRows)};
      finish_sums<Element>(output_, PlainFragment<Element, FoundTile>{{tile_, corner}, output_},
                           sums[patch]);
      __syncwarp();
    }
    if (output_.epilogue.f32_output) return;
    const int group = results_of(column) % PlainWriter::kColumns / kGroupRows;
    const auto rounded = [&](int patch, int half) {
      return round_four<Element>(sums[patch] + (half * kPatchSums / 2));
    };
    if (output_.epilogue.gated()) {
      writer_.stage(group, rounded(0, 0), rounded(1, 0));
    } else {
      writer_.stage(group, rounded(0, 0), rounded(0, 1));
      writer_.stage(group + 2, rounded(1, 0), rounded(1, 1));
    }
  }

  // Whole lines of C, so not after every chunk.
  __device__ void write(int column) {
    const int end = column + kChunkColumns;
    if (output_.epilogue.f32_output) return;
    if (end >= width_ || results_of(end) % PlainWriter::kColumns == 0) writer_.write();
  }

 private:
  using Element = Variant::Element;

  [[nodiscard]] __device__ uint32_t results_of(uint32_t weight_rows) const {
    return output_.epilogue.gated() ? weight_rows / 2 : weight_rows;
  }

  const Output& output_;
  int first_token_;
  int width_;
  PlainWriter writer_;
  FoundTile tile_{};
};

}  // namespace solgemm::internal::blackwell
