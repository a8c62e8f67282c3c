// The Hopper kernels' part of validate.h.
#pragma once

#include "plan/hopper/variants.h"
#include "plan/tiled_rules.h"

namespace solgemm::internal::hopper {

constexpr const char* broken_packed_rule(const Plan& plan, const Shape& shape) {
  const auto& [kernel, tile, cluster, pipeline, schedule, parts] = plan;
  if (tile.form != Form::kSwapped || pipeline.run_stages != 1 || pipeline.drains) {
    return "a packed tile is swapped, and has neither runs nor draining";
  }
  if (!is_built(plan, shape)) return "no packed kernel has its tile and stage";
  if (tile.skewed != is_skewed(shape) ||
      StageMasks::of(tile, stage_boxes(plan)).slots > StageMasks::kMostSlots) {
    return "its masks have no slot for each group of rows";
  }
  if (is_thin(plan) && tile.rows > kWarpgroupWarps * kGroupRows) {
    return "a thin tile has a group of rows for each warp";
  }
  if (schedule.tail_tokens != 0 && schedule.tail_tokens != packed_tail(variant_of(plan, shape))) {
    return "no packed kernel has its tail's width";
  }
  return nullptr;
}

constexpr const char* broken_kernel_rule(const Plan& plan, const Shape& shape) {
  if (plan.parts.count > 1 && !is_built(plan, shape)) {
    return "no split-K kernel has its MMA's width";
  }
  if (plan.tile.format == WeightFormat::kPacked) return broken_packed_rule(plan, shape);
  if (consumers(plan) > kUsualConsumers) return "its tile is taller than two MMAs";
  if (!is_built(plan, shape)) return "no kernel has its MMA's width";
  const int tail_tokens = plan.schedule.tail_tokens;
  if (tail_tokens == 0) return nullptr;
  if (!has_dense_tail(plan.tile.tokens, tail_tokens)) return "no kernel has its tail's width";
  return plan.pipeline.stage_k == kBoxK ? nullptr : "a tail needs stages of one box";
}

inline const char* broken_rule(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  if (const char* rule = broken_tiling_rule(plan, shape)) return rule;
  if (const char* rule = broken_kernel_rule(plan, shape)) return rule;
  return broken_pipeline_rule(plan, tile_demand(plan), gpu);
}

}  // namespace solgemm::internal::hopper
