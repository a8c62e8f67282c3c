// What a tuned kernel is told about one call.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "divisor.h"
#include "kernels/epilogue/output.h"
#include "plan/geometry.h"

namespace solgemm::internal {

struct Schedule {
  int tile_columns;
  int tile_tokens;
  int job_columns;
  int job_tokens;
  int rank_columns;  // from one CTA's tile to the next in its cluster
  int rank_tokens;
  int last_column;  // at which a tile may start
  int all_tokens;
  int cluster;  // CTAs whose tiles are neighbours
  uint32_t clusters;
  uint32_t jobs;
  Divisor band_tiles;  // jobs along M that meet every weight before the next ones start
  Divisor band_jobs;
  uint32_t last_band;
  Divisor last_band_tiles;
  uint32_t tail_start;  // the first job of narrower tiles; `jobs` if there is none
  uint32_t tail_first_weight_job = 0;
  Divisor tail_token_jobs{};
  int tail_first_token = 0;
  int tail_tokens = 0;
};

// All that does not depend on the weights' format.
struct TiledParams {
  Schedule schedule;
  SharedLayout shared;
  int stages;
  int run_stages;
  int token_stages;
  int stage_boxes;
  int run_boxes;
  int steps;             // stages that a CTA takes along K, for one tile
  int boxes;             // the same in boxes
  uint32_t whole_boxes;  // that a row has, or 1
  int part_steps;        // if K is in parts
  int token_bytes;       // that are fetched for a stage
  int tail_token_bytes;
  bool weights_streamed;  // one band: all who read a weight do so at about the same time
  bool tokens_streamed;   // the same of the tokens
  bool drains;
  uint8_t lead_steps;  // the last of a tile, which two consumers take one after the other
  Output output;
};

struct TensorMaps {
  CUtensorMap weights;
  CUtensorMap second_weights;  // up weights or inner runs; else the same, as it is prefetched
  CUtensorMap tokens;
  CUtensorMap tail_tokens;
  CUtensorMap edge_groups;  // see DenseLayout
  CUtensorMap edge_rows;
};

// Lines that the first wave begins with, for prefetching without a tensor map: `count` places,
// `stride` bytes apart, in each of the first boxes.
struct FirstLines {
  const void* data;
  int64_t stride;
  int64_t box_stride;
  uint32_t count;
  int boxes_log2;
};

// `Layout` is a format of kernels/weights/. The maps come last, so that the first instructions
// find what they read in few lines of the constant cache.
template <typename Layout>
struct KernelParams {
  Layout weights;
  TiledParams tiled;
  TensorMaps maps;
};

// Leaves the weights' maps and Output::up_first to their layout.
TiledParams make_tiled_params(const Problem& problem, const Plan& plan, const TileDemand& demand,
                              TensorMaps& maps);

// What the first wave reads: the weight rows behind this many columns of C, and this many tokens.
ByOperand<int64_t> first_wave(const Shape& shape, const Schedule& schedule);

// Of a row-major matrix, and never past the end of a row or of a CTA's part of it.
FirstLines first_lines_of(const InputMatrix& matrix, int64_t rows, const TiledParams& params,
                          int64_t most_boxes);

}  // namespace solgemm::internal
