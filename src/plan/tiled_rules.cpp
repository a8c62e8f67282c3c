#include "plan/tiled_rules.h"

#include <bit>

namespace solgemm::internal {
namespace {

const char* broken_tile_rule(const Plan& plan, const Shape& shape) {
  const TilePlan& tile = plan.tile;
  if (!shape.inputs_aligned) return "TMA cannot address its operands";
  if (tile.format != shape.format) return "its tile reads the other format of weights";
  const int neighbours = plan.cluster.neighbours();
  if (neighbours != 1 && neighbours != kPair) return "a cluster is one CTA or two, or splits K";
  const int row_step = kGroupRows * shape.epilogue.rows_per_column() * sharers(plan).weights;
  if (tile.rows <= 0 || tile.rows % row_step != 0) return "its copies split a group of weight rows";
  if (tile.tokens <= 0 || tile.tokens % kGroupRows != 0) return "its tokens are no multiple of 8";
  return nullptr;
}

const char* broken_parts_rule(const Plan& plan, const Shape& shape) {
  const Parts& parts = plan.parts;
  if (plan.cluster.splits_k && (parts.count == 1 || plan.cluster.ctas != parts.count)) {
    return "a cluster that splits K has a CTA for each part";
  }
  if (parts.count == 1) return nullptr;
  if (plan.tile.form != Form::kSwapped &&
      (plan.cluster.splits_k || plan.kernel != Kernel::kHopper)) {
    return "a plain tile takes the parts of K in turn, on Hopper";
  }
  if (plan.schedule.tail_tokens != 0 || plan.pipeline.run_stages != 1) {
    return "with K in parts, a tile has neither runs nor a tail";
  }
  const int stage_k = plan.pipeline.stage_k;
  if (stage_k <= 0 || parts.k % stage_k != 0) return "a part of K is not whole stages";
  if (parts.count > kMostSplits || !std::has_single_bit(static_cast<unsigned>(parts.count)) ||
      int64_t{parts.count} * parts.k < shape.k) {
    return "2, 4 or 8 parts cover K";
  }
  return nullptr;
}

const char* broken_schedule_rule(const Plan& plan, const Shape& shape) {
  const SchedulePlan& schedule = plan.schedule;
  if (schedule.ctas <= 0 || schedule.ctas % plan.cluster.ctas != 0) {
    return "its grid is not whole clusters";
  }
  if (plan.cluster.splits_k && schedule.ctas != job_grid(plan, shape).count() * plan.cluster.ctas) {
    return "a cluster that splits K takes one tile";
  }
  if (schedule.band_tiles < 1) return "a band has no tile";
  if (schedule.tail_tokens != 0 && (plan.tile.form != Form::kSwapped || schedule.tail_tokens < 0 ||
                                    schedule.tail_tokens >= plan.tile.tokens)) {
    return "a tail is a narrower swapped tile";
  }
  return nullptr;
}

}  // namespace

const char* broken_tiling_rule(const Plan& plan, const Shape& shape) {
  if (const char* rule = broken_tile_rule(plan, shape)) return rule;
  if (const char* rule = broken_parts_rule(plan, shape)) return rule;
  return broken_schedule_rule(plan, shape);
}

const char* broken_pipeline_rule(const Plan& plan, const TileDemand& demand, const Gpu& gpu) {
  constexpr int kMostBytesOfABarrier = (1 << 20) - 1;
  const PipelinePlan& pipeline = plan.pipeline;
  if (pipeline.stage_k <= 0 || pipeline.stage_k % kBoxK != 0) return "a stage is not whole boxes";
  if (pipeline.token_lag < 0 || pipeline.token_stages() < 2 || pipeline.stages > kMaxStages) {
    return "a ring has 2 to 16 stages";
  }
  if (!std::has_single_bit(static_cast<unsigned>(pipeline.run_stages)) ||
      pipeline.stages % pipeline.run_stages != 0 || pipeline.stages < 2 * pipeline.run_stages) {
    return "a ring holds two or more whole runs, of a power of two stages";
  }
  const SharedLayout shared = shared_layout(plan, demand);
  if (shared.total_bytes > gpu.shared_bytes) return "it needs more shared memory than a CTA has";
  if (plan.cluster.neighbours() *
          ((pipeline.run_stages * shared.weight_stage_bytes) + shared.token_stage_bytes) >
      kMostBytesOfABarrier) {
    return "a barrier cannot count a stage's bytes";
  }
  return nullptr;
}

}  // namespace solgemm::internal
