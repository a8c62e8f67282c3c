#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "blackwell/model_backend.h"
#include "plan/planner.h"
#include "sm_limit.h"
#include "support/checks.h"

namespace solgemm::test {
namespace {

using internal::ClusterPlan;
using internal::Form;
using internal::Gpu;
using internal::Plan;
using internal::Shape;
using internal::TilePlan;

// A CPU takes minutes for all of a long list, so it samples them unless asked.
size_t stride(size_t when_emulated) {
  return model::is_emulated() && std::getenv("SOLGEMM_TEST_EVERY_PLAN") == nullptr ? when_emulated
                                                                                   : 1;
}

Planner candidates_on(const Gpu& gpu) {
  return [gpu](const Shape& shape) {
    return candidate_plans(shape, gpu, internal::Kernel::kBlackwell);
  };
}

Backend backend_with(const std::vector<std::pair<TilePlan, ClusterPlan>>& tiles) {
  std::vector<Plan> plans;
  plans.reserve(tiles.size());
  for (const auto& [tile, cluster] : tiles) {
    plans.push_back({.tile = tile, .cluster = cluster, .pipeline = {.stage_k = 64}});
  }
  return model_backend(refitted(plans));
}

// Every ring wraps, both accumulators are used again, and the last tiles are ragged on all sides.
TEST_F(BlackwellModel, RunsThePlansOfTheSuite) {
  std::map<std::string, Plan> named;
  for (const Shape& shape : suite_shapes()) {
    for (Plan plan : candidate_plans(shape, b200(), internal::Kernel::kBlackwell)) {
      plan.pipeline.promotes = true;
      named[plan_name(plan)] = plan;
    }
  }
  size_t index = 0;
  for (const auto& [name, plan] : named) {
    if (index++ % stride(11) != 0) continue;
    const Case spec{.m = (2 * job_tokens(plan)) - 5, .n = (4 * plan.tile.rows) + 8, .k = 576};
    ASSERT_TRUE(is_right(model_backend(refitted({plan})), spec));
  }
}

TEST_F(BlackwellModel, RunsTheDefaultsOnAWholeGrid) {
  for (const int64_t m : {1, 70, 256}) {
    const Plan plan =
        choose_plan({.m = m, .n = 28672, .k = 4096}, b200(), internal::Kernel::kBlackwell);
    const Backend backend = model_backend(always({plan}));
    ASSERT_TRUE(is_right(backend, {.m = m, .n = 28672, .k = 128}));
  }
}

TEST_F(BlackwellModel, RunsTheDefaultsOfNarrowProblems) {
  for (const Case& spec : {Case{.m = 1, .n = 128, .k = 2048},
                           {.m = 172, .n = 128, .k = 2048},
                           {.m = 4, .n = 256, .k = 7168},
                           {.m = 57, .n = 256, .k = 7168}}) {
    ASSERT_TRUE(is_right(model_backend(candidates_on(b200())), spec));
  }
}

TEST_F(BlackwellModel, RunsATailInEveryTypeAndEpilogue) {
  const Plan alone{
      .tile = {128, 208}, .pipeline = {.stage_k = 64}, .schedule = {.tail_tokens = 112}};
  Plan paired = alone;
  paired.cluster.ctas = 2;
  for (const Case& spec : variants_of({.m = 395, .n = 328, .k = 192})) {
    ASSERT_TRUE(is_right_under_every_plan(model_backend(refitted({alone, paired})), spec));
  }
}

TEST_F(BlackwellModel, GivesTheSameBitsInEveryFormEpilogueAndWeightPath) {
  const Backend backend = backend_with({{{128, 32}, {1}},
                                        {{80, 16}, {2}},
                                        {{48, 8}, {1}},
                                        {{64, 24}, {1}},
                                        {{176, 24, Form::kPlain}, {1}},
                                        {{16, 128, Form::kPlain}, {1}},
                                        {{160, 16, Form::kPlain}, {2}}});
  const std::vector<Case> cases = {
      {.m = 27, .n = 328, .k = 192},
      {.m = 3, .n = 328, .k = 192, .up_allocated_first = true, .flags = SOLGEMM_CONSTANT_WEIGHTS},
      {.m = 27, .n = 328, .k = 192, .b_up = {.padding = 8}},
      {.m = 27, .n = 331, .k = 200, .c = {.padding = 2, .offset = 1}}};
  for (const Case& spec : cases) {
    for (const Case& variant : variants_of(spec)) {
      ASSERT_TRUE(has_the_plain_bits_under_every_plan(backend, variant));
    }
  }
}

TEST_F(BlackwellModel, FillsEveryLaneAndColumnOfPlainTiles) {
  const Backend backend =
      backend_with({{{256, 128, Form::kPlain}, {1}}, {{256, 128, Form::kPlain}, {2}}});
  for (const Case& variant : variants_of({.m = 300, .n = 523, .k = 64})) {
    ASSERT_TRUE(is_right_under_every_plan(backend, variant));
  }
}

// K = 776 leaves the last of four parts 8 elements, and 4104 the last of eight empty.
TEST_F(BlackwellModel, GivesTheSameBitsWhoeverAddsThePartsOfK) {
  for (const auto& [k, parts] : {std::pair{776, 4}, {4104, 8}}) {
    const Backend backend = backend_with(
        {{{112, 32}, {1}}, {{48, 32}, {2}}, {{112, 40}, {parts, true}}, {{32, 24}, {parts, true}}});
    for (const Case& variant : variants_of({.m = 29, .n = 51, .k = k})) {
      ASSERT_TRUE(has_the_plain_bits_under_every_plan(backend, variant));
    }
  }
}

TEST_F(BlackwellModel, KeepsTheTotalsOfTheWidestTiles) {
  const Backend backend = backend_with({{{128, 192}, {2}}, {{128, 184}, {1}}, {{64, 168}, {1}}});
  ASSERT_TRUE(has_the_plain_bits_under_every_plan(backend, {.m = 801, .n = 200, .k = 1024}));
}

TEST_F(BlackwellModel, GivesTheSameBitsUnderEverySmLimit) {
  const auto defaults = [](const Shape& shape) {
    std::vector<Plan> plans;
    for (const int limit : {148, 140, 37, 8, 3, 1}) {
      add_new(plans,
              choose_plan(shape, with_sm_limit(b200(), limit), internal::Kernel::kBlackwell));
    }
    return plans;
  };
  for (const Case& spec : {Case{.m = 150, .n = 1000, .k = 256}, {.m = 20, .n = 128, .k = 2048}}) {
    ASSERT_TRUE(has_the_plain_bits_under_every_plan(model_backend(defaults), spec));
  }
}

// Emulated, its tensor map faults unless the bit that drivers set wrongly is cleared.
TEST_F(BlackwellModel, RunsASmallStridedBatch) {
  const Case spec{.m = 5, .n = 1000, .k = 256, .a = {.padding = 256}};
  ASSERT_TRUE(is_right(model_backend(candidates_on(small_b200())), spec));
}

TEST_F(BlackwellModel, RunsRandomCases) {
  constexpr uint64_t kCases = 300;
  const Backend backend = model_backend(candidates_on(small_b200()));
  for (uint64_t i = 0; i < kCases; i += stride(3)) {
    const Case spec = random_case(2 * i);
    if (spec.m == 0 || spec.n == 0 || spec.k == 0) continue;  // no tuned kernel sees these
    Operands operands(backend.memory, spec);
    const std::vector<std::string> plans = backend.plans(operands.args());
    ASSERT_TRUE(is_right(backend, operands, plans[i % plans.size()]));
  }
}

}  // namespace
}  // namespace solgemm::test
