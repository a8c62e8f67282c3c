#include "plan/planner.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>
#include <tuple>

#include "error.h"
#include "plan/hopper/variants.h"
#include "plan/planning.h"
#include "plan/validate.h"
#include "sm_limit.h"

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
        for (const solgemm_epilogue gate : {SOLGEMM_LINEAR, SOLGEMM_SWIGLU, SOLGEMM_GEGLU}) {
          Shape shape{.m = m, .n = n, .k = k, .epilogue = {.gate = gate}};
          shapes.push_back(shape);
          shapes.emplace_back(shape).format = internal::WeightFormat::kPacked;
        }
      }
    }
  }
  return shapes;
}

void expect_no_wave_added(const Plan& plan, const Shape& shape) {
  const Tail tail = tail_of(plan, shape);
  const auto token_tiles = ceil_div<int64_t>(shape.m - tail.first_token, plan.schedule.tail_tokens);
  EXPECT_LE(
      tail.jobs_before + (tail.weight_jobs * token_tiles),
      round_up<int64_t>(job_grid(plan, shape).count(), plan.schedule.ctas / plan.cluster.ctas));
}

void expect_runnable(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  SCOPED_TRACE(plan_name(plan));
  ASSERT_STREQ(broken_rule(plan, shape, gpu), nullptr);
  const JobGrid jobs = job_grid(plan, shape);
  EXPECT_LE(plan.schedule.ctas, gpu.sm_count);
  EXPECT_LE(plan.schedule.ctas / plan.cluster.ctas, jobs.count()) << "a cluster has no job";
  EXPECT_LE(plan.schedule.band_tiles, jobs.along_tokens);
  if (plan.schedule.tail_tokens > 0) expect_no_wave_added(plan, shape);
}

// Ways to spoil a plan, each with words of the rule that it then breaks.
using Faults = std::vector<std::pair<void (*)(Plan&), std::string>>;

void expect_refused(const Plan& legal, const Faults& faults, const Shape& shape) {
  ASSERT_STREQ(broken_rule(legal, shape, h100()), nullptr);
  for (const auto& [spoil, rule] : faults) {
    Plan plan = legal;
    spoil(plan);
    const char* found = broken_rule(plan, shape, h100());
    ASSERT_NE(found, nullptr) << rule;
    EXPECT_NE(std::string(found).find(rule), std::string::npos) << found;
    EXPECT_THROW(validate(plan, shape, h100()), Failure);
  }
}

TEST(Validate, NamesTheRuleThatAPlanBreaks) {
  const Shape shape{.m = 972, .n = 4096, .k = 4096, .epilogue = {.gate = SOLGEMM_SWIGLU}};
  const Plan legal{.kernel = Kernel::kHopper,
                   .tile = {128, 208},
                   .pipeline = {.stage_k = 64, .stages = 4},
                   .schedule = {.ctas = 132, .tail_tokens = 96}};
  const Faults faults = {
      {[](Plan& plan) { plan.tile.rows = 120; }, "split a group"},
      {[](Plan& plan) { plan.tile.rows = 144; }, "taller"},
      {[](Plan& plan) { plan.tile.tokens = 204; }, "no multiple of 8"},
      {[](Plan& plan) { plan.tile.tokens = 264; }, "MMA's width"},
      {[](Plan& plan) { plan.tile.tokens = 192; }, "tail's width"},
      {[](Plan& plan) { plan.tile.format = internal::WeightFormat::kPacked; }, "other format"},
      {[](Plan& plan) { plan.tile = {128, 128, Form::kPlain}; }, "narrower swapped tile"},
      {[](Plan& plan) { plan.cluster.ctas = 4; }, "one CTA or two"},
      {[](Plan& plan) { plan.pipeline = {.stage_k = 128, .stages = 2}; }, "stages of one box"},
      {[](Plan& plan) { plan.pipeline.stages = 6; }, "shared memory"},
      {[](Plan& plan) { plan.pipeline.token_lag = 3; }, "2 to 16 stages"},
      {[](Plan& plan) { plan.pipeline.run_stages = 4; }, "whole runs"},
      {[](Plan& plan) { plan.schedule.ctas = 0; }, "whole clusters"},
      {[](Plan& plan) { plan.schedule.band_tiles = 0; }, "band"},
      {[](Plan& plan) { plan.schedule.tail_tokens = 88; }, "tail's width"},
      {[](Plan& plan) { plan = {Kernel::kBlackwell, {128, 200}, {2}, {64, 4}, {4}}; }, "by 16"}};
  expect_refused(legal, faults, shape);
}

