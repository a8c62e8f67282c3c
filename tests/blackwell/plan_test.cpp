#include "kernels/blackwell/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "blackwell/suite.h"
#include "kernels/blackwell/tile.h"
#include "planner.h"
#include "validate.h"

namespace solgemm::test {
namespace {

using internal::Plan;
using internal::Shape;

// The suite, and sizes from the least to the most that TMA addresses.
std::vector<Shape> shapes() {
  std::vector<Shape> all = suite_shapes();
  for (const int64_t m : {1, 17, 255, 257, 1000, 75000, 1 << 24}) {
    for (const int64_t n : {1, 9, 128, 1408, 4096, 128256}) {
      for (const int64_t k : {1, 64, 1001, 14336, 1 << 28}) {
        all.push_back({.m = m, .n = n, .k = k});
        all.push_back({.m = m, .n = n, .k = k, .epilogue = {.gate = SOLGEMM_SWIGLU}});
      }
    }
  }
  return all;
}

// What the kernel's own rules should come to, in the PTX ISA's and a B200's numbers.
bool fits_a_b200(const Plan& plan, const Shape& shape) {
  const internal::SharedLayout shared = shared_layout(plan, internal::blackwell::tile_demand(plan));
  const bool grid = plan.schedule.ctas <= 148 &&
                    plan.schedule.ctas / plan.cluster.ctas <= job_grid(plan, shape).count();
  const bool tensor_memory = plan.tile.rows <= 128 && 2 * plan.tile.tokens <= 512;
  const bool ring = plan.pipeline.token_stages() >= 3 && shared.total_bytes <= 232448;
  const bool swizzle_aligned = shared.weight_stage_bytes % 1024 == 0 && shared.tokens % 1024 == 0 &&
                               shared.token_box_bytes % 1024 == 0;
  return grid && tensor_memory && ring && swizzle_aligned;
}

TEST(BlackwellPlans, AreWithinTheHardwaresLimits) {
  for (const Shape& shape : shapes()) {
    for (const Plan& plan : blackwell_plans(shape, b200())) {
      ASSERT_STREQ(broken_rule(plan, shape, b200()), nullptr) << plan_name(plan);
      ASSERT_TRUE(fits_a_b200(plan, shape))
          << plan_name(plan) << " m=" << shape.m << " n=" << shape.n;
    }
  }
}

TEST(BlackwellPlans, StartWithTheDefaultHaveTheirOwnNamesAndOneHasNoPair) {
  for (const Shape& shape : shapes()) {
    const std::vector<Plan> plans = blackwell_plans(shape, b200());
    std::set<std::string> names;
    for (const Plan& plan : plans) names.insert(plan_name(plan));
    ASSERT_EQ(plans.front(), choose_plan(shape, b200(), best_kernel(shape, b200())));
    ASSERT_EQ(names.size(), plans.size());
    ASSERT_GT(std::ranges::count(plans, internal::ClusterPlan{1}, &Plan::cluster), 0);
  }
}

TEST(BlackwellPlans, ReadTheSuitesWeightsOnceInLongRunsOnMostSms) {
  for (const Shape& shape : suite_shapes()) {
    if (shape.m > 256) continue;
    const Plan plan = default_blackwell_plan(shape, b200());
    SCOPED_TRACE(plan_name(plan));
    EXPECT_EQ(job_grid(plan, shape).along_tokens, 1);
    EXPECT_GE(plan.pipeline.run_stages * plan.pipeline.stage_k, 128);
    EXPECT_GE(plan.pipeline.stages * plan.tile.rows * plan.pipeline.stage_k * 2, 64 << 10);
    EXPECT_GE(plan.schedule.ctas, 128);
  }
}

TEST(BlackwellPlans, SayThatTheKernelHasNotRun) {
  const Shape shape = suite_shapes().front();
  const std::string text = describe_plan(default_blackwell_plan(shape, b200()), shape, b200());
  EXPECT_NE(text.find("not yet run on a B200"), std::string::npos) << text;
}

}  // namespace
}  // namespace solgemm::test
