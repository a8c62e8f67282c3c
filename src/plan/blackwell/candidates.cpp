#include "plan/blackwell/candidates.h"

#include <iterator>

#include "plan/blackwell/tiles.h"

namespace solgemm::internal::blackwell {
namespace {

// A stage divides a part of K, and a CTA's share of K is two stages or more.
bool suits_parts(int stage_k, const Plan& plan, const Shape& shape) {
  return stage_k == kBoxK ||
         (plan.parts.k % stage_k == 0 && 2 * stage_k <= own_boxes(plan, shape) * kBoxK);
}

// Fills in all that follows from the tile, the cluster and the stages' length.
Plan with_ring(Plan plan, int stage_k, const Shape& shape, const Gpu& gpu) {
  plan.pipeline.stage_k = stage_k;
  plan.pipeline.promotes = true;
  plan = with_tail(completed(plan, tile_demand(plan), shape, gpu), kLoadColumns, shape, gpu);
  // A whole ring keeps a second pair off the SMs, so that two never wait for their tensor memory.
  if (group_of(plan) == 1) plan = without_idle_stages(plan, shape, gpu);
  return with_streamed_tokens(plan, shape, gpu);
}

Plan with_default_ring(Plan plan, const Shape& shape, const Gpu& gpu) {
  int stage_k = longest_stage_k(plan, tile_demand(plan), shape, gpu);
  while (!suits_parts(stage_k, plan, shape)) stage_k /= 2;
  plan = with_ring(plan, stage_k, shape, gpu);
  // Weights that are read once want runs of two boxes. Three stages of that length hold no more
  // than double runs do, and are freed in coarser steps.
  const bool holds_enough = stage_k > kBoxK && plan.pipeline.stages * stage_k >= 4 * 2 * kBoxK;
  const bool is_short = own_boxes(plan, shape) < kMaxStages || plan.parts.count > 1;
  if (shape.m > job_tokens(plan) || holds_enough || is_short) return plan;
  return with_double_runs(plan, tile_demand(plan), shape, gpu).value_or(plan);
}

std::vector<Plan> pipelines_of(const Plan& tile, const Shape& shape, const Gpu& gpu) {
  constexpr int kFewestStages = 3;
  Plan usual = with_default_ring(tile, shape, gpu);
  std::vector<Plan> plans{usual};
  if (usual.schedule.tail_tokens > 0) add_new(plans, with_schedule(usual, shape, gpu));
  usual.pipeline.promotes = false;
  add_new(plans, usual);
  for (int stage_k = kBoxK; stage_k <= kMaxStageK; stage_k *= 2) {
    Plan ring = tile;
    ring.pipeline.stage_k = stage_k;
    if (suits_parts(stage_k, tile, shape) &&
        most_stages(ring, tile_demand(tile), gpu) >= kFewestStages) {
      add_new(plans, with_ring(tile, stage_k, shape, gpu));
    }
  }
  return plans;
}

}  // namespace

std::vector<Plan> candidates(const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> tiles;
  for_each_tile(shape, gpu, [&](const Plan& tile) { add_new(tiles, tile); });
  std::vector<Plan> plans;
  for (const Plan& tile : tiles) {
    std::ranges::copy(pipelines_of(tile, shape, filled_by(tile.cluster.ctas, gpu)),
                      std::back_inserter(plans));
  }
  return plans;
}

}  // namespace solgemm::internal::blackwell
