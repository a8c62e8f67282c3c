// Barrier phases must hold however the producers of a cluster drift apart.
#include <tuple>

#include "kernels/launch_tiled.h"
#include "kernels/skewed_kernels.h"
#include "plan/hopper/geometry.h"
#include "support/checks.h"
#include "support/plan_backend.h"

namespace solgemm::test {
namespace {

using internal::Kernel;
using internal::Plan;

// Few CTAs and short rings, so that every barrier goes through many phases.
std::vector<Plan> skewed_plans() {
  std::vector<Plan> plans;
  for (Plan plan : {Plan{Kernel::kHopper, {48, 40}}, Plan{Kernel::kHopper, {128, 200}},
                    Plan{Kernel::kHopper, {96, 120, internal::Form::kPlain}}}) {
    plan.schedule.ctas = 4;
    for (const auto& ring : {std::tuple{64, 3, 1, 0}, {128, 2, 1, 0}, {64, 4, 2, 1}}) {
      std::tie(plan.pipeline.stage_k, plan.pipeline.stages, plan.pipeline.run_stages,
               plan.pipeline.token_lag) = ring;
      for (plan.cluster.ctas = 1; plan.cluster.ctas <= 2; ++plan.cluster.ctas) {
        plans.push_back(plan);
        plans.emplace_back(plan).pipeline.drains = true;
        if (plan.tile.tokens == 200 && plan.pipeline.stage_k == 64)
          plans.emplace_back(plan).schedule.tail_tokens = 96;
      }
    }
  }
  return plans;
}

// One consumer, two that are staggered, and two with two blocks each.
std::vector<Plan> skewed_packed_plans() {
  std::vector<Plan> plans;
  for (const auto& [rows, tokens, stage_k] :
       {std::tuple{48, 32, 128}, {128, 200, 64}, {224, 32, 64}}) {
    for (const auto& [stages, token_lag] : {std::pair{2, 0}, {3, 0}, {4, 2}}) {
      for (const int cluster : {1, 2}) {
        const Plan plan{
            .kernel = Kernel::kHopper,
            .tile = {rows, tokens, internal::Form::kSwapped, internal::WeightFormat::kPacked},
            .cluster = {cluster},
            .pipeline = {.stage_k = stage_k, .stages = stages, .token_lag = token_lag},
            .schedule = {.ctas = 4}};
        plans.push_back(plan);
        if (tokens == 200) plans.emplace_back(plan).schedule.tail_tokens = 104;
      }
    }
  }
  return plans;
}

void launch_skewed(const internal::Problem& problem, const Plan& plan) {
  internal::launch_tiled({skewed_hopper_kernel(plan), internal::hopper::threads(plan),
                          internal::hopper::tile_demand(plan)},
                         problem, plan, internal::current_gpu());
}

using Skew = HopperTest;

TEST_F(Skew, LoadsDelayedAtRandom) {
  const Backend skewed = backend_of(always(skewed_plans()), launch_skewed);
  for (const int64_t k : {704, 712, 832}) {  // whole runs in one copy, box by box, and with a lead
    for (const solgemm_epilogue epilogue : {SOLGEMM_LINEAR, SOLGEMM_SWIGLU}) {
      EXPECT_TRUE(is_right_under_every_plan(
          skewed, {.m = 350, .n = 648, .k = k, .epilogue = epilogue, .with_bias = true}));
    }
  }
}

// The ring then holds more than a tile, so one consumer could get a whole tile ahead of the other.
TEST_F(Skew, GatedConsumersTakeTurnsOnAShortK) {
  const Backend skewed = backend_of(always(skewed_plans()), launch_skewed);
  for (const int64_t k : {64, 128, 192, 256, 384}) {
    EXPECT_TRUE(is_right_under_every_plan(
        skewed, {.m = 350, .n = 648, .k = k, .epilogue = SOLGEMM_SWIGLU}));
  }
}

TEST_F(Skew, PackedLoadsDelayedAtRandom) {
  const Backend skewed = backend_of(always(skewed_packed_plans()), launch_skewed);
  for (const solgemm_epilogue epilogue : {SOLGEMM_LINEAR, SOLGEMM_SWIGLU}) {
    EXPECT_TRUE(is_right_under_every_plan(
        skewed, packed({.m = 350, .n = 648, .k = 712, .epilogue = epilogue, .with_bias = true})));
  }
}

}  // namespace
}  // namespace solgemm::test
