// The model is fitted to timings on an H100; docs/packed.md gives the reasons.
#include "plan/hopper/packed_plan.h"

#include <cmath>
#include <limits>

#include "plan/hopper/variants.h"
#include "plan/planning.h"
#include "plan/smooth_max.h"

namespace solgemm::internal {
namespace {

constexpr int kTokenSplits = 8;  // ways to cut M that are tried, from the fewest tiles up

using hopper::kMmaRows;

constexpr int kTwoConsumersRows = hopper::kMaxConsumers * kMmaRows;
constexpr int kWidestLightTile = 160;
constexpr size_t kCandidateTiles = 6;

bool has_kernel(int width, int blocks, int boxes, Epilogues set) {
  return hopper::is_built(
      {{.format = WeightFormat::kPacked, .blocks = blocks, .stage_boxes = boxes}, set, width});
}

// One consumer has nothing to hide a stage's bookkeeping behind, so it takes two boxes at a time.
// Two have less room for stages, and take one.
int stage_boxes(const Plan& plan, Epilogues set) {
  const int liked = hopper::consumers(plan) == 1 ? 2 : 1;
  for (const int boxes : {liked, 3 - liked}) {
    if (has_kernel(plan.tile.tokens, hopper::blocks(plan), boxes, set)) return boxes;
  }
  return 0;
}

// Where even so its instructions take longer than the weights do to arrive, it takes four.
bool gains_by_long_stages(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr double kNsABox = 150;
  constexpr int kPairOfStages = 2 * hopper::kLongPackedStage * kBoxK;
  return hopper::consumers(plan) == 1 && suits_k(kPairOfStages, shape) &&
         has_kernel(plan.tile.tokens, 1, hopper::kLongPackedStage, Epilogues::kAll) &&
         waves(plan, shape, gpu) == 1 &&
         linear_read_ns(shape, gpu) < kNsABox * static_cast<double>(shape.k) / kBoxK;
}

// With its last wave cut into the narrowest tiles that are built, if there are any.
Plan with_packed_tail(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  if (plan.tile.tokens < hopper::kNarrowestPackedWithTail || shape.m <= plan.tile.tokens ||
      waves(plan, shape, gpu) == 1) {
    return plan;
  }
  const Plan cut = with_last_wave_cut(plan, hopper::kPackedTailStep, shape, gpu);
  const Epilogues set = smallest_set_with(shape.epilogue);
  return hopper::has_packed_tail(plan.tile.tokens, cut.schedule.tail_tokens, set) ? cut : plan;
}

// One box of one tile: a smooth maximum of the tensor cores, shared memory and a consumer's own
// chain of instructions.
double box_clocks(const Plan& plan, int tokens, const Gpu& gpu) {
  const double blocks = hopper::consumers(plan) * hopper::blocks(plan);
  const double boxes = 1.0 * plan.pipeline.stage_k / kBoxK;
  const double multiply = 1.84 * blocks * tokens * tensor_slowness(gpu);
  const double shared = ((blocks + 1) * tokens) + (1.25 * (plan.tile.rows + (blocks * kMmaRows)));
  const double chain = hopper::blocks(plan) * ((0.64 * tokens) + 78 + (287 / std::min(boxes, 2.5)));
  const double sum = eighth_power(multiply) + eighth_power(shared) + eighth_power(chain);
  return eighth_root(sum);
}

double cost(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr double kClocksPerNs = 1.75;
  constexpr double kStoreClocksAToken = 4.8;
  constexpr double kShareSaved = 0.73;  // of the time that a tail's tile lacks
  const auto tile_clocks = [&](int tokens) {
    const auto boxes = static_cast<double>(ceil_div<int64_t>(shape.k, kBoxK));
    return (boxes * box_clocks(plan, tokens, gpu)) +
           (hopper::blocks(plan) * kStoreClocksAToken * tokens);
  };
  const int64_t all_waves = waves(plan, shape, gpu);
  double clocks = static_cast<double>(all_waves) * tile_clocks(plan.tile.tokens);
  if (const int tail = with_packed_tail(plan, shape, gpu).schedule.tail_tokens; tail > 0) {
    clocks -= kShareSaved * (tile_clocks(plan.tile.tokens) - tile_clocks(tail));
  }
  // DRAM likes one reader for each weight, and all of them in one region.
  const double waste = shape.m > plan.tile.tokens || all_waves > 1 ? 1.075 : 1;
  return eighth_power(clocks / kClocksPerNs) + eighth_power(waste * linear_read_ns(shape, gpu));
}

template <typename Visit>
void for_each_tile(const Shape& shape, const Gpu& gpu, Visit visit) {
  const Epilogues set = smallest_set_with(shape.epilogue);
  const auto fewest = ceil_div<int64_t>(shape.m, kMaxTileTokens);
  const int64_t most = std::min(fewest + kTokenSplits - 1, ceil_div<int64_t>(shape.m, 16));
  for (int64_t token_tiles = fewest; token_tiles <= most; ++token_tiles) {
    for (const int rows : {kMmaRows, kTwoConsumersRows, 2 * kTwoConsumersRows}) {
      Plan plan{.kernel = Kernel::kHopper,
                .tile = {rows, fitted_tokens(shape.m, token_tiles, kGroupRows), Form::kSwapped,
                         shape.format}};
      while (stage_boxes(plan, set) == 0 && plan.tile.tokens < kMaxTileTokens) {
        plan.tile.tokens += kGroupRows;
      }
      if (stage_boxes(plan, set) == 0) continue;
      // Where the SMs set the pace, more CTAs of fewer rows only add power and L2 traffic.
      if (rows == kMmaRows || (token_tiles == 1 && plan.tile.tokens <= kWidestLightTile)) {
        plan.tile.rows = fewest_rows(plan, shape, gpu);
      }
      plan.pipeline.stage_k = stage_boxes(plan, set) * kBoxK;
      if (gains_by_long_stages(plan, shape, gpu)) {
        plan.pipeline.stage_k = hopper::kLongPackedStage * kBoxK;
      }
      visit(plan);
    }
  }
}

// From many token tiles on, power sets the pace and multicast saves it.
int best_cluster(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr int64_t kManyTokenTiles = 12;
  const bool gains = shape.m >= kManyTokenTiles * plan.tile.tokens;
  return gains && pairs_in_as_many_waves(plan, shape, gpu) ? kPair : 1;
}

// A ring is fastest with little more in flight than DRAM needs. A short call feels that most.
int most_useful_stages(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr double kNsInFlight = 2200;
  constexpr int64_t kLongK = 8192;
  constexpr int kFewest = 5;
  if (plan.pipeline.stage_k == hopper::kLongPackedStage * kBoxK) return kFewest;
  const int most = shape.k >= kLongK ? 8 : 6;
  if (shape.m > plan.tile.tokens) return most;
  const double bytes = kNsInFlight * gpu.dram_bytes_per_ns / plan.schedule.ctas;
  const int stage_bytes = shared_layout(plan, hopper::tile_demand(plan)).weight_stage_bytes;
  return std::clamp(static_cast<int>(std::lround(bytes / stage_bytes)), kFewest, most);
}

Plan with_ring(Plan plan, int cluster, const Shape& shape, const Gpu& gpu) {
  constexpr int kWidestWithThreeTokenStages = 16;
  plan.cluster.ctas = cluster;
  plan = completed(plan, hopper::tile_demand(plan), shape, gpu);
  PipelinePlan& pipeline = plan.pipeline;
  int token_stages = pipeline.token_stages();
  if (pipeline.stage_k == hopper::kLongPackedStage * kBoxK) {
    token_stages = std::min(token_stages, kFewestTokenStages);
  }
  // Its stages last twice as long, and it measures faster with fewer of tokens.
  if (hopper::blocks(plan) == 2) {
    token_stages = std::min(token_stages, plan.tile.tokens <= kWidestWithThreeTokenStages ? 3 : 4);
  }
  pipeline.stages = std::min(pipeline.stages, most_useful_stages(plan, shape, gpu));
  pipeline.token_lag = std::max(0, pipeline.stages - token_stages);
  return plan;
}

Plan best_plan_of(const Plan& tile, const Shape& shape, const Gpu& gpu) {
  return with_packed_tail(with_ring(tile, best_cluster(tile, shape, gpu), shape, gpu), shape, gpu);
}

}  // namespace

Plan default_packed_plan(const Shape& shape, const Gpu& gpu) {
  Plan best;
  double least = std::numeric_limits<double>::infinity();
  for_each_tile(shape, gpu, [&](const Plan& tile) {
    if (const double tile_cost = cost(tile, shape, gpu); tile_cost < least) {
      least = tile_cost;
      best = tile;
    }
  });
  return best_plan_of(best, shape, gpu);
}

std::vector<Plan> packed_plans(const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> tiles;
  for_each_tile(shape, gpu, [&](const Plan& tile) { add_new(tiles, tile); });
  std::ranges::sort(tiles, {}, [&](const Plan& tile) { return cost(tile, shape, gpu); });
  tiles.resize(std::min(tiles.size(), kCandidateTiles));

  const Plan chosen = default_packed_plan(shape, gpu);
  std::vector<Plan> plans{chosen};
  add_new(plans, with_schedule(chosen, shape, gpu));  // with no tail
  for (const int change : {-1, 1}) {
    Plan other = chosen;
    other.pipeline.stages += change;
    if (other.pipeline.token_stages() >= 3 &&
        shared_layout(other, hopper::tile_demand(other)).total_bytes <= gpu.shared_bytes) {
      add_new(plans, other);
    }
  }
  for (const Plan& tile : tiles) {
    for (int cluster = 1; cluster <= std::min(kPair, gpu.sm_count); ++cluster) {
      add_new(plans, with_packed_tail(with_ring(tile, cluster, shape, gpu), shape, gpu));
    }
  }
  return plans;
}

}  // namespace solgemm::internal
