#include <gtest/gtest.h>

#include <future>
#include <vector>

#include "error.h"
#include "plan/plan_cache.h"
#include "plan/planner.h"
#include "sm_limit.h"

namespace solgemm::internal {
namespace {

constexpr Shape kShape{.m = 16, .n = 4096, .k = 4096};

Gpu h100() { return known_gpu("h100").value_or(Gpu{}); }

class PlanCacheTest : public testing::Test {
 protected:
  bool searches(const Shape& shape, const Gpu& gpu = h100(), std::string_view name = "hopper",
                Kernel kernel = Kernel::kHopper) {
    bool searched = false;
    const Plan plan = cache.find(shape, gpu, kernel, name, [&] {
      searched = true;
      return Plan{.tile = {.tokens = static_cast<int>(shape.m)}};
    });
    EXPECT_EQ(plan.tile.tokens, shape.m);
    return searched;
  }

  PlanCache cache;
};

TEST_F(PlanCacheTest, SearchesOnceForAShapeWhateverItsOperands) {
  EXPECT_TRUE(searches(kShape));
  Shape other_bias = kShape;
  other_bias.epilogue.bias = &kShape;
  EXPECT_FALSE(searches(other_bias));
}

TEST_F(PlanCacheTest, TellsApartAllThatAPlanDependsOn) {
  static uint16_t sums = 0;
  const std::vector<void (*)(Shape&)> changes = {
      [](Shape& shape) { ++shape.m; },
      [](Shape& shape) { ++shape.n; },
      [](Shape& shape) { ++shape.k; },
      [](Shape& shape) { shape.epilogue.gate = SOLGEMM_SWIGLU; },
      [](Shape& shape) { shape.epilogue.gate_preactivations = &sums; },
      [](Shape& shape) { shape.inputs_aligned = false; },
      [](Shape& shape) { shape.format = WeightFormat::kPacked; },
      [](Shape& shape) { shape.two_weights = true; }};
  Shape shape = kShape;
  ASSERT_TRUE(searches(shape));
  for (const auto change : changes) {
    change(shape);
    EXPECT_TRUE(searches(shape));
  }
  EXPECT_TRUE(searches(shape, with_sm_limit(h100(), 100)));
  EXPECT_TRUE(searches(shape, known_gpu("h200").value_or(Gpu{})));
  EXPECT_TRUE(searches(shape, h100(), "hopper-64x16"));
  EXPECT_TRUE(searches(shape, h100(), "hopper", Kernel::kPortable));
}

TEST_F(PlanCacheTest, StaysWithinItsCapacity) {
  for (Shape shape = kShape; shape.m < 3 * static_cast<int64_t>(PlanCache::kCapacity); ++shape.m) {
    ASSERT_TRUE(searches(shape));
    ASSERT_FALSE(searches(shape));
    ASSERT_LE(cache.size(), PlanCache::kCapacity);
  }
}

TEST(RememberedPlans, DoNotLetAKernelsNameFindAnothersDefault) {
  choose_plan(kShape, h100(), Kernel::kBlackwell);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THROW(find_plan(kShape, h100(), "blackwell"), Failure);
  }
}

TEST(RememberedPlans, AreTheSearchsOwnOnEveryThread) {
  const auto count_wrong = [] {
    int wrong = 0;
    for (int i = 0; i < 600; ++i) {
      const Shape shape{.m = 1 + (i % 200), .n = 4096, .k = 4096};
      const Plan searched = ranked_plans(shape, h100(), Kernel::kHopper).front();
      if (choose_plan(shape, h100(), Kernel::kHopper) != searched) ++wrong;
    }
    return wrong;
  };
  std::vector<std::future<int>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, count_wrong);
  for (auto& thread : threads) EXPECT_EQ(thread.get(), 0);
}

}  // namespace
}  // namespace solgemm::internal
