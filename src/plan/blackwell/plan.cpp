// Picks among the tiles of search.h by the model of cost.h, and gives them a ring and a schedule.
#include "plan/blackwell/plan.h"

#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "plan/blackwell/cost.h"
#include "plan/blackwell/search.h"

namespace solgemm::internal {
namespace {

using blackwell::filled_by;
using blackwell::tile_demand;

constexpr size_t kCandidateTiles = 10;

double cost_of(const Plan& tile, const Shape& shape, const Gpu& gpu) {
  return blackwell::modelled_ns(tile, shape, filled_by(tile.cluster.ctas, gpu));
}

// A stage divides a part of K, and a CTA's share of K is two stages or more.
bool suits_parts(int stage_k, const Plan& plan, const Shape& shape) {
  return stage_k == kBoxK ||
         (plan.parts.k % stage_k == 0 && 2 * stage_k <= own_boxes(plan, shape) * kBoxK);
}

// Fills in all that follows from the tile, the cluster and the stages' length.
Plan with_ring(Plan plan, int stage_k, const Shape& shape, const Gpu& gpu) {
  plan.pipeline.stage_k = stage_k;
  plan.pipeline.promotes = true;
  plan = with_tail(completed(plan, tile_demand(plan), shape, gpu), blackwell::kLoadColumns, shape,
                   gpu);
  // A whole ring keeps a second pair off the SMs, so that two never wait for their tensor memory.
  if (blackwell::group_of(plan) == 1) plan = without_idle_stages(plan, shape, gpu);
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

// The cheapest few, and the cheapest of every kind: the model may misjudge a whole kind, and the
// card may fail one.
std::vector<Plan> candidate_tiles(const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> all;
  blackwell::for_each_tile(shape, gpu, [&](const Plan& tile) { add_new(all, tile); });
  std::multimap<double, Plan> by_cost;  // ties keep their order, so the default is first
  for (const Plan& tile : all) by_cost.emplace(cost_of(tile, shape, gpu), tile);
  std::vector<Plan> tiles;
  std::set<std::tuple<Form, int, int>> kinds;
  for (const auto& [cost, tile] : by_cost) {
    const bool is_new_kind =
        kinds.emplace(tile.tile.form, tile.cluster.ctas, blackwell::mma_height(tile)).second;
    if (is_new_kind || tiles.size() < kCandidateTiles) tiles.push_back(tile);
  }
  return tiles;
}

void add_rings(std::vector<Plan>& plans, const Plan& tile, const Shape& shape, const Gpu& gpu) {
  constexpr int kFewestStages = 3;
  Plan usual = with_default_ring(tile, shape, gpu);
  add_new(plans, usual);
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
}

}  // namespace

Plan default_blackwell_plan(const Shape& shape, const Gpu& gpu) {
  Plan fastest;
  double least = std::numeric_limits<double>::infinity();
  blackwell::for_each_tile(shape, gpu, [&](const Plan& tile) {
    if (const double cost = cost_of(tile, shape, gpu); cost < least) {
      fastest = tile;
      least = cost;
    }
  });
  return with_default_ring(fastest, shape, filled_by(fastest.cluster.ctas, gpu));
}

std::vector<Plan> blackwell_plans(const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> plans;
  for (const Plan& tile : candidate_tiles(shape, gpu)) {
    add_rings(plans, tile, shape, filled_by(tile.cluster.ctas, gpu));
  }
  return plans;
}

}  // namespace solgemm::internal
