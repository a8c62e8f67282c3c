// The rings that a tile can have: its stages' length and number, and whether they drain.
#pragma once

#include "plan/hopper/cost.h"
#include "plan/hopper/geometry.h"
#include "plan/planning.h"

namespace solgemm::internal::hopper {

inline constexpr int kMostBoxes = kMaxStageK / kBoxK;
inline constexpr int kFewestStages = 3;

// Whether stages of so many boxes still make a ring, and divide a part of K.
inline bool can_have_stages(const Plan& plan, int boxes, int room, int all) {
  if (boxes == 1) return true;
  return plan.tile.format == WeightFormat::kDense &&
         boxes * (2 * boxes >= all ? 2 : kFewestStages) <= room &&
         plan.parts.k % (boxes * kBoxK) == 0;
}

inline Plan with_boxes(Plan plan, int boxes) {
  plan.pipeline.stage_k = boxes * kBoxK;
  return plan;
}

// Good enough to compare tiles by.
inline Plan with_likely_stages(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  // Enough arithmetic in a box hides a stage's bookkeeping, and many stages then do more.
  constexpr int kWidthThatFillsABox = 104;
  const bool is_filled = consumers(plan) * mma_width(plan) >= kWidthThatFillsABox;
  const int room = ring_boxes(plan, gpu);
  const int all = own_boxes(plan, shape);
  const int most = std::min({(is_filled ? room : room + 1) / 5, all / 2, kMostBoxes});
  for (int boxes = most / 2 * 2; boxes > 0; boxes -= 2) {
    if (can_have_stages(plan, boxes, room, all) && round_up(all, boxes) <= all + (all / 8)) {
      return with_boxes(plan, boxes);
    }
  }
  return with_boxes(plan, 1);
}

// A shallow ring that waits for DRAM wants each stage back at once. That leaves a gap between a
// warpgroup's stages, which costs less if a second warpgroup fills it.
inline bool gains_by_draining(const Plan& plan) {
  const int shallow_ring = consumers(plan) == 2 ? 5 : 3;
  return plan.pipeline.token_stages() <= shallow_ring && plan.pipeline.stage_k < kMaxStageK;
}

// Where DRAM sets the pace and a copy is as short as one box, L2 makes up for it.
inline Plan with_draining(Plan plan, bool drains) {
  PipelinePlan& pipeline = plan.pipeline;
  pipeline.drains = drains;
  pipeline.promotes = drains && pipeline.run_stages * pipeline.stage_k == kBoxK;
  // While DRAM sets the pace, a fifth stage of tokens measures slower.
  if (drains && pipeline.run_stages > 1) pipeline.token_lag = pipeline.stages - kFewestTokenStages;
  return plan;
}

template <typename Visit>
void for_each_stage_length(const Plan& plan, const Shape& shape, const Gpu& gpu, Visit visit) {
  const int room = ring_boxes(plan, gpu);
  const int all = own_boxes(plan, shape);
  const int most = plan.schedule.tail_tokens > 0 ? 1 : std::min(kMostBoxes, all);
  for (int boxes = 1; boxes <= most; ++boxes) {
    if (can_have_stages(plan, boxes, room, all)) visit(with_boxes(plan, boxes));
  }
}

// Every call waits for the model, which seldom prefers any other length to the likely one.
inline bool may_be_better(const Plan& other, const Plan& likely, const Shape& shape) {
  constexpr int kShortK = 24;  // boxes, which stages should fit closely
  const int boxes = other.pipeline.stage_k / kBoxK;
  const int likely_boxes = likely.pipeline.stage_k / kBoxK;
  const int all = own_boxes(other, shape);
  if (boxes == likely_boxes || 2 * boxes < likely_boxes) return false;
  if (all <= kShortK) return round_up(all, boxes) <= all + 1;
  return boxes <= 2 * likely_boxes && (boxes == 1 || boxes % 2 == 0);
}

inline Plan with_depth(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  return without_idle_stages(with_deepest_ring(plan, tile_demand(plan), gpu), shape, gpu);
}

// For wide swapped tiles, which have no room for stages of two boxes.
inline Plan with_double_runs_if_possible(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  if (plan.pipeline.stage_k != kBoxK || plan.tile.form != Form::kSwapped || consumers(plan) != 2 ||
      plan.parts.count > 1 || ring_boxes(plan, gpu) >= 2 * kFewestStages) {
    return plan;
  }
  return with_double_runs(plan, tile_demand(plan), shape, gpu).value_or(plan);
}

}  // namespace solgemm::internal::hopper
