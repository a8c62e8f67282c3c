// Barrier phases must hold however the loaders of a cluster drift apart.
#include <tuple>

#include "kernels/hopper/tile.h"
#include "kernels/tiled/launch.h"
#include "plan_backend.h"
#include "skewed_kernels.h"
#include "support/checks.h"

namespace solgemm::test {
namespace {

using internal::Kernel;
using internal::Plan;

// Few CTAs and short rings, so that every barrier goes through many phases.
std::vector<Plan> skewed_plans() {
  std::vector<Plan> plans;
  for (Plan plan : {Plan{Kernel::kHopper, 48, 40, true}, Plan{Kernel::kHopper, 128, 200, true},
                    Plan{Kernel::kHopper, 96, 120, false}}) {
    plan.ctas = 4;
    for (const auto& ring : {std::tuple{64, 3, 1, 0}, {128, 2, 1, 0}, {64, 4, 2, 1}}) {
      std::tie(plan.stage_k, plan.stages, plan.run_stages, plan.token_lag) = ring;
      for (plan.cluster = 1; plan.cluster <= 2; ++plan.cluster) {
        plans.push_back(plan);
        plans.emplace_back(plan).drains = true;
        if (plan.tile_tokens == 200 && plan.stage_k == 64)
          plans.emplace_back(plan).tail_tokens = 96;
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
  for (const int64_t k : {704, 712}) {  // whole runs in one copy, and box by box
    for (const Epilogue epilogue : {Epilogue::kLinear, Epilogue::kSwiglu}) {
      EXPECT_TRUE(is_right_under_every_plan(
          skewed, {.m = 350, .n = 648, .k = k, .epilogue = epilogue, .with_bias = true}));
    }
  }
}

}  // namespace
}  // namespace solgemm::test
