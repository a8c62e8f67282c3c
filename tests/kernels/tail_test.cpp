// Every width of a tail has MMA instructions of its own in each kernel that can end in one.
#include "kernels/hopper/launch.h"
#include "support/checks.h"
#include "support/plan_backend.h"

namespace solgemm::test {
namespace {

using internal::Plan;

Plan tailed(int tile_tokens, int tail_tokens, int cluster, int band_tiles) {
  return {.kernel = internal::Kernel::kHopper,
          .tile = {128, tile_tokens},
          .cluster = {cluster},
          .pipeline = {.stage_k = 64, .stages = 3},
          .schedule = {.ctas = 4, .band_tiles = band_tiles, .tail_tokens = tail_tokens}};
}

// Its tail is 0 if that width has none.
Plan packed_tailed(int tile_tokens, int cluster) {
  Plan plan = tailed(tile_tokens, 0, cluster, 2);
  plan.tile.format = internal::WeightFormat::kPacked;
  plan.schedule.tail_tokens = internal::hopper::packed_tail(internal::hopper::variant_of(plan, {}));
  return plan;
}

testing::AssertionResult are_right(const std::vector<Plan>& plans, const Case& spec) {
  const auto launch = [](const internal::Problem& problem, const Plan& plan) {
    launch_hopper(problem, plan, internal::current_gpu());
  };
  const auto built = [&](const internal::Shape& shape) {
    std::vector<Plan> own = plans;
    std::erase_if(own, [&](const Plan& plan) { return !internal::hopper::is_built(plan, shape); });
    return own;
  };
  return is_right_under_every_plan(backend_of(built, launch), spec);
}

using Tail = HopperTest;

TEST_F(Tail, EveryWidthInEveryTypeAndEpilogue) {
  constexpr int kStep = internal::hopper::kWidthStep;
  std::vector<Plan> plans;
  for (int tile = internal::kNarrowestWithTail; tile <= internal::kMaxTileTokens; tile += kStep) {
    for (int tail = internal::kNarrowestTail; tail < tile; tail += kStep) {
      plans.push_back(tailed(tile, tail, 1 + ((tile + tail) / kStep % 2), 2));
    }
  }
  for (const Case& spec : variants_of({.m = 395, .n = 328, .k = 328})) {
    EXPECT_TRUE(are_right(plans, spec));
  }
}

TEST_F(Tail, EveryPackedWidth) {
  constexpr int kStep = internal::hopper::kWidthStep;
  std::vector<Plan> plans;
  for (int tile = kStep; tile <= internal::kMaxTileTokens; tile += kStep) {
    const Plan plan = packed_tailed(tile, 1 + (tile / kStep % 2));
    if (plan.schedule.tail_tokens > 0) plans.push_back(plan);
  }
  ASSERT_FALSE(plans.empty());
  for (const solgemm_epilogue epilogue : {SOLGEMM_LINEAR, SOLGEMM_SWIGLU}) {
    EXPECT_TRUE(are_right(
        plans, packed({.m = 395, .n = 328, .k = 328, .epilogue = epilogue, .with_bias = true})));
  }
}

TEST_F(Tail, LiesInTheLastOfSeveralBands) {
  for (const int band_tiles : {1, 2, 3, 5}) {
    for (const int64_t n : {100, 648}) {
      EXPECT_TRUE(are_right({tailed(208, 96, 1, band_tiles), tailed(208, 152, 2, band_tiles)},
                            {.m = 1001, .n = n, .k = 192}));
    }
  }
}

using SanitizeTail = HopperTest;

TEST_F(SanitizeTail, AloneAndInAPair) {
  EXPECT_TRUE(are_right({tailed(200, 96, 1, 2), tailed(200, 136, 2, 2)},
                        {.m = 395, .n = 328, .k = 328, .outer_guards = false}));
}

TEST_F(SanitizeTail, PackedAloneAndInAPair) {
  EXPECT_TRUE(are_right({packed_tailed(192, 1), packed_tailed(200, 2)},
                        packed({.m = 395, .n = 328, .k = 328, .outer_guards = false})));
}

}  // namespace
}  // namespace solgemm::test
