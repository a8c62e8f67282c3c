// A storing warp's share of a tile, in each form. It leaves tensor memory a chunk at a time, which
// is two subtiles. For each tile call begin, and then for each chunk start_loads, stage and write.
#pragma once

#include "kernels/blackwell/accumulators.cuh"
#include "kernels/epilogue/fragment.cuh"
#include "kernels/epilogue/writers.cuh"

namespace solgemm::internal::blackwell {

inline constexpr int kSubtiles = kWarpThreads / kSubtileRows;
inline constexpr int kSubtileAccum = kSubtileRows * kSubtileTokens / kWarpThreads;
static_assert(kLoadColumns == kSubtileTokens && kLoadColumns == kSubtileRows);

using Chunk = float[kSubtiles][kSubtileAccum];

// A warp may read only these lanes, and the 31 after.
__device__ inline int first_lane_of(int warp) { return warp % kWarpgroupWarps * kWarpThreads; }

// The weight rows in the warp's lanes, by its warpgroup's half of the tokens. An MMA of half the
// height fills only the first 16 lanes of each warp.
template <typename Variant, typename Isa>
class SwappedShare {
 public:
  static constexpr int kChunkColumns = kSubtileTokens;

  __device__ SwappedShare(const DenseParams& params, int warp)
      : params_(params),
        warp_(warp),
        rows_(Variant::mma(params, 0).m / kWarpgroupWarps),
        writer_(params, warp, subtile_row(0)) {}

  __device__ void begin(const Tile& tile) {
    tile_ = {tile};
#pragma unroll
    for (int subtile = 0; subtile < kSubtiles; ++subtile) {
      bias_[subtile] = load_row_bias<Element>(params_.output, tile, subtile_row(subtile));
    }
    first_ = first_token_of(warp_ / kWarpgroupWarps);
    end_ = first_token_of((warp_ / kWarpgroupWarps) + 1);
    writer_.begin({tile.column, tile.token + first_, tile.columns, end_ - first_}, 0);
  }

  [[nodiscard]] __device__ int first_column() const { return first_; }
  [[nodiscard]] __device__ int end_column() const { return end_; }
  [[nodiscard]] __device__ bool has_subtile(int subtile) const {
    return subtile * kSubtileRows < rows_;
  }

  [[nodiscard]] __device__ int subtile_row(int subtile) const {
    return (warp_ % kWarpgroupWarps * rows_) + (subtile * kSubtileRows);
  }

  // A tile's last 8 tokens come with 8 more columns of its accumulator, which are never stored.
  __device__ void start_loads(const Accumulators<Variant, Isa>& accumulators, int column,
                              Chunk& accum) const {
#pragma unroll
    for (int subtile = 0; subtile < kSubtiles; ++subtile) {
      if (!has_subtile(subtile)) continue;
      Isa::start_load(accumulators.address(first_lane_of(warp_) + (subtile * kSubtileRows), column),
                      accum[subtile]);
    }
  }

  __device__ void stage(int column, Chunk& accum) const {
#pragma unroll
    for (int subtile = 0; subtile < kSubtiles; ++subtile) {
      if (!has_subtile(subtile)) continue;
      float (&own)[kSubtileAccum] = accum[subtile];
      run_epilogue<Element>(
          params_.output,
          SwappedFragment<KnownTile>{{tile_, {subtile_row(subtile), column}}, bias_[subtile]}, own);
      __syncwarp();
      if (params_.output.epilogue.f32_output) continue;
      writer_.stage(0, subtile * kSubtileRows, round_four<Element>(own),
                    round_four<Element>(own + (kSubtileAccum / 2)));
    }
  }

  __device__ void write(int /*column*/) {
    if (!params_.output.epilogue.f32_output) writer_.write();
    __syncwarp();
  }

 private:
  using Element = Variant::Element;
  static_assert(SwappedWriter<kLanes, DenseParams>::kTokens == kChunkColumns);

  [[nodiscard]] __device__ int first_token_of(int warpgroup) const {
    const int tokens = tile_.found.tokens;
    return min(tokens,
               ceil_div(tokens, kChunkColumns) * warpgroup / kStoringWarpgroups * kChunkColumns);
  }

  const DenseParams& params_;
  int warp_;
  int rows_;
  SwappedWriter<kLanes, DenseParams> writer_;
  KnownTile tile_{};
  RowBias bias_[kSubtiles];
  int first_ = 0;
  int end_ = 0;
};

// 16 tokens of the warp's lanes, the two warpgroups taking 16 each, by all the weight rows.
template <typename Variant, typename Isa>
class PlainShare {
  using Writer = PlainWriter<DenseParams>;
  using Output = DenseParams::Output;

 public:
  static constexpr int kChunkColumns = kSubtiles * kSubtileRows;

  __device__ PlainShare(const DenseParams& params, int warp)
      : output_(params.output),
        first_token_(first_lane_of(warp) + (warp / kWarpgroupWarps * kSubtileTokens)),
        width_(Variant::mma(params, 0).n),
        writer_(params, warp) {}

  __device__ void begin(const Tile& tile) {
    tile_ = {tile};
    writer_.begin(tile, first_token_);
  }

  [[nodiscard]] __device__ static int first_column() { return 0; }
  [[nodiscard]] __device__ int end_column() const { return width_; }

  __device__ void start_loads(const Accumulators<Variant, Isa>& accumulators, int column,
                              Chunk& accum) const {
    Isa::start_load(accumulators.address(first_token_, column), accum[0]);
    if (column + kSubtileRows == width_) return;
    Isa::start_load(accumulators.address(first_token_, column + kSubtileRows), accum[1]);
  }

  __device__ void stage(int column, Chunk& accum) const {
#pragma unroll
    for (int subtile = 0; subtile < kSubtiles; ++subtile) {
      const BySide<int> corner{first_token_, column + (subtile * kSubtileRows)};
      run_epilogue<Element>(output_,
                            PlainFragment<Element, KnownTile, Output>{{tile_, corner}, output_},
                            accum[subtile]);
      __syncwarp();
    }
    if (output_.epilogue.f32_output) return;
    const int group = results_of(column) % Writer::kColumns / kGroupRows;
    const auto rounded = [&](int subtile, int half) {
      return round_four<Element>(accum[subtile] + (half * kSubtileAccum / 2));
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
    if (end >= width_ || results_of(end) % Writer::kColumns == 0) writer_.write();
  }

 private:
  using Element = Variant::Element;

  [[nodiscard]] __device__ uint32_t results_of(uint32_t weight_rows) const {
    return output_.epilogue.gated() ? weight_rows / 2 : weight_rows;
  }

  const Output& output_;
  int first_token_;
  int width_;
  Writer writer_;
  KnownTile tile_{};
};

}  // namespace solgemm::internal::blackwell