TEST(Validate, RefusesPartsAndGridsThatAKernelCannotTake) {
  const Shape shape{.m = 16, .n = 256, .k = 2048, .format = internal::WeightFormat::kPacked};
  const Plan legal{.kernel = Kernel::kHopper,
                   .tile = {64, 16, Form::kSwapped, internal::WeightFormat::kPacked},
                   .cluster = {4, true},
                   .pipeline = {.stage_k = 128, .stages = 4},
                   .schedule = {.ctas = 16},
                   .parts = {4, 512}};
  const Faults faults = {{[](Plan& plan) { plan.cluster.ctas = 2; }, "a CTA for each part"},
                         {[](Plan& plan) { plan.parts.k = 384; }, "cover K"},
                         {[](Plan& plan) { plan.parts.k = 576; }, "not whole stages"},
                         {[](Plan& plan) { plan.schedule.ctas = 8; }, "takes one tile"},
                         {[](Plan& plan) { plan.tile.tokens = 24; }, "no split-K kernel"},
                         {[](Plan& plan) { plan.tile.form = Form::kPlain; }, "in turn"}};
  expect_refused(legal, faults, shape);
}

TEST(HopperPlan, EveryCandidateCanRunAndHasItsOwnName) {
  for (const int sm_count : {132, 114, 15, 1}) {
    Gpu gpu = h100();
    gpu.sm_count = sm_count;
    for (const Shape& shape : many_shapes()) {
      const std::vector<Plan> plans = ranked_plans(shape, gpu, Kernel::kHopper);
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

// The search prunes, and must never prune everything.
TEST(HopperPlan, ExistsForAnyShapeUnderAnyLimit) {
  std::mt19937 random(1);
  const auto up_to = [&](double most) {
    return static_cast<int64_t>(std::pow(most, std::generate_canonical<double, 32>(random)));
  };
  for (int i = 0; i < 20000; ++i) {
    Shape shape{.m = up_to(i % 9 == 0 ? 1e9 : 2e4),
                .n = up_to(i % 7 == 0 ? 1e9 : 3e5),
                .k = up_to(i % 11 == 0 ? 1e6 : 3e4),
                .epilogue = {.gate = static_cast<solgemm_epilogue>(random() % 4)},
                .format = random() % 3 == 0 ? WeightFormat::kPacked : WeightFormat::kDense};
    if (random() % 2 == 0) shape.k = round_up<int64_t>(shape.k, kBoxK);
    const Gpu gpu = with_sm_limit(h100(), 1 + (random() % 200));
    const std::vector<Plan> plans = ranked_plans(shape, gpu, Kernel::kHopper);
    ASSERT_FALSE(plans.empty()) << shape.m << " x " << shape.n << " x " << shape.k;
    expect_runnable(plans.front(), shape, gpu);
  }
}

TEST(Plan, TheShortlistHasEveryKindOfTile) {
  const auto kinds = [](const std::vector<Plan>& plans) {
    std::set<std::tuple<Form, int, bool>> found;
    for (const Plan& plan : plans) {
      found.emplace(plan.tile.form, plan.cluster.ctas, plan.cluster.splits_k);
    }
    return found;
  };
  for (const Shape& shape : {Shape{.m = 512, .n = 512, .k = 7168}, gate_up(200)}) {
    const std::vector<Plan> all = ranked_plans(shape, h100(), Kernel::kHopper);
    const std::vector<Plan> shortlist = candidate_plans(shape, h100(), Kernel::kHopper);
    EXPECT_LT(shortlist.size(), all.size());
    EXPECT_EQ(shortlist.front(), all.front());
    EXPECT_EQ(kinds(shortlist), kinds(all));
  }
}

// Narrower tiles in one band would leave the wave as long as it was.
TEST(HopperPlan, HasNoTailThatCutsOnlyPartOfTheLastWave) {
  const Shape shape{.m = 4096, .n = 1280, .k = 4096};  // 160 tiles: 28 in the last wave
  Plan plan = with_schedule({.kernel = Kernel::kHopper, .tile = {128, 256}}, shape, h100());
  EXPECT_GT(with_tail(plan, 8, shape, h100()).schedule.tail_tokens, 0);
  plan.schedule.band_tiles = 1;  // of 10 tiles
  EXPECT_EQ(with_tail(plan, 8, shape, h100()).schedule.tail_tokens, 0);
}

TEST(HopperPlan, EveryCompiledWidthIsSomeShapesDefault) {
  std::set<std::pair<Form, int>> picked;
  const auto pick = [&](const Shape& shape) {
    const Plan plan = default_plan(shape);
    picked.emplace(plan.tile.form, hopper::mma_width(plan));
  };
  for (int64_t n = 1024; n <= 32768; n += 1024) {
    for (int64_t m = 8; m <= 1024; m += 8) pick({.m = m, .n = n, .k = 4096});
  }
  for (int64_t n = 128; n <= 1024; n += 128) pick({.m = 4096, .n = n, .k = 4096});
  for (const Form form : {Form::kSwapped, Form::kPlain}) {
    for (int width = 0; width <= hopper::kMaxWidth; width += hopper::kWidthStep) {
      if (!hopper::is_built({.loop = {.form = form}, .width = width})) continue;
      EXPECT_TRUE(picked.contains({form, width}))
          << (form == Form::kSwapped ? "swapped " : "plain ") << width;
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

TEST(TensorRate, IsAQuarterOnAnH20Alone) {
  for (const char* name : {"NVIDIA H20", "NVIDIA H20-3e", "NVIDIA H20 MIG 1g.12gb"}) {
    EXPECT_EQ(tensor_rate_of(90, name), 1024) << name;
  }
  for (const char* name : {"NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA GH200 480GB"}) {
    EXPECT_EQ(tensor_rate_of(90, name), 4096) << name;
  }
  EXPECT_EQ(tensor_rate_of(100, "NVIDIA B200"), 8192);
}

// The busiest SM's MMAs, as their area.
int64_t tensor_work(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  const int64_t height = hopper::consumers(plan) * hopper::blocks(plan) * hopper::kMmaRows;
  return waves(plan, shape, gpu) * height * hopper::mma_width(plan);
}

TEST(Plan, SparesTheSlowTensorCoresOfAnH20) {
  const Gpu h20 = known_gpu("h20").value_or(Gpu{});
  std::vector<Shape> shapes{{.m = 48, .n = 4096, .k = 4096}};  // an H100's rate gives a third more
  for (int64_t m = 64; m <= 512; m += 16) shapes.push_back({.m = m, .n = 6144, .k = 4096});
  for (const Shape& shape : shapes) {
    const std::vector<Plan> plans = candidate_plans(shape, h20, Kernel::kHopper);
    for (const Plan& other : plans) {
      EXPECT_LE(100 * tensor_work(plans.front(), shape, h20), 110 * tensor_work(other, shape, h20))
          << shape.m << ": " << plan_name(plans.front()) << " against " << plan_name(other);
    }
  }
}

TEST(Plan, IsFoundByItsNameOrItsKernels) {
  const Shape shape = gate_up(200);
  for (const Kernel kernel : {Kernel::kHopper, Kernel::kPortable}) {
    for (const Plan& plan : ranked_plans(shape, h100(), kernel)) {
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
