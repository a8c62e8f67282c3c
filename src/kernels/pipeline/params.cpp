#include "kernels/pipeline/params.h"

#include <algorithm>
#include <bit>

#include "kernels/pipeline/tensor_map.h"
#include "plan/planning.h"

namespace solgemm::internal {
namespace {

void add_tail(const Shape& shape, const Plan& plan, Schedule& schedule) {
  const Tail tail = tail_of(plan, shape);
  const auto token_jobs = ceil_div<int64_t>(shape.m - tail.first_token, plan.schedule.tail_tokens);
  schedule.jobs = static_cast<uint32_t>(tail.jobs_before + (tail.weight_jobs * token_jobs));
  schedule.tail_start = static_cast<uint32_t>(tail.jobs_before);
  schedule.tail_first_weight_job = static_cast<uint32_t>(tail.first_weight_job);
  schedule.tail_token_jobs = Divisor(token_jobs);
  schedule.tail_first_token = static_cast<int>(tail.first_token);
  schedule.tail_tokens = plan.schedule.tail_tokens;
}

// A packed tile stays in its place, which decides how many lists of exceptions it spans.
int last_column(const Shape& shape, const Plan& plan) {
  if (plan.tile.format == WeightFormat::kPacked) return INT32_MAX;
  return std::max(0, round_up(static_cast<int>(shape.n), kGroupRows) - tile_columns(plan, shape));
}

// What one CTA fetches of a tile's tokens. The MMA's spare ones are never stored.
int fetched_tokens(const Shape& shape, const Plan& plan, const TileDemand& demand, int tokens) {
  const bool whole_tile = demand.stored_tokens == plan.tile.tokens;
  const int wanted = whole_tile ? static_cast<int>(std::min<int64_t>(tokens, shape.m)) : tokens;
  return ceil_div(wanted, sharers(plan).tokens);
}

Schedule make_schedule(const Shape& shape, const Plan& plan) {
  const JobGrid jobs = job_grid(plan, shape);
  const int64_t band_tiles = plan.schedule.band_tiles;
  const int64_t last_band = (jobs.along_tokens - 1) / band_tiles;
  return {.tile_columns = tile_columns(plan, shape),
          .tile_tokens = plan.tile.tokens,
          .job_columns = job_columns(plan, shape),
          .job_tokens = job_tokens(plan),
          .rank_columns = job_columns(plan, shape) - tile_columns(plan, shape),
          .rank_tokens = job_tokens(plan) - plan.tile.tokens,
          .last_column = last_column(shape, plan),
          .all_tokens = static_cast<int>(shape.m),
          .cluster = plan.cluster.neighbours(),
          .clusters = static_cast<uint32_t>(plan.schedule.ctas / plan.cluster.ctas),
          .jobs = static_cast<uint32_t>(jobs.count()),
          .band_tiles = Divisor(band_tiles),
          .band_jobs = Divisor(band_tiles * jobs.along_weights),
          .last_band = static_cast<uint32_t>(last_band),
          .last_band_tiles = Divisor(jobs.along_tokens - (last_band * band_tiles)),
          .tail_start = static_cast<uint32_t>(jobs.count())};
}

// With no activations to hide, it holds up a stream of weights, and crowds a short K's stores.
bool gains_by_a_lead(const Shape& shape, const Plan& plan) {
  constexpr int64_t kShortestK = 768;
  return shape.epilogue.gated() || (shape.m > job_tokens(plan) && shape.k >= kShortestK);
}

// The ring must hold them all while the second consumer waits, or the first would wait for it too.
uint8_t lead_steps(const TiledParams& params, const TileDemand& demand) {
  return static_cast<uint8_t>(std::min({ceil_div(demand.lead_boxes, params.stage_boxes),
                                        params.token_stages - 1, params.steps / 2}));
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
  params.steps = round_up(ceil_div(own_k(plan, shape), pipeline.stage_k),
                          std::max(pipeline.run_stages, demand.stages_at_a_time));
  params.boxes = params.steps * params.stage_boxes;
  params.whole_boxes = std::max(1, static_cast<int>(shape.k / kBoxK));
  params.part_steps = plan.parts.k / pipeline.stage_k;
  params.weights_streamed =
      params.schedule.last_band == 0 && weight_bytes(shape) > kLargestKeptWeightBytes;
  params.drains = pipeline.drains;
  if (gains_by_a_lead(shape, plan)) params.lead_steps = lead_steps(params, demand);
  params.tokens_streamed = plan.schedule.streams_tokens;
  // Returns the bytes that a stage then receives.
  const auto map_tokens = [&](int tile_tokens, CUtensorMap& map) {
    const int rows = fetched_tokens(shape, plan, demand, tile_tokens);
    map = matrix_map(problem.tokens, shape.m, shape.k, rows, plan.kernel);
    const int shares = sharers(plan).tokens * demand.stored_tokens / plan.tile.tokens;
    return shares * rows * kLineBytes * params.stage_boxes;
  };
  params.token_bytes = map_tokens(plan.tile.tokens, maps.tokens);
  if (plan.schedule.tail_tokens > 0) {
    add_tail(shape, plan, params.schedule);
    params.tail_token_bytes = map_tokens(plan.schedule.tail_tokens, maps.tail_tokens);
  }
  return params;
}

ByOperand<int64_t> first_wave(const Shape& shape, const Schedule& schedule) {
  const int64_t band_tiles = schedule.band_tiles.value();
  const auto weight_jobs = ceil_div<int64_t>(schedule.clusters, band_tiles);
  const int64_t bands = ceil_div(schedule.clusters, schedule.band_jobs.value());
  return {std::min(shape.n, weight_jobs * schedule.job_columns),
          std::min(shape.m, bands * band_tiles * schedule.job_tokens)};
}

FirstLines first_lines_of(const InputMatrix& matrix, int64_t rows, const TiledParams& params,
                          int64_t most_boxes) {
  const uint64_t boxes =
      std::clamp<int64_t>(most_boxes, 1, std::min<int64_t>(params.whole_boxes, params.boxes));
  return {.data = matrix.data,
          .stride = matrix.stride * kElementBytes,
          .box_stride = kLineBytes,
          .count = static_cast<uint32_t>(rows),
          .boxes_log2 = static_cast<int>(std::bit_width(boxes)) - 1};
}

}  // namespace solgemm::internal
