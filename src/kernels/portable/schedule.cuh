#pragma once

#include <cstdint>

#include "kernels/portable/params.h"
#include "kernels/schedule/tile.h"

namespace solgemm::internal::portable {

using WideTile = TileOf<int64_t>;

// Steps through one CTA's tiles. CTAs sweep the columns in bands of a few token tiles, so that both
// operands stay in L2.
class BandedTiles {
 public:
  __device__ explicit BandedTiles(const Params& params) : params_(params) {}

  [[nodiscard]] __device__ bool done() const { return index_ >= params_.tiles; }

  __device__ void advance() { index_ += gridDim.x; }

  [[nodiscard]] __device__ WideTile tile() const {
    uint32_t column = index_;
    uint32_t token = 0;
    if (params_.token_tiles > 1) {  // spares a short call the divisions
      const uint32_t band_height = min(params_.token_tiles, uint32_t{kBandTiles});
      const uint32_t band_tiles = band_height * params_.column_tiles;
      const uint32_t band_start = index_ / band_tiles * band_height;
      const uint32_t height = min(band_height, params_.token_tiles - band_start);
      column = index_ % band_tiles / height;
      token = band_start + (index_ % band_tiles % height);
    }
    return {int64_t{column} * params_.tile_columns, int64_t{token} * params_.tile_tokens,
            params_.tile_columns, params_.tile_tokens};
  }

  // As far as this tile may write it.
  [[nodiscard]] __device__ WideOutput output() const { return params_.output; }

 private:
  const Params& params_;
  uint32_t index_ = blockIdx.x;
};

}  // namespace solgemm::internal::portable
