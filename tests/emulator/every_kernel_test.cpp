// The planner picks few of Hopper's kernels for small shapes, so this gives each one a plan.
#include <algorithm>

#include "emulator/fixture.h"
#include "kernels/hopper/launch.h"
#include "plan/parts.h"
#include "support/plan_backend.h"

namespace solgemm::test {
namespace {

namespace hopper = internal::hopper;
using internal::Plan;
using internal::WeightFormat;

int height_of(const hopper::MainLoop& loop) {
  if (loop.stage_boxes >= hopper::kLongPackedStage) return 256 / loop.stage_boxes;
  return loop.three_consumers ? 192 : 128 * loop.blocks;
}

// Two CTAs, whose tiles are as tall as fits. They are a pair where the width can be shared out.
Plan plan_for(const hopper::MainLoop& loop, int width, const internal::Shape& shape) {
  const int height = height_of(loop);
  const bool swapped = loop.form == internal::Form::kSwapped;
  return {.kernel = internal::Kernel::kHopper,
          .tile = {swapped ? height : width, swapped ? width : height, loop.form, loop.format},
          .cluster = {width % 32 == 0 ? 2 : 1},
          .pipeline = {.stage_k = 64 * std::max(1, loop.stage_boxes), .stages = 3},
          .schedule = {.ctas = 2},
          .parts = parts_of(shape, internal::current_gpu())};
}

std::vector<Plan> plans_of(const hopper::Family& family, const internal::Shape& shape) {
  std::vector<Plan> plans;
  for (int width = 1; width <= hopper::kMaxWidth; ++width) {
    if (!family.has(smallest_set_with(shape.epilogue), width)) continue;
    plans.push_back(plan_for(family.loop, width, shape));
  }
  return plans;
}

// A usual epilogue and a rare one, in each type that the family has.
std::vector<Case> cases_for(const hopper::MainLoop& loop) {
  const int long_k = loop.stage_boxes > 2 ? 1928 : 776;  // whose parts are whole stages
  const Case usual{.m = 261, .n = 136, .k = loop.split_k ? long_k : 264, .with_bias = true};
  Case rare = usual;
  rare.n /= 2;
  rare.epilogue = SOLGEMM_GEGLU;
  rare.two_weights = true;
  std::vector<Case> specs{usual, rare, usual, rare};
  specs[0].dtype = specs[1].dtype = SOLGEMM_BF16;
  return loop.format == WeightFormat::kPacked ? packed(specs) : specs;
}

using EmulatedKernels = EmulatorTest;

TEST_F(EmulatedKernels, AllOfHoppersAreRight) {
  const auto launch = [](const internal::Problem& problem, const Plan& plan) {
    launch_hopper(problem, plan, internal::current_gpu());
  };
  size_t built = 0;
  for (const hopper::Family& family : hopper::kFamilies) {
    const Backend backend =
        backend_of([&](const internal::Shape& shape) { return plans_of(family, shape); }, launch);
    for (const Case& spec : cases_for(family.loop)) {
      Operands operands(backend.memory, spec);
      const size_t kernels = backend.plans(operands.args()).size();
      if (kernels == 0) continue;  // some families lack the rare epilogues
      built += kernels;
      EXPECT_TRUE(is_right_under_every_plan(backend, operands));
    }
  }
  EXPECT_EQ(usage().kernels.size(), built);  // so no two plans ran the same kernel
}

}  // namespace
}  // namespace solgemm::test
