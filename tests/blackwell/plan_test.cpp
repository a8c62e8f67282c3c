#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "blackwell/suite.h"
#include "plan/blackwell/geometry.h"
#include "plan/planner.h"
#include "plan/validate.h"
#include "sm_limit.h"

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
  const auto [m, n] = mma_extent(plan.tile);
  const bool tensor_memory = m <= 128 && 2 * n <= 512 && n % (8 * plan.cluster.neighbours()) == 0;
  const auto all_stages = internal::ceil_div<int64_t>(
      plan.cluster.splits_k ? plan.parts.k : shape.k, plan.pipeline.stage_k);
  const bool ring = plan.pipeline.token_stages() >= std::min<int64_t>(3, all_stages) &&
                    shared.total_bytes <= 232448;
  const bool swizzle_aligned = shared.weight_stage_bytes % 1024 == 0 && shared.tokens % 1024 == 0 &&
                               shared.token_box_bytes % 1024 == 0;
  const bool pairs_cannot_contend =
      plan.cluster.neighbours() == 1 || 2 * 2 * n <= 512 || 2 * shared.total_bytes > (228 << 10);
  return grid && tensor_memory && ring && swizzle_aligned && pairs_cannot_contend;
}

TEST(BlackwellPlans, AreWithinTheHardwaresLimits) {
  for (const Shape& shape : shapes()) {
    for (const Plan& plan : candidate_plans(shape, b200(), internal::Kernel::kBlackwell)) {
      ASSERT_STREQ(broken_rule(plan, shape, b200()), nullptr) << plan_name(plan);
      ASSERT_TRUE(fits_a_b200(plan, shape))
          << plan_name(plan) << " m=" << shape.m << " n=" << shape.n;
    }
  }
}

TEST(BlackwellPlans, StartWithTheDefaultHaveTheirOwnNamesAndOneHasNoPair) {
  for (const Shape& shape : shapes()) {
    const std::vector<Plan> plans = candidate_plans(shape, b200(), internal::Kernel::kBlackwell);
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
    const Plan plan = choose_plan(shape, b200(), internal::Kernel::kBlackwell);
    SCOPED_TRACE(plan_name(plan));
    EXPECT_EQ(job_grid(plan, shape).along_tokens, 1);
    EXPECT_GE(plan.pipeline.run_stages * plan.pipeline.stage_k, 128);
    const internal::SharedLayout shared =
        shared_layout(plan, internal::blackwell::tile_demand(plan));
    EXPECT_GE(plan.pipeline.stages * shared.weight_stage_bytes, 64 << 10);
    EXPECT_GE(plan.schedule.ctas, 128);
  }
}

Plan default_plan(int64_t m, int64_t n, int64_t k) {
  return choose_plan({.m = m, .n = n, .k = k}, b200(), internal::Kernel::kBlackwell);
}

TEST(BlackwellPlans, WasteNoLanesWhereTheTensorCoresCount) {
  for (const int64_t m : {224, 256, 972}) {
    const Plan plan = default_plan(m, 28672, 4096);
    EXPECT_EQ(plan.tile.form, internal::Form::kPlain) << m;
    EXPECT_EQ(plan.cluster.ctas, 2) << m;
  }
}

TEST(BlackwellPlans, GiveSmallBatchesSmallMmas) {
  EXPECT_EQ(default_plan(1, 28672, 4096).tile.tokens, 8);
  EXPECT_EQ(internal::blackwell::mma_height(default_plan(16, 4096, 14336)), 64);
}

TEST(BlackwellPlans, SplitKInAClusterOnlyForSmallBatches) {
  EXPECT_EQ(default_plan(8, 128, 2048).cluster, (internal::ClusterPlan{4, true}));
  EXPECT_EQ(default_plan(57, 256, 7168).cluster, (internal::ClusterPlan{8, true}));
  EXPECT_FALSE(default_plan(14104, 256, 7168).cluster.splits_k);
}

TEST(BlackwellPlans, OfferBothFormsAndGroupsWithAndWithoutPromotion) {
  std::set<std::tuple<internal::Form, int, bool>> kinds;
  for (const Plan& plan :
       candidate_plans({.m = 200, .n = 28672, .k = 4096}, b200(), internal::Kernel::kBlackwell)) {
    kinds.emplace(plan.tile.form, plan.cluster.ctas, plan.pipeline.promotes);
  }
  EXPECT_EQ(kinds.size(), 8);
}

// Each SM that another kernel holds may spoil a pair.
TEST(BlackwellPlans, CountOnNoPairThatAWithheldSmCouldSpoil) {
  const internal::Gpu shared = with_sm_limit(b200(), 140);
  for (const Shape& shape : suite_shapes()) {
    for (const Plan& plan : candidate_plans(shape, shared, internal::Kernel::kBlackwell)) {
      ASSERT_LE(plan.schedule.ctas, plan.cluster.ctas == 2 ? 2 * (74 - 8) : 140) << plan_name(plan);
    }
  }
}

TEST(BlackwellPlans, SayThatTheKernelHasNotRun) {
  const Shape shape = suite_shapes().front();
  const std::string text =
      describe_plan(choose_plan(shape, b200(), internal::Kernel::kBlackwell), shape, b200());
  EXPECT_NE(text.find("not yet run on a B200"), std::string::npos) << text;
}

}  // namespace
}  // namespace solgemm::test
