#include "kernels/portable/params.h"

#include "error.h"

namespace solgemm::internal::portable {
namespace {

void add_packed_weights(const Problem& problem, const Geometry& geometry, Params& params) {
  const auto& matrices = std::get<PackedMatrices>(problem.weights);
  const bool gated = problem.shape.epilogue.gated();
  params.units[0] = matrices.first.first_unit();
  params.units[1] = gated ? matrices.up.first_unit() : params.units[0];
  params.box_bytes = matrices.first.layout.row(0, 1);
  const TilePlan tile{.rows = geometry.rows, .skewed = is_skewed(problem.shape)};
  params.index = PackedIndex::of(matrices, gated, tile, geometry.warp.boxes());
}

}  // namespace

Params params_of(const Problem& problem, const Plan& plan, const Geometry& geometry) {
  const Shape& shape = problem.shape;
  const int depth = geometry.warp.depth;
  const int columns = geometry.rows / shape.epilogue.rows_per_column();
  const auto token_tiles = ceil_div<int64_t>(shape.m, geometry.tokens);
  const auto column_tiles = ceil_div<int64_t>(shape.n, columns);
  const auto tile_stages = ceil_div<int64_t>(shape.k, depth);
  if (token_tiles * column_tiles > INT32_MAX) {
    throw Failure(SOLGEMM_UNSUPPORTED, "m and n make more tiles than one launch can hold");
  }
  if (shape.k / kBoxK > INT32_MAX / 4) {
    throw Failure(SOLGEMM_UNSUPPORTED, "k makes more stages than one launch can count");
  }
  Params params{.tile_columns = columns,
                .tile_tokens = geometry.tokens,
                .token_tiles = static_cast<uint32_t>(token_tiles),
                .column_tiles = static_cast<uint32_t>(column_tiles),
                .tiles = static_cast<uint32_t>(token_tiles * column_tiles),
                .consumers = geometry.consumers(),
                .row_warps = geometry.rows / geometry.warp.rows,
                .producers = geometry.producers(shape.inputs_aligned),
                .stages = plan.pipeline.stages,
                .stage_bytes = geometry.stage_bytes(),
                .weights_offset = geometry.token_bytes(),
                .masks_offset = geometry.copied_bytes(),
                .k = shape.k,
                .tile_stages = static_cast<uint32_t>(tile_stages),
                .split_stages = static_cast<uint32_t>(plan.parts.count > 1 ? plan.parts.k / depth
                                                                           : tile_stages),
                .aligned_stages = static_cast<uint32_t>(shape.inputs_aligned ? shape.k / depth : 0),
                .streams_weights = token_tiles <= kBandTiles,
                .dense = {problem.tokens},
                .units = {},
                .box_bytes = 0,
                .expert_bytes = 0,
                .index = {},
                .output = WideOutput::of(problem)};
  if (const auto* dense = std::get_if<DenseMatrices>(&problem.weights)) {
    params.dense[kFirst] = dense->first;
    params.dense[kUp] = dense->up;
  } else {
    add_packed_weights(problem, geometry, params);
  }
  return params;
}

}  // namespace solgemm::internal::portable
