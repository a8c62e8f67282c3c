// What a tuned kernel is told about one call.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/tiled/geometry.h"

namespace solgemm::internal {

// How a stage's weights are fetched. All three give the MMA the same rows in the same order.
enum class WeightCopy : uint8_t {
  kWholeRun,  // one copy that walks 8 rows at a time along K, which DRAM likes best
  kByBox,     // a copy for each box: ragged N or K
  kByGroup    // a copy for each 8 rows of each box: SwiGLU weights that one map cannot span
};

struct Schedule {
  int tile_columns;
  int tile_tokens;
  int job_columns;
  int job_tokens;
  int rank_columns;  // from one CTA's tile to the next in its cluster
  int rank_tokens;
  int cluster;
  uint32_t clusters;
  uint32_t jobs;
  uint32_t token_jobs;
  uint32_t band_tiles;  // jobs along M that meet every weight before the next ones start
  uint32_t band_jobs;
  uint32_t tail_start;  // the first job of narrower tiles; `jobs` if there is none
  uint32_t tail_first_weight_job = 0;
  uint32_t tail_token_jobs = 0;
  int tail_first_token = 0;
  int tail_tokens = 0;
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
};

struct FirstRows {
  InputMatrix matrix;
  uint32_t count;
};

// What the first wave reads first, for prefetching without a tensor map.
struct FirstLines {
  int lines_log2;         // of each row
  FirstRows matrices[3];  // weights, up weights and tokens
};

struct TiledParams {
  FirstLines first_lines;
  Schedule schedule;
  SharedLayout shared;
  Output output;
  int stages;
  int run_stages;
  int token_stages;
  int stage_boxes;
  int run_boxes;
  int steps;                 // stages that one tile takes along K
  int boxes;                 // along K
  int tail_stage_bytes;      // of tokens
  int weight_share_columns;  // what one CTA fetches of a tile's weights, as columns of C
  int weight_rank_columns;   // from one CTA's share to the next; 0 if weights are not shared
  int weight_rank_bytes;
  int weight_box_stride;
  int weight_group_stride;
  int weight_stage_overlap;  // the stages of a run interleave if one copy fetches them
  WeightCopy weight_copy;
  bool weights_streamed;  // one band: all who read a weight do so at about the same time
  bool drains;
  CUtensorMap weights;
  CUtensorMap up_weights;  // for WeightCopy::kByGroup alone
  CUtensorMap tokens;
  CUtensorMap tail_tokens;
};

TiledParams make_tiled_params(const Problem& problem, const Plan& plan, const TileDemand& demand);

}  // namespace solgemm::internal
