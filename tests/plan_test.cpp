#include "planner.h"

#include <gtest/gtest.h>

#include <set>

#include "error.h"
#include "kernels/hopper/tile.h"

namespace solgemm::internal {
namespace {

Gpu h100() { return known_gpu("h100").value_or(Gpu{}); }

Shape gate_up(int64_t m) { return {.m = m, .n = 28672, .k = 4096}; }

Plan default_plan(const Shape& shape) {
  return choose_plan(shape, h100(), best_kernel(shape, h100()));
}

std::vector<Shape> many_shapes() {
  std::vector<Shape> shapes;
  for (const int64_t m : {1, 9, 64, 65, 129, 200, 256, 257, 972, 8192, 75000}) {
    for (const int64_t n : {1, 8, 100, 2048, 5120, 28672, 128256}) {
      for (const int64_t k : {1, 64, 1000, 4096, 14336}) {
        shapes.push_back({.m = m, .n = n, .k = k});
        shapes.push_back({.m = m, .n = n, .k = k, .epilogue = {.gate = SOLGEMM_SWIGLU}});
      }
    }
  }
  return shapes;
}

void expect_runnable_tail(const Plan& plan, const Shape& shape) {
  EXPECT_TRUE(plan.swapped && plan.tile_tokens >= kNarrowestWithTail && plan.stage_k == kBoxK);
  EXPECT_TRUE(plan.tail_tokens >= kNarrowestTail && plan.tail_tokens < plan.tile_tokens);
  EXPECT_EQ(plan.tail_tokens % hopper::kSwappedWidths.step, 0);
  const Tail tail = tail_of(plan, shape);
  const auto token_tiles = ceil_div<int64_t>(shape.m - tail.first_token, plan.tail_tokens);
  EXPECT_LE(tail.jobs_before + (tail.weight_jobs * token_tiles),
            round_up<int64_t>(job_grid(plan, shape).count(), plan.ctas / plan.cluster))
      << "the tail adds a wave";
}

void expect_runnable(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  SCOPED_TRACE(plan_name(plan));
  const hopper::Widths widths = plan.swapped ? hopper::kSwappedWidths : hopper::kPlainWidths;
  const int width = hopper::mma_width(plan);
  EXPECT_TRUE(width >= widths.narrowest && width <= hopper::kMaxWidth && width % widths.step == 0);
  EXPECT_LE(hopper::multipliers(plan), hopper::kMaxMultipliers);
  EXPECT_EQ(tile_columns(plan, shape) % (kGroupRows * (plan.swapped ? 1 : plan.cluster)), 0);
  EXPECT_TRUE(plan.token_stages() >= 2 && plan.stages <= kMaxStages);
  EXPECT_EQ(plan.stages % plan.run_stages, 0);
  EXPECT_LE(shared_layout(plan, hopper::tile_demand(plan)).total_bytes, gpu.shared_bytes);
  EXPECT_TRUE(plan.ctas > 0 && plan.ctas <= gpu.sm_count && plan.ctas % plan.cluster == 0);
  const JobGrid jobs = job_grid(plan, shape);
  EXPECT_LE(plan.ctas / plan.cluster, jobs.count()) << "a cluster has no job";
  EXPECT_TRUE(plan.band_tiles >= 1 && plan.band_tiles <= jobs.along_tokens);
  if (plan.tail_tokens > 0) expect_runnable_tail(plan, shape);
}

TEST(HopperPlan, EveryCandidateCanRunAndHasItsOwnName) {
  for (const int sm_count : {132, 114, 15, 1}) {
    Gpu gpu = h100();
    gpu.sm_count = sm_count;
    for (const Shape& shape : many_shapes()) {
      const std::vector<Plan> plans = candidate_plans(shape, gpu, Kernel::kHopper);
      std::set<std::string> names;
      for (const Plan& plan : plans) {
        expect_runnable(plan, shape, gpu);
        names.insert(plan_name(plan));
      }
      ASSERT_EQ(names.size(), plans.size());
      ASSERT_EQ(plans.front(), choose_plan(shape, gpu, Kernel::kHopper));
      ASSERT_FALSE(HasFailure()) << shape.m << " x " << shape.n << " x " << shape.k;
    }
  }
}

TEST(HopperPlan, FitsTheTokenTileToM) {
  for (const auto& [m, tokens] :
       {std::pair{1, 8}, {35, 40}, {200, 200}, {972, 248}, {2053, 208}, {2379, 240}, {8192, 256}}) {
    EXPECT_EQ(default_plan(gate_up(m)).tile_tokens, tokens) << "M = " << m;
  }
}

// 972 tokens leave 26 weight tiles for the last wave, and 132 SMs can cut each into five.
TEST(HopperPlan, CutsAPartlyFilledLastWaveFiner) {
  for (const auto& [m, tail] : {std::pair{390, 0}, {972, 200}, {2053, 0}, {8192, 96}}) {
    EXPECT_EQ(default_plan(gate_up(m)).tail_tokens, tail) << "M = " << m;
  }
}

TEST(HopperPlan, NarrowLayersFillTheGpu) {
  for (const int64_t n : {2048, 4096}) {
    for (const int64_t m : {1, 16, 64, 256, 1024}) {
      EXPECT_GE(default_plan({.m = m, .n = n, .k = 4096}).ctas, 128) << m << " x " << n;
    }
  }
}

TEST(HopperPlan, EveryCompiledWidthIsSomeShapesDefault) {
  std::set<std::pair<bool, int>> picked;
  const auto pick = [&](const Shape& shape) {
    const Plan plan = default_plan(shape);
    picked.emplace(plan.swapped, hopper::mma_width(plan));
  };
  for (int64_t n = 1024; n <= 32768; n += 1024) {
    for (int64_t m = 8; m <= 1024; m += 8) pick({.m = m, .n = n, .k = 4096});
  }
  for (int64_t n = 128; n <= 1024; n += 128) pick({.m = 4096, .n = n, .k = 4096});
  for (const bool swapped : {true, false}) {
    const hopper::Widths widths = swapped ? hopper::kSwappedWidths : hopper::kPlainWidths;
    for (int width = widths.narrowest; width <= hopper::kMaxWidth; width += widths.step) {
      EXPECT_TRUE(picked.contains({swapped, width})) << (swapped ? "swapped " : "plain ") << width;
    }
  }
}

TEST(Plan, ThePortableKernelTakesWhatTmaCannotAddress) {
  EXPECT_EQ(best_kernel(gate_up(1), h100()), Kernel::kHopper);
  for (const Shape& shape :
       {Shape{.m = 1, .n = 8, .k = 64, .inputs_aligned = false}, Shape{.m = 1, .n = 8, .k = 0},
        Shape{.m = 1, .n = int64_t{1} << 31, .k = 8}}) {
    EXPECT_EQ(best_kernel(shape, h100()), Kernel::kPortable);
  }
}

TEST(Plan, IsFoundByItsNameOrItsKernels) {
  const Shape shape = gate_up(200);
  for (const Kernel kernel : {Kernel::kHopper, Kernel::kPortable}) {
    for (const Plan& plan : candidate_plans(shape, h100(), kernel)) {
      EXPECT_EQ(find_plan(shape, h100(), plan_name(plan)), plan);
    }
  }
  EXPECT_EQ(find_plan(shape, h100(), "hopper"), default_plan(shape));
  EXPECT_EQ(find_plan(shape, h100(), "portable").kernel, Kernel::kPortable);
  EXPECT_THROW(find_plan(shape, h100(), "blackwell"), Failure);
  EXPECT_THROW(find_plan(shape, h100(), "hopper-1x1"), Failure);
}

}  // namespace
}  // namespace solgemm::internal
