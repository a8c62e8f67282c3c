#include "kernels/portable/launch.h"

#include <cstdint>

#include "error.h"
#include "kernels/cuda_check.h"
#include "kernels/portable/params.h"
#include "kernels/shared_memory.h"

namespace solgemm::internal {
namespace {

using portable::Geometry;
using portable::PackedMatrix;
using portable::Params;

// Empty if they are in another format.
template <typename Matrices>
Matrices weights_as(const Problem& problem) {
  const auto* weights = std::get_if<Matrices>(&problem.weights);
  return weights == nullptr ? Matrices{} : *weights;
}

// A warp's rows are in one list of exceptions. Under a gate they are in two, or in three if the up
// rows may straddle the start of one.
int window_of(const Problem& problem, const Geometry& geometry) {
  if (!problem.shape.epilogue.gated()) return kWarpThreads;
  const bool straddles =
      weights_as<PackedMatrices>(problem).up.first_row % (geometry.warp.rows / 2) != 0;
  return kWarpThreads / (straddles ? 4 : 2);
}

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
  if (tile_stages > INT32_MAX) {
    throw Failure(SOLGEMM_UNSUPPORTED, "k makes more stages than one launch can count");
  }
  const auto dense = weights_as<DenseMatrices>(problem);
  const auto packed = weights_as<PackedMatrices>(problem);
  return {.tile_columns = columns,
          .tile_tokens = geometry.tokens,
          .token_tiles = static_cast<uint32_t>(token_tiles),
          .column_tiles = static_cast<uint32_t>(column_tiles),
          .tiles = static_cast<uint32_t>(token_tiles * column_tiles),
          .consumers = geometry.consumers(),
          .row_warps = geometry.rows / geometry.warp.rows,
          .producers = geometry.producers(shape.inputs_aligned),
          .stages = plan.pipeline.stages,
          .stage_bytes = geometry.stage_bytes(),
          .ring_offset = geometry.ring_offset(),
          .weights_offset = geometry.token_bytes(),
          .k = shape.k,
          .tile_stages = static_cast<uint32_t>(tile_stages),
          .split_stages =
              static_cast<uint32_t>(plan.parts.count > 1 ? plan.parts.k / depth : tile_stages),
          .aligned_stages = static_cast<uint32_t>(shape.inputs_aligned ? shape.k / depth : 0),
          .streams_weights = token_tiles <= portable::kBandTiles,
          .window = window_of(problem, geometry),
          .dense = {problem.tokens, dense.first, dense.up},
          .packed = {PackedMatrix::of(packed.first), PackedMatrix::of(packed.up)},
          .output = portable::WideOutput::of(problem)};
}

const void* kernel_for(const portable::Variant& variant, solgemm_dtype dtype) {
  using enum WeightFormat;
  if (variant.format == kPacked) return portable::kernel_address<SOLGEMM_BF16, kPacked>(variant);
  return dtype == SOLGEMM_BF16 ? portable::kernel_address<SOLGEMM_BF16, kDense>(variant)
                               : portable::kernel_address<SOLGEMM_F16, kDense>(variant);
}

}  // namespace

void launch_portable(const Problem& problem, const Plan& plan) {
  const Geometry geometry = portable_geometry(plan, problem.shape);
  Params params = params_of(problem, plan, geometry);
  const void* kernel = kernel_for(geometry.warp, problem.shape.dtype);
  allow_shared_memory(kernel, portable::kMostSharedBytes);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(plan.schedule.ctas);
  config.blockDim =
      dim3((params.producers * kWarpgroupThreads) + (params.consumers * kWarpThreads));
  config.dynamicSmemBytes = geometry.shared_bytes(params.stages);
  config.stream = static_cast<cudaStream_t>(problem.stream);
  void* argument = &params;
  check_cuda(cudaLaunchKernelExC(&config, kernel, &argument), "launching the portable kernel");
}

}  // namespace solgemm::internal
