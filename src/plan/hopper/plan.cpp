// Picks among the tiles of search.h by the model of cost.h, and gives them a schedule and a ring.
// docs/kernels.md has the reasons.
#include "plan/hopper/plan.h"

#include <array>
#include <cmath>
#include <limits>

#include "plan/hopper/cost.h"
#include "plan/hopper/packed_plan.h"
#include "plan/hopper/rings.h"
#include "plan/hopper/search.h"

namespace solgemm::internal {
namespace {

constexpr size_t kFinalists = 3;
constexpr size_t kCandidateTiles = 12;

// In bands, where neighbouring CTAs share weights. If the tokens are no fewer, also across the
// weights, where neighbours share tokens. Each with a tail and without.
template <typename Visit>
void for_each_schedule(const Plan& tile, const Shape& shape, const Gpu& gpu, Visit visit) {
  const auto whole_and_cut = [&](const Plan& plan) {
    visit(plan);
    if (plan.parts.count > 1) return;
    const Plan cut = with_tail(plan, hopper::kWidthStep, shape, gpu);
    if (cut.schedule.tail_tokens > 0) visit(hopper::with_boxes(cut, 1));
  };
  Plan plan = with_streamed_tokens(with_schedule(tile, shape, gpu), shape, gpu);
  whole_and_cut(plan);
  if (plan.schedule.band_tiles == 1 || shape.m < weight_rows(shape)) return;
  plan.schedule.band_tiles = 1;
  plan.schedule.streams_tokens = true;
  whole_and_cut(plan);
}

struct Rated {
  Plan plan{};
  hopper::Cost cost{};
  double ns = std::numeric_limits<double>::infinity();
};

Rated rated(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  const hopper::Cost cost = hopper::cost_of(plan, shape, gpu);
  return {plan, cost, cost.total()};
}

// The cheapest first, with their schedules and likely stages. Places that none fills are infinite.
template <size_t kCount>
std::array<Rated, kCount> cheapest_tiles(const Shape& shape, const Gpu& gpu) {
  std::array<Rated, kCount> cheapest{};
  hopper::Search(shape, gpu, [&](const Plan& tile) {
    for_each_schedule(
        hopper::with_likely_stages(tile, shape, gpu), shape, gpu, [&](const Plan& plan) {
          const Rated own = rated(plan, shape, gpu);
          const auto place = std::ranges::upper_bound(cheapest, own.ns, {}, &Rated::ns);
          if (place == cheapest.end()) return;
          std::shift_right(place, cheapest.end(), 1);
          *place = own;
        });
  }).run();
  return cheapest;
}

// One long read of a wide layer, each weight by one CTA or pair. What decides here is too fine for
// the model: DRAM likes long runs along a row, few rows at a time, and SMs that advance together.
bool is_long_stream(const Rated& cheapest, const Shape& shape, const Gpu& gpu) {
  constexpr double kLongStreamBytes = 96e6;
  constexpr double kClearly = 1.15;
  const auto& [plan, cost, ns] = cheapest;
  return weight_bytes(shape) > kLongStreamBytes && kClearly * cost.sms < cost.dram &&
         weight_rows(shape) > int64_t{hopper::kMmaRows} * gpu.sm_count && plan.parts.count == 1 &&
         shape.m <= (plan.tile.form == Form::kSwapped ? 1 : kPair) * plan.tile.tokens;
}

Plan long_stream(Plan plan, const Shape& shape, const Gpu& gpu) {
  constexpr int kWidestForOneConsumer = 80;
  constexpr int kWidestSwapped = 248;
  constexpr int64_t kMostPairedWaves = 8;
  plan.cluster = {};
  plan.schedule = {};
  if (shape.m <= kWidestSwapped) {
    plan.tile = {shape.m <= kWidestForOneConsumer ? hopper::kMmaRows : hopper::kTallest,
                 fitted_tokens(shape.m, 1, kGroupRows)};
    plan.tile.tokens = hopper::next_built_width(hopper::variant_of(plan, shape));
    plan.tile.rows = fewest_rows(plan, shape, gpu);
  }
  plan.pipeline.stage_k = shape.m > plan.tile.tokens
                              ? kBoxK
                              : longest_stage_k(plan, hopper::tile_demand(plan), shape, gpu);
  if (waves(plan, shape, gpu) <= kMostPairedWaves && hopper::can_pair(plan, shape, gpu)) {
    plan.cluster.ctas = kPair;
  }
  plan = hopper::with_depth(with_schedule(plan, shape, gpu), shape, gpu);
  plan = hopper::with_double_runs_if_possible(plan, shape, gpu);
  return hopper::with_draining(plan, hopper::gains_by_draining(plan));
}

bool has_own_planner(const Shape& shape, const Gpu& gpu) {
  return shape.format == WeightFormat::kPacked && parts_of(shape, gpu).count == 1;
}

}  // namespace

Plan default_hopper_plan(const Shape& shape, const Gpu& gpu) {
  if (has_own_planner(shape, gpu)) return default_packed_plan(shape, gpu);
  constexpr double kWithinReach = 1.025;  // of what another ring can gain
  constexpr double kTooFineForTheModel = 1.06;
  const auto tiles = cheapest_tiles<kFinalists>(shape, gpu);
  Rated best = tiles.front();
  if (is_long_stream(best, shape, gpu)) {
    const Plan stream = long_stream(best.plan, shape, gpu);
    if (rated(stream, shape, gpu).ns < kTooFineForTheModel * best.ns) return stream;
  }
  for (const Rated& tile : tiles) {
    if (tile.ns > kWithinReach * best.ns) break;
    hopper::for_each_stage_length(tile.plan, shape, gpu, [&](const Plan& plan) {
      if (!hopper::may_be_better(plan, tile.plan, shape)) return;
      if (const Rated own = rated(plan, shape, gpu); own.ns < best.ns) best = own;
    });
  }
  return hopper::with_depth(best.plan, shape, gpu);
}

std::vector<Plan> hopper_plans(const Shape& shape, const Gpu& gpu) {
  if (has_own_planner(shape, gpu)) return packed_plans(shape, gpu);
  std::vector<Plan> plans{default_hopper_plan(shape, gpu)};
  const Plan chosen = plans.front();
  if (shape.format == WeightFormat::kDense)
    add_new(plans, hopper::with_draining(chosen, !chosen.pipeline.drains));
  const auto tiles = cheapest_tiles<kCandidateTiles>(shape, gpu);
  for (size_t i = 0; i < tiles.size() && std::isfinite(tiles[i].ns); ++i) {
    add_new(plans, hopper::with_depth(tiles[i].plan, shape, gpu));
    if (i >= kFinalists) continue;
    hopper::for_each_stage_length(tiles[i].plan, shape, gpu, [&](const Plan& ring) {
      const Plan plan = hopper::with_depth(ring, shape, gpu);
      add_new(plans, plan);
      add_new(plans, hopper::with_double_runs_if_possible(plan, shape, gpu));
      if (i == 0 && shape.format == WeightFormat::kDense && hopper::gains_by_draining(plan)) {
        add_new(plans, hopper::with_draining(plan, true));
      }
    });
  }
  return plans;
}

}  // namespace solgemm::internal
