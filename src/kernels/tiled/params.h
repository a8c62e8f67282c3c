// What a tuned kernel is told about one call.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/tiled/geometry.h"

namespace solgemm::internal {

// How a stage's weights are fetched. All three give the MMA the same rows in the same order.
enum class WeightCopy : uint8_t {
  kWholeStage,  // one copy that walks 8 rows at a time along K, which DRAM likes best
  kByBox,       // a copy for each box: ragged N or K
  kByGroup      // a copy for each 8 rows of each box: SwiGLU weights that one map cannot span
};

struct Schedule {
  int tile_columns;
  int tile_tokens;
  int cluster;
  uint32_t clusters;
  uint32_t jobs;
  uint32_t token_tiles;
  uint32_t band_tiles;  // token tiles that meet every weight before the next ones start
  uint32_t band_jobs;
};

struct Output {
  uint16_t* data;
  int64_t stride;
  const void* bias;
  int rows;
  int columns;
  bool aligned;  // every row starts on a multiple of 16 bytes
  bool swiglu;
  bool up_first;  // in each 16 weight rows of a tile, the 8 up rows precede the 8 gate rows
  bool streamed;  // C should leave L2 before anything else
};

struct TiledParams {
  CUtensorMap weights;
  CUtensorMap up_weights;  // for WeightCopy::kByGroup alone
  CUtensorMap tokens;
  Schedule schedule;
  SharedLayout shared;
  Output output;
  int stages;
  int stage_boxes;
  int steps;        // stages that one tile takes along K
  int early_steps;  // of the first tile, whose weights are fetched before anything is waited for
  int token_share;  // rows of the token tile that one CTA fetches
  int weight_box_stride;
  int weight_group_stride;
  WeightCopy weight_copy;
  bool weights_streamed;  // no later job reads them again
  int lab, lab_shift, prefetch_boxes, prefetch_lead; long long* lab_out; const char* lab_weights; long long lab_stride; // LAB
};

inline long long* lab_out = nullptr; // LAB
TiledParams make_tiled_params(const Problem& problem, const Plan& plan, const TileDemand& demand);

}  // namespace solgemm::internal
