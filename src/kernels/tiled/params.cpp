#include "kernels/tiled/params.h"

#include <algorithm>
#include <bit>

#include "kernels/tiled/tensor_map.h"

namespace solgemm::internal {
namespace {

void add_tail(const Shape& shape, const Plan& plan, Schedule& schedule) {
  const Tail tail = tail_of(plan, shape);
  const auto token_jobs = ceil_div<int64_t>(shape.m - tail.first_token, plan.schedule.tail_tokens);
  schedule.jobs = static_cast<uint32_t>(tail.jobs_before + (tail.weight_jobs * token_jobs));
  schedule.tail_start = static_cast<uint32_t>(tail.jobs_before);
  schedule.tail_first_weight_job = static_cast<uint32_t>(tail.first_weight_job);
  schedule.tail_token_jobs = static_cast<uint32_t>(token_jobs);
  schedule.tail_first_token = static_cast<int>(tail.first_token);
  schedule.tail_tokens = plan.schedule.tail_tokens;
}

Schedule make_schedule(const Shape& shape, const Plan& plan) {
  const JobGrid jobs = job_grid(plan, shape);
  return {.tile_columns = tile_columns(plan, shape),
          .tile_tokens = plan.tile.tokens,
          .job_columns = job_columns(plan, shape),
          .job_tokens = job_tokens(plan),
          .rank_columns = job_columns(plan, shape) - tile_columns(plan, shape),
          .rank_tokens = job_tokens(plan) - plan.tile.tokens,
          .cluster = plan.cluster.ctas,
          .clusters = static_cast<uint32_t>(plan.schedule.ctas / plan.cluster.ctas),
          .jobs = static_cast<uint32_t>(jobs.count()),
          .token_jobs = static_cast<uint32_t>(jobs.along_tokens),
          .band_tiles = static_cast<uint32_t>(plan.schedule.band_tiles),
          .band_jobs = static_cast<uint32_t>(plan.schedule.band_tiles * jobs.along_weights),
          .tail_start = static_cast<uint32_t>(jobs.count())};
}

}  // namespace

TiledParams make_tiled_params(const Problem& problem, const Plan& plan, const TileDemand& demand,
                              TensorMaps& maps) {
  const Shape& shape = problem.shape;
  const PipelinePlan& pipeline = plan.pipeline;
  TiledParams params{};
  params.schedule = make_schedule(shape, plan);
  params.shared = shared_layout(plan, demand);
  params.output = Output::of(problem);
  params.stages = pipeline.stages;
  params.stage_boxes = pipeline.stage_k / kBoxK;
  params.run_stages = pipeline.run_stages;
  params.token_stages = pipeline.token_stages();
  params.run_boxes = pipeline.run_stages * params.stage_boxes;
  params.steps = round_up(static_cast<int>(ceil_div<int64_t>(shape.k, pipeline.stage_k)),
                          std::max(pipeline.run_stages, demand.stages_at_a_time));
  params.boxes = params.steps * params.stage_boxes;
  params.weights_streamed = params.schedule.band_tiles == params.schedule.token_jobs;
  params.drains = pipeline.drains;
  const auto token_map = [&](int tile_tokens) {
    return matrix_map(problem.tokens, shape.m, shape.k, tile_tokens / sharers(plan).tokens);
  };
  maps.tokens = token_map(plan.tile.tokens);
  if (const int tail_tokens = plan.schedule.tail_tokens; tail_tokens > 0) {
    add_tail(shape, plan, params.schedule);
    maps.tail_tokens = token_map(tail_tokens);
    params.tail_stage_bytes = params.shared.token_stage_bytes / plan.tile.tokens * tail_tokens;
  }
  return params;
}

ByOperand<int64_t> first_wave(const Shape& shape, const Schedule& schedule) {
  const int64_t weight_jobs = ceil_div(schedule.clusters, schedule.band_tiles);
  return {std::min(shape.n, weight_jobs * schedule.job_columns),
          std::min(shape.m, int64_t{schedule.band_tiles} * schedule.job_tokens)};
}

FirstLines first_lines_of(const InputMatrix& matrix, int64_t rows, int64_t k, int64_t most_boxes) {
  const uint64_t boxes = std::max<int64_t>(1, std::min(k / kBoxK, most_boxes));
  return {.data = matrix.data,
          .stride = matrix.stride * kElementBytes,
          .box_stride = kLineBytes,
          .count = static_cast<uint32_t>(rows),
          .boxes_log2 = static_cast<int>(std::bit_width(boxes)) - 1};
}

}  // namespace solgemm::internal
