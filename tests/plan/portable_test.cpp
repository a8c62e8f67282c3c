#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "plan/parts.h"
#include "plan/planner.h"
#include "plan/portable/plan.h"

namespace solgemm::internal {
namespace {

constexpr Gpu kA100{80, 108, 163 * 1024, 2039};
constexpr Gpu kRtx3060{86, 28, 99 * 1024, 360};
constexpr Gpu kRtx4090{89, 128, 99 * 1024, 1008};

std::vector<Gpu> cards() {
  Gpu one_sm = kA100;
  one_sm.sm_count = 1;
  return {kA100, kRtx3060, kRtx4090, one_sm, known_gpu("h100").value_or(Gpu{})};
}

std::vector<Shape> shapes() {
  std::vector<Shape> all;
  for (const int64_t m : {1, 9, 64, 200, 8192}) {
    for (const int64_t n : {1, 256, 4096, 128256}) {
      for (const int64_t k : {0, 3420, 14336}) {
        for (const auto format :
             {internal::WeightFormat::kDense, internal::WeightFormat::kPacked}) {
          all.push_back({.m = m, .n = n, .k = k, .inputs_aligned = k % 8 == 0, .format = format});
        }
      }
    }
  }
  return all;
}

void expect_runnable(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  SCOPED_TRACE(plan_name(plan));
  const portable::Geometry geometry = portable_geometry(plan, shape);
  EXPECT_LE(geometry.shared_bytes(plan.pipeline.stages), 99 * 1024);
  EXPECT_GE(plan.pipeline.stages, 2);
  EXPECT_LE(geometry.consumers(), portable::kMostConsumers);
  EXPECT_EQ(geometry.warp.format, shape.format);
  EXPECT_GE(plan.schedule.ctas, 1);
  EXPECT_LE(plan.schedule.ctas, gpu.sm_count);
  EXPECT_EQ(plan.parts, parts_of(shape, gpu));
  EXPECT_TRUE(plan.parts.count == 1 || geometry.warp.splits_k);
  EXPECT_EQ(plan.parts.k % geometry.warp.depth, 0);
}

TEST(PortablePlan, EveryOneFitsEveryCardAndHasItsOwnName) {
  for (const Gpu& gpu : cards()) {
    for (const Shape& shape : shapes()) {
      std::set<std::string> names;
      for (const Plan& plan : ranked_plans(shape, gpu, Kernel::kPortable)) {
        expect_runnable(plan, shape, gpu);
        EXPECT_TRUE(names.insert(plan_name(plan)).second);
      }
    }
  }
}

// The tests that force every plan then reach every kernel.
TEST(PortablePlan, EveryVariantIsOffered) {
  for (const portable::Variant& variant : portable::kVariants) {
    const Shape shape{.m = 100, .n = 4096, .k = 4096, .format = variant.format};
    EXPECT_TRUE(std::ranges::any_of(
        candidate_plans(shape, kA100, Kernel::kPortable),
        [&](const Plan& plan) { return portable_geometry(plan, shape).warp == variant; }))
        << variant.rows << " x " << variant.tokens << " x " << variant.depth;
  }
}

TEST(PortablePlan, TheDefaultUsesMostSms) {
  for (const Gpu& gpu : {kA100, kRtx3060, known_gpu("h100").value_or(Gpu{})}) {
    for (const int64_t m : {1, 16, 64, 512, 2048}) {
      for (const int64_t n : {4096, 6144, 28672}) {
        const Plan plan = choose_plan({.m = m, .n = n, .k = 4096}, gpu, Kernel::kPortable);
        EXPECT_GT(plan.schedule.ctas, gpu.sm_count / 2) << plan_name(plan) << " at M = " << m;
      }
    }
  }
}

}  // namespace
}  // namespace solgemm::internal
