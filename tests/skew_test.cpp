// Barrier phases must hold however the loaders of a cluster drift apart.
#include <map>
#include <tuple>

#include "cuda_backend.h"
#include "kernels/hopper/tile.h"
#include "kernels/tiled/launch.h"
#include "skewed_kernels.h"
#include "support/checks.h"

namespace solgemm::test {
namespace {

using internal::Kernel;
using internal::Plan;

// Few CTAs and short rings, so that every barrier goes through many phases.
std::map<std::string, Plan> skewed_plans() {
  std::map<std::string, Plan> plans;
  for (Plan plan : {Plan{Kernel::kHopper, 48, 40, true}, Plan{Kernel::kHopper, 128, 176, true},
                    Plan{Kernel::kHopper, 96, 120, false}}) {
    plan.ctas = 4;
    for (const auto& ring : {std::tuple{64, 3, 1, 0}, {128, 2, 1, 0}, {64, 4, 2, 1}}) {
      std::tie(plan.stage_k, plan.stages, plan.run_stages, plan.token_lag) = ring;
      for (plan.cluster = 1; plan.cluster <= 2; ++plan.cluster) plans[plan_name(plan)] = plan;
    }
  }
  return plans;
}

std::vector<std::string> plan_names(const solgemm_args& /*args*/) {
  std::vector<std::string> names;
  for (const auto& [name, plan] : skewed_plans()) names.push_back(name);
  return names;
}

void run_skewed(const solgemm_args& args) {
  const Plan plan = skewed_plans().at(args.plan);
  internal::launch_tiled({skewed_hopper_kernel(plan), internal::hopper::threads(plan),
                          internal::hopper::tile_demand(plan)},
                         internal::checked_problem(args), plan, internal::current_gpu());
}

TEST(Skew, LoadsDelayedAtRandom) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  if (internal::current_gpu().tuned_kernel != Kernel::kHopper) GTEST_SKIP() << "needs a Hopper GPU";
  const Backend skewed{"skewed", Memory(SOLGEMM_CUDA), plan_names, run_skewed};
  for (const int64_t k : {704, 712}) {  // whole runs in one copy, and box by box
    for (const Epilogue epilogue : {Epilogue::kLinear, Epilogue::kSwiglu}) {
      EXPECT_TRUE(is_right_under_every_plan(
          skewed, {.m = 250, .n = 648, .k = k, .epilogue = epilogue, .with_bias = true}));
    }
  }
}

}  // namespace
}  // namespace solgemm::test
