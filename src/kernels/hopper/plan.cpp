// The rules are fitted to timings on an H100 and an H200; docs/kernels.md gives the reasons.
// The cost model reads only a plan's tile.
#include "kernels/hopper/plan.h"

#include <limits>

#include "kernels/hopper/packed_plan.h"
#include "kernels/hopper/tile.h"
#include "kernels/tiled/planning.h"

namespace solgemm::internal {
namespace {

using hopper::kMmaRows;

constexpr int kTallest = hopper::kMaxConsumers * kMmaRows;
constexpr int kTokenStep = hopper::kSwappedWidths.step;
constexpr size_t kCandidateTiles = 4;

bool is_swapped(const Plan& plan) { return plan.tile.form == Form::kSwapped; }

// Wide tiles that read their weights more than once gain less from long stages than from many.
int best_stage_k(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr int kWidthThatFillsABox = 112;  // with enough work to hide a stage's bookkeeping
  if (shape.m > plan.tile.tokens && hopper::mma_width(plan) >= kWidthThatFillsABox) return kBoxK;
  return longest_stage_k(plan, hopper::tile_demand(plan), shape, gpu);
}

// `stage_k` is the tile's best. Tiles that share their weights gain only if they are wide.
bool takes_double_runs(const Plan& plan, int stage_k, const Shape& shape, const Gpu& gpu) {
  constexpr int kWideTile = 200;
  return stage_k == kBoxK && is_swapped(plan) && hopper::consumers(plan) == 2 &&
         (shape.m <= plan.tile.tokens || plan.tile.tokens >= kWideTile) &&
         with_double_runs(plan, hopper::tile_demand(plan), shape, gpu);
}

// The busiest SM's work, if DRAM were no limit.
double sm_ns(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr double kClocksPerNs = 1.75;
  constexpr double kMmaLatency = 33;
  constexpr double kFillBytesPerClock = 64;
  constexpr double kPlainHandicap = 1.01;
  const double width = hopper::mma_width(plan);
  const double one_mma = std::max(width / 2, (kMmaRows + width) / 4);  // arithmetic, or its reads
  const double multiply = std::max(hopper::consumers(plan) * one_mma, kMmaLatency);
  const double fill = (plan.tile.rows + plan.tile.tokens) * 2 * kMmaK / kFillBytesPerClock;
  const double not_hidden = (0.2 * std::min(multiply, fill)) + (3 * (hopper::consumers(plan) - 1));
  const double slices =
      timed_waves(plan, kTokenStep, shape, gpu) * static_cast<double>(shape.k) / kMmaK;
  return slices * (std::max(multiply, fill) + not_hidden) / kClocksPerNs *
         (is_swapped(plan) ? 1 : kPlainHandicap);
}

// Reading the weights, if the SMs were no limit. DRAM likes one reader for each weight, long runs
// along a row, and few rows at a time.
double dram_ns(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  double waste = hopper::consumers(plan) == 2 ? 0.002 : 0;
  if (shape.m > plan.tile.tokens) {
    waste += 0.12;
  } else {
    const int stage_k = best_stage_k(plan, shape, gpu);
    const int boxes = takes_double_runs(plan, stage_k, shape, gpu) ? 2 : stage_k / kBoxK;
    waste += 0.04 / (boxes * boxes);
  }
  return (1 + waste) * linear_read_ns(shape, gpu);
}

double cost(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  return eighth_power(sm_ns(plan, shape, gpu)) + eighth_power(dram_ns(plan, shape, gpu));
}

Plan swapped_tile(const Shape& shape, const Gpu& gpu, int rows, int64_t token_tiles) {
  constexpr int kWidestLightTile = 104;
  constexpr double kClearlySlower = 1.25;
  Plan plan{.kernel = Kernel::kHopper,
            .tile = {rows, fitted_tokens(shape.m, token_tiles, kTokenStep)}};
  // Where the tensor cores set the pace, more CTAs of fewer rows only add power and L2 traffic.
  const bool heavy = rows == kTallest && plan.tile.tokens > kWidestLightTile &&
                     sm_ns(plan, shape, gpu) > kClearlySlower * linear_read_ns(shape, gpu);
  if (!heavy) plan.tile.rows = fewest_rows(plan, shape, gpu);
  return plan;
}

Plan plain_tile(const Shape& shape, const Gpu& gpu) {
  Plan plan{.kernel = Kernel::kHopper,
            .tile = {hopper::kMaxWidth,
                     fitted_tokens(shape.m, ceil_div<int64_t>(shape.m, kTallest), kGroupRows),
                     Form::kPlain}};
  plan.tile.rows = std::max(round_up(fewest_rows(plan, shape, gpu), hopper::kPlainWidths.step),
                            hopper::kPlainWidths.narrowest);
  return plan;
}

template <typename Visit>
void for_each_tile(const Shape& shape, const Gpu& gpu, Visit visit) {
  const auto fewest = ceil_div<int64_t>(shape.m, kMaxTileTokens);
  const int64_t most = std::min(fewest + kTokenSplits - 1, ceil_div<int64_t>(shape.m, kGroupRows));
  for (int64_t token_tiles = fewest; token_tiles <= most; ++token_tiles) {
    visit(swapped_tile(shape, gpu, kMmaRows, token_tiles));
    visit(swapped_tile(shape, gpu, kTallest, token_tiles));
  }
  if (shape.m > kTallest) visit(plain_tile(shape, gpu));
}

Plan best_tile(const Shape& shape, const Gpu& gpu) {
  Plan best;
  double least = std::numeric_limits<double>::infinity();
  for_each_tile(shape, gpu, [&](const Plan& plan) {
    const double tile_cost = cost(plan, shape, gpu);
    if (tile_cost < least) {
      least = tile_cost;
      best = plan;
    }
  });
  return best;
}

// Each CTA of a pair fetches half of a plain tile's weights, in whole groups of gate and up rows.
bool can_pair(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  return gpu.sm_count >= 2 &&
         (is_swapped(plan) || tile_columns(plan, shape) % (kPair * kGroupRows) == 0);
}

int best_cluster(Plan plan, const Shape& shape, const Gpu& gpu) {
  // Paired SMs advance together, which evens out their shares of DRAM over a long stream.
  constexpr double kLongStreamBytes = 96e6;
  constexpr int64_t kManyTokenTiles = 16;  // from here, power sets the pace and multicast saves it
  const auto token_tiles = ceil_div<int64_t>(shape.m, plan.tile.tokens);
  const bool streams = token_tiles == (is_swapped(plan) ? 1 : 2);
  const bool gains =
      streams ? weight_bytes(shape) > kLongStreamBytes : token_tiles >= kManyTokenTiles;
  if (!gains || !can_pair(plan, shape, gpu)) return 1;
  const int64_t waves_alone = waves(plan, shape, gpu);
  plan.cluster.ctas = 2;
  return waves(plan, shape, gpu) == waves_alone ? 2 : 1;
}

Plan with_ring(Plan plan, int stage_k, int cluster, const Shape& shape, const Gpu& gpu) {
  plan.pipeline.stage_k = stage_k;
  plan.cluster.ctas = cluster;
  return completed(plan, hopper::tile_demand(plan), shape, gpu);
}

// A shallow ring that waits for DRAM wants each stage back at once. That leaves a gap between a
// warpgroup's stages, which costs less if a second warpgroup fills it.
bool gains_by_draining(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr double kAboutAsLong = 1.1;
  const int shallow_ring = hopper::consumers(plan) == 2 ? 5 : 3;
  return plan.pipeline.token_stages() <= shallow_ring && plan.pipeline.stage_k < kMaxStageK &&
         plan.schedule.tail_tokens == 0 &&
         sm_ns(plan, shape, gpu) < kAboutAsLong * dram_ns(plan, shape, gpu);
}

// Where DRAM sets the pace and a copy is as short as one box, L2 makes up for it.
Plan with_draining(Plan plan, bool drains) {
  PipelinePlan& pipeline = plan.pipeline;
  pipeline.drains = drains;
  pipeline.promotes = drains && pipeline.run_stages * pipeline.stage_k == kBoxK;
  return plan;
}

Plan with_tail_and_draining(Plan plan, const Shape& shape, const Gpu& gpu) {
  plan = with_tail(plan, kTokenStep, shape, gpu);
  plan = with_draining(plan, gains_by_draining(plan, shape, gpu));
  // While DRAM sets the pace, a fifth stage of tokens measures slower.
  if (plan.pipeline.drains && plan.pipeline.run_stages > 1)
    plan.pipeline.token_lag = plan.pipeline.stages - kFewestTokenStages;
  return plan;
}

}  // namespace

Plan default_hopper_plan(const Shape& shape, const Gpu& gpu) {
  if (shape.packed) return default_packed_plan(shape, gpu);
  Plan plan = best_tile(shape, gpu);
  plan =
      with_ring(plan, best_stage_k(plan, shape, gpu), best_cluster(plan, shape, gpu), shape, gpu);
  if (takes_double_runs(plan, plan.pipeline.stage_k, shape, gpu)) {
    plan = with_double_runs(plan, hopper::tile_demand(plan), shape, gpu).value_or(plan);
  }
  return with_tail_and_draining(plan, shape, gpu);
}

std::vector<Plan> hopper_plans(const Shape& shape, const Gpu& gpu) {
  if (shape.packed) return packed_plans(shape, gpu);
  std::vector<Plan> tiles;
  for_each_tile(shape, gpu, [&](const Plan& plan) { add_new(tiles, plan); });
  std::ranges::sort(tiles, {}, [&](const Plan& plan) { return cost(plan, shape, gpu); });
  tiles.resize(std::min(tiles.size(), kCandidateTiles));
  if (shape.m > kTallest) add_new(tiles, plain_tile(shape, gpu));

  const Plan chosen = default_hopper_plan(shape, gpu);
  // With no tail, or else the other draining.
  const Plan contrary = with_draining(with_schedule(chosen, shape, gpu),
                                      chosen.schedule.tail_tokens == 0 && !chosen.pipeline.drains);
  std::vector<Plan> plans{chosen, contrary};
  const auto add = [&](const Plan& plan) {
    add_new(plans, with_tail_and_draining(plan, shape, gpu));
  };
  for (const Plan& tile : tiles) {
    const int longest = best_stage_k(tile, shape, gpu);
    for (int cluster = 1; cluster <= (can_pair(tile, shape, gpu) ? kPair : 1); ++cluster) {
      const Plan plan = with_ring(tile, longest, cluster, shape, gpu);
      add(plan);
      if (longest > kBoxK) add(with_ring(tile, longest / 2, cluster, shape, gpu));
      if (longest > 2 * kBoxK) continue;
      add(with_double_runs(plan, hopper::tile_demand(plan), shape, gpu).value_or(plan));
    }
  }
  return plans;
}

}  // namespace solgemm::internal
