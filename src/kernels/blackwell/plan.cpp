#include "kernels/blackwell/plan.h"

#include <limits>
#include <utility>

#include "kernels/blackwell/tile.h"
#include "kernels/tiled/planning.h"

namespace solgemm::internal {
namespace {

using blackwell::kMmaRows;

// The cost model's figures. None was measured with this kernel: docs/blackwell.md has the sources.
constexpr double kClocksPerNs = 1.5;
constexpr double kFillBytesPerClock = 72;  // from L2 to one SM, while all the others read too
constexpr double kExposedFill = 0.1;       // the part of that time which nothing hides
constexpr double kPairStartClocks = 500;

// Calls `visit` with each token width worth a thought, alone and in a pair, at the MMA's full rows.
template <typename Visit>
void for_each_tile(const Shape& shape, const Gpu& gpu, Visit visit) {
  const auto fewest_tiles = ceil_div<int64_t>(shape.m, kMaxTileTokens);
  Plan plan{.kernel = Kernel::kBlackwell, .tile = {.rows = kMmaRows}};
  for (int split = 0; split < kTokenSplits; ++split) {
    const int tokens = fitted_tokens(shape.m, fewest_tiles + split, blackwell::kTokenStep);
    if (std::exchange(plan.tile.tokens, tokens) == tokens) continue;
    for (plan.cluster.ctas = 1; plan.cluster.ctas <= std::min(kPair, gpu.sm_count);
         ++plan.cluster.ctas) {
      visit(plan);
    }
  }
}

double modelled_clocks(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  // Of one MMA, which the tensor cores or shared memory's 128 bytes a clock may limit.
  const int stored_tokens = blackwell::tile_demand(plan).stored_tokens;
  const double mma = std::max(plan.tile.tokens / 2.0, (kMmaRows + stored_tokens) / 4.0);
  const double fill = (plan.tile.rows + stored_tokens) * 2.0 * kMmaK / kFillBytesPerClock;
  const auto k = static_cast<double>(shape.k);
  const double mmas = timed_waves(plan, blackwell::kTokenStep, shape, gpu) * k / kMmaK;
  const double dram = weight_bytes(shape) / gpu.dram_bytes_per_ns * kClocksPerNs;
  return std::max(dram, mmas * std::max(mma, fill)) + (kExposedFill * mmas * fill) +
         (plan.cluster.ctas == kPair ? kPairStartClocks : 0);
}

Plan with_ring(Plan plan, int stage_k, const Shape& shape, const Gpu& gpu) {
  plan.pipeline.stage_k = stage_k;
  return completed(plan, blackwell::tile_demand(plan), shape, gpu);
}

Plan with_default_ring(Plan plan, const Shape& shape, const Gpu& gpu) {
  const TileDemand demand = blackwell::tile_demand(plan);
  plan = with_ring(plan, longest_stage_k(plan, demand, shape, gpu), shape, gpu);
  // Three stages of 128 hold no more than double runs do, and are freed in coarser steps.
  if (shape.m > plan.tile.tokens || plan.pipeline.stages * plan.pipeline.stage_k >= 4 * 2 * kBoxK)
    return plan;
  return with_double_runs(plan, demand, shape, gpu).value_or(plan);
}

}  // namespace

Plan default_blackwell_plan(const Shape& shape, const Gpu& gpu) {
  Plan fastest;
  double fastest_clocks = std::numeric_limits<double>::infinity();
  for_each_tile(shape, gpu, [&](Plan plan) {
    plan.tile.rows = fewest_rows(plan, shape, gpu);
    if (const double clocks = modelled_clocks(plan, shape, gpu); clocks < fastest_clocks) {
      fastest = plan;
      fastest_clocks = clocks;
    }
  });
  return with_tail(with_default_ring(fastest, shape, gpu), blackwell::kTokenStep, shape, gpu);
}

std::vector<Plan> blackwell_plans(const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> plans{default_blackwell_plan(shape, gpu)};
  const auto add_rings = [&](const Plan& tile) {
    for (int stage_k = kMaxStageK; stage_k >= kBoxK; stage_k /= 2) {
      const Plan plan = with_ring(tile, stage_k, shape, gpu);
      if (plan.pipeline.stages < 3) continue;
      add_new(plans, plan);
      add_new(plans, with_tail(plan, blackwell::kTokenStep, shape, gpu));
    }
  };
  for_each_tile(shape, gpu, [&](Plan plan) {
    add_rings(plan);
    plan.tile.rows = fewest_rows(plan, shape, gpu);
    add_rings(plan);
  });
  return plans;
}

}  // namespace solgemm::internal
