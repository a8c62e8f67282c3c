#include "kernels/hopper/plan.h"

#include <limits>

#include "kernels/hopper/tile.h"
#include "kernels/tiled/planning.h"

namespace solgemm::internal {
namespace {

using hopper::kMmaRows;

constexpr int kTokenSplits = 8;  // ways to cut M that are tried, from the fewest tiles up

// Calls `visit` with each tile worth a thought, as a plan that has nothing else set.
template <typename Visit>
void for_each_tile(const Shape& shape, const Gpu& gpu, Visit visit) {
  const int64_t fewest_tiles = ceil_div<int64_t>(shape.m, kMaxTileTokens);
  int last_tokens = 0;
  for (int64_t tiles = fewest_tiles; tiles < fewest_tiles + kTokenSplits; ++tiles) {
    const int tokens = fitted_tokens(shape.m, tiles, hopper::kTokenStep);
    if (tokens == last_tokens) continue;
    last_tokens = tokens;
    for (const int rows : {kMmaRows, 2 * kMmaRows}) {
      Plan plan{.kernel = Kernel::kHopper, .tile_rows = rows, .tile_tokens = tokens};
      plan.tile_rows = fewest_rows(plan, shape, gpu);
      visit(plan);
    }
  }
}

double busiest_sm_clocks(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  const double mma =
      hopper::multipliers(plan) * std::max(plan.tile_tokens / 2.0, 16 + (plan.tile_tokens / 4.0));
  const double fill = (plan.tile_rows + plan.tile_tokens) * 2.0 * kMmaK / 60;
  return static_cast<double>(waves(plan, shape, gpu) * shape.k) / kMmaK * (std::max(mma, fill) + (0.1 * fill));
}

Plan with_ring(Plan plan, int stage_k, int cluster, const Shape& shape, const Gpu& gpu) {
  plan.stage_k = stage_k;
  plan.cluster = cluster;
  return completed(plan, hopper::tile_demand(plan), shape, gpu);
}

}  // namespace

Plan default_hopper_plan(const Shape& shape, const Gpu& gpu) {
  Plan best;
  double least = std::numeric_limits<double>::infinity();
  for_each_tile(shape, gpu, [&](const Plan& tile) {
    const double clocks = busiest_sm_clocks(tile, shape, gpu);
    if (clocks < least) {
      least = clocks;
      best = tile;
    }
  });
  int stage_k = kMaxStageK;
  while (stage_k > kBoxK && with_ring(best, stage_k, 2, shape, gpu).stages < 3) stage_k /= 2;
  return with_ring(best, stage_k, 2, shape, gpu);
}

std::vector<Plan> hopper_plans(const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> plans{default_hopper_plan(shape, gpu)};
  for_each_tile(shape, gpu, [&](const Plan& tile) {
    for (int stage_k = kBoxK; stage_k <= kMaxStageK; stage_k *= 2) {
      for (const int cluster : {1, 2}) {
        const Plan plan = with_ring(tile, stage_k, cluster, shape, gpu);
        if (plan.stages >= 2 && std::ranges::find(plans, plan) == plans.end()) plans.push_back(plan);
      }
    }
  });
  return plans;
}

}  // namespace solgemm::internal
