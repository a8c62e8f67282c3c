#pragma once

#include <cstdint>

#include "kernels/portable/params.h"
#include "kernels/schedule/tile.h"

namespace solgemm::internal::portable {

using WideTile = TileOf<int64_t>;

// CTAs sweep the columns in bands of a few token tiles, so that both operands stay in L2.
__device__ inline WideTile tile_at(const Params& params, uint32_t index) {
  uint32_t column = index;
  uint32_t token = 0;
  if (params.token_tiles > 1) {  // spares a short call the divisions
    const uint32_t band_height = min(params.token_tiles, uint32_t{kBandTiles});
    const uint32_t band_tiles = band_height * params.column_tiles;
    const uint32_t band_start = index / band_tiles * band_height;
    const uint32_t height = min(band_height, params.token_tiles - band_start);
    column = index % band_tiles / height;
    token = band_start + (index % band_tiles % height);
  }
  return {int64_t{column} * params.tile_columns, int64_t{token} * params.tile_tokens,
          params.tile_columns, params.tile_tokens};
}

}  // namespace solgemm::internal::portable
