// Split-K. However a plan goes about it, the parts are added in one order.
#include <bit>

#include "kernels/hopper/launch.h"
#include "kernels/skewed_kernels.h"
#include "plan/parts.h"
#include "support/checks.h"
#include "support/plan_backend.h"

namespace solgemm::test {
namespace {

using internal::Form;
using internal::Parts;
using internal::Plan;
using internal::Shape;

internal::Gpu known(const char* name) {
  return internal::known_gpu(name).value_or(internal::Gpu{});
}

TEST(Parts, AreTheSameInEveryPlanOfALayer) {
  for (const auto& [n, k] : {std::pair{256, 7168}, {128, 2048}, {16, 4100}, {4096, 4096}}) {
    const Parts expected = parts_of({.n = n, .k = k}, known("h100"));
    EXPECT_EQ(expected.count > 1, n < 4096);
    for (const int64_t m : {1, 57, 901, 14104}) {
      for (const int variant : {0, 1, 2, 3}) {
        internal::Gpu gpu = known(variant == 1 ? "h200" : "h100");
        if (variant == 2) gpu.sm_count = 3;
        const Shape shape{.m = m,
                          .n = n,
                          .k = k,
                          .format = variant == 3 ? internal::WeightFormat::kPacked
                                                 : internal::WeightFormat::kDense};
        for (const auto kernel : {internal::Kernel::kHopper, internal::Kernel::kPortable}) {
          for (const Plan& plan : candidate_plans(shape, gpu, kernel)) {
            ASSERT_EQ(plan.parts, expected) << m << " x " << n << ": " << plan_name(plan);
          }
        }
      }
    }
  }
}

TEST(Parts, AreOneWhereThereIsNoTunedKernel) {
  EXPECT_EQ(parts_of({.n = 256, .k = 7168}, known("b200")), (Parts{8, 896}));
  EXPECT_EQ(internal::parts_of({.n = 256, .k = 7168}, {.compute_capability = 80}), Parts{});
}

// Packed kernels are built for one length of stage.
int stage_k(const internal::TilePlan& tile) {
  return tile.format == internal::WeightFormat::kPacked && tile.tokens <= 128 ? 128 : 64;
}

// `height` is along the MMA's M side.
std::vector<internal::TilePlan> built_tiles(const Shape& shape, int height,
                                            const std::vector<int>& widths) {
  std::vector<internal::TilePlan> tiles;
  for (const int width : widths) {
    for (const internal::TilePlan tile :
         {internal::TilePlan{height, width, Form::kSwapped, shape.format},
          {width, height, Form::kPlain, shape.format}}) {
      const Plan plan{.tile = tile, .pipeline = {.stage_k = stage_k(tile)}, .parts = {.count = 2}};
      if (internal::hopper::is_built(plan, shape)) tiles.push_back(tile);
    }
  }
  return tiles;
}

// One tile for each cluster; then few CTAs that take the parts in turn, alone and in pairs.
std::vector<Plan> split_plans_of(const Shape& shape, int rows, const std::vector<int>& widths) {
  const Parts parts = parts_of(shape, internal::current_gpu());
  std::vector<Plan> plans;
  for (const internal::TilePlan& tile : built_tiles(shape, rows, widths)) {
    for (const internal::ClusterPlan cluster :
         {internal::ClusterPlan{parts.count, true}, {1, false}, {2, false}}) {
      if (tile.form == Form::kPlain &&
          (cluster.splits_k || (cluster.ctas == 2 && tile.rows % 32 != 0)))
        continue;
      Plan plan{.kernel = internal::Kernel::kHopper,
                .tile = tile,
                .cluster = cluster,
                .pipeline = {.stage_k = stage_k(tile), .stages = 2},
                .parts = parts};
      const auto jobs = static_cast<int>(job_grid(plan, shape).count());
      plan.schedule.ctas = (cluster.splits_k ? jobs : std::min(jobs, 2)) * cluster.ctas;
      plans.push_back(plan);
    }
  }
  return plans;
}

Backend split_backend(int rows, const std::vector<int>& widths, bool skewed = false) {
  const auto launch = [skewed](const internal::Problem& problem, const Plan& plan) {
    if (skewed) {
      internal::launch_tiled({skewed_hopper_kernel(plan), internal::hopper::threads(plan),
                              internal::hopper::tile_demand(plan)},
                             problem, plan, internal::current_gpu());
    } else {
      launch_hopper(problem, plan, internal::current_gpu());
    }
  };
  return backend_of([=](const Shape& shape) { return split_plans_of(shape, rows, widths); },
                    launch);
}

std::vector<int> every_width() {
  std::vector<int> widths;
  for (int width = 8; width <= internal::kMaxTileTokens; width += 8) widths.push_back(width);
  return widths;
}

std::vector<float> sums_of(const Backend& backend, solgemm_args args) {
  GuardedMatrix sums(backend.memory, args.m, 2 * args.n, {}, true);
  args.output = SOLGEMM_OUTPUT_F32;
  args.c = sums.data();
  args.ldc = args.n;
  backend.run(args);
  sums.download();
  const std::vector<uint16_t> halves = sums.elements();
  std::vector<float> values;
  for (size_t i = 0; i < halves.size(); i += 2) {
    values.push_back(std::bit_cast<float>(halves[i] | (uint32_t{halves[i + 1]} << 16)));
  }
  return values;
}

using Split = HopperTest;

// The first rows of a wide layer are a narrow one, and the wide one gives each part's own sums.
TEST_F(Split, EveryPlanAddsThePartsInTheOrderOfK) {
  constexpr int64_t kWide = 2048;
  for (const auto& [n, k] : {std::pair{200, 2056}, {24, 4104}}) {
    const Backend gpu = gpu_backend();
    const Operands operands(gpu.memory, packed({.m = 70, .n = kWide, .k = k}));
    solgemm_args args = operands.dense_args();
    args.n = n;
    args.ldc = n;  // so that C still lies inside its buffer in fp32
    const Parts parts = parts_of({.n = n, .k = k}, internal::current_gpu());
    std::vector<float> expected(args.m * n);
    for (int64_t start = 0; start < k; start += parts.k) {
      solgemm_args part = operands.dense_args();
      part.a = operands.a.data() + start;
      part.b = operands.b.data() + start;
      part.k = std::min<int64_t>(parts.k, k - start);
      const std::vector<float> sums = sums_of(gpu, part);
      for (size_t i = 0; i < expected.size(); ++i) expected[i] += sums[(i / n * kWide) + (i % n)];
    }
    for (const Backend& backend : {gpu, portable_backend(), split_backend(48, every_width())}) {
      args.plan = nullptr;
      args.output = SOLGEMM_OUTPUT_F32;
      for (const std::string& plan : backend.plans(args)) {
        args.plan = plan.c_str();
        EXPECT_TRUE(sums_of(backend, args) == expected) << n << " x " << k << ": " << plan;
      }
    }
  }
}

// K leaves the last part short.
TEST_F(Split, EveryWidthInEveryTypeAndEpilogue) {
  std::vector<Case> specs = variants_of({.m = 201, .n = 107, .k = 1096});
  for (Case spec : packed(specs)) {
    if (spec.gated() && !spec.two_weights) spec.n = 104;  // or only the portable kernel reads it
    specs.push_back(spec);
  }
  for (const Case& spec : specs) {
    const int rows = spec.with_bias ? 128 : 48;
    EXPECT_TRUE(has_the_plain_bits_under_every_plan(split_backend(rows, every_width()), spec));
  }
}

TEST_F(Split, APartMayBeEmpty) {
  const Case spec{.m = 9, .n = 16, .k = 4104};
  const Parts parts = parts_of({.n = spec.n, .k = spec.k}, internal::current_gpu());
  ASSERT_GE((parts.count - 1) * parts.k, spec.k);
  EXPECT_TRUE(has_the_plain_bits_under_every_plan(split_backend(16, {8, 16}), spec));
  EXPECT_TRUE(has_the_plain_bits_under_every_plan(split_backend(16, {8, 16}), packed(spec)));
}

TEST_F(Split, LoadsDelayedAtRandom) {
  EXPECT_TRUE(is_right_under_every_plan(split_backend(80, {48}, true),
                                        {.m = 150, .n = 200, .k = 2056, .with_bias = true}));
}

TEST_F(Split, NarrowLayersAreBatchInvariantPackedAndGated) {
  EXPECT_TRUE(is_batch_invariant(gpu_backend(), packed({.m = 1100, .n = 256, .k = 2048})));
  EXPECT_TRUE(is_batch_invariant(gpu_backend(),
                                 {.m = 4200, .n = 64, .k = 4096, .epilogue = SOLGEMM_SWIGLU}));
  EXPECT_TRUE(
      is_batch_invariant(gpu_backend(), {.m = 40, .n = 128, .k = 2048, .a = {.padding = 1}}));
}

// One matrix of gate and up rows is past the widest layer that is split, and each half is not.
TEST_F(Split, PreactivationsHaveTheBitsOfALinearCallOnTheSameMatrices) {
  ASSERT_NE(parts_of({.n = 200, .k = 2048}, known("h100")),
            parts_of({.n = 400, .k = 2048}, known("h100")));
  for (const bool two_weights : {false, true}) {
    EXPECT_TRUE(has_the_plain_bits_under_every_plan(gpu_backend(), {.m = 33,
                                                                    .n = 200,
                                                                    .k = 2048,
                                                                    .epilogue = SOLGEMM_SWIGLU,
                                                                    .two_weights = two_weights,
                                                                    .with_preactivations = true}));
  }
}

using SanitizeSplit = HopperTest;

TEST_F(SanitizeSplit, InAClusterAndInTurn) {
  const Case spec{.m = 41, .n = 107, .k = 1096, .with_bias = true, .outer_guards = false};
  EXPECT_TRUE(is_right_under_every_plan(split_backend(80, {32}), spec));
  EXPECT_TRUE(is_right_under_every_plan(split_backend(80, {32}), packed(spec)));
}

}  // namespace
}  // namespace solgemm::test
